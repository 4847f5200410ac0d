"""The guard: for each pair of panels, prove that the paired kernel is accurate, or run the classical one.

docs/accuracy.md has the derivation. In short, for scaled lines a and b:

- The paired kernel's extra rounding error comes from the sums of a0*a1 and b0*b1 that its accumulators carry.
  The `noise` R of a line is the root of the sum of the squares of what it makes them carry.
- Error is measured against |a| . |b|. Clip each line at its mean magnitude t; then (t_a - |a|)(t_b - |b|) >= 0
  at every step, so |a| . |b| >= t_b * surplus_a + t_a * surplus_b in any order of k, where the `surplus` of a
  line is the sum of its clipped magnitudes, less half of depth * t.

A tile is paired if the noise is small beside that bound for every row and column: in long chunks if that is
enough, or else in short ones, which carry less. Scaling is exact, so the classical kernel can use scaled panels too.
"""

from tilewright.backends.cpu.packed import verdicts
from tilewright.backends.cpu.packed.classical import Panels, multiply_panels
from tilewright.backends.cpu.packed.paired import LONG, Chunks, multiply_pairs, short_chunk
from tilewright.backends.cpu.packed.panel_statistics import (
    FIT,
    FRESH,
    REPETITIVE,
    UNFIT,
    corrections,
    examine,
    finding,
    is_scaled,
    objection,
    rescale,
    state,
    tree,
)
from tilewright.backends.cpu.tiles import Accumulators, Tile
from tilewright.backends.cpu.tuning import Pairing
from tilewright.jit import Number, Value, Variable, fused, minimum, repeat, return_, routine, select, when

_TOLERANCE = (
    4 / 3
) ** 0.5  # the form in `passes` may reach 4 (|a| . |b|)^2: five standard deviations are then under 3 eps
_BIAS = 2.0**-12  # added and taken away again, so that no result is so near zero that unscaling it underflows


class _Pair:
    """The findings on two scaled panels, as vectors that line up with the rows of their tile."""

    def __init__(self, tile: Tile, panels: Panels) -> None:
        self.tile, self.a, self.b = tile, panels.a, panels.b

    def rows(self, name: str, which: Number = 0) -> list[Value]:
        numbers = finding(self.tile.a, self.a, name, which)
        return [self.tile.vectors.broadcast(numbers + i) for i in range(self.tile.mr)]

    def columns(self, name: str, which: Number = 0) -> list[Value]:
        return self.tile.b.step(finding(self.tile.b, self.b, name, which))

    def passes(self, long: Value) -> Value:
        """Whether 3 Ra^2 + 4 Ra Rb + 3 Rb^2, which bounds the variance of the error, is small for every entry."""
        rows, margins = list(zip(self.rows("clip"), self.rows("surplus"), self.rows("noise", long), strict=True)), []
        for clip_b, surplus_b, noise_b in zip(
            *map(self.columns, ("clip", "surplus")), self.columns("noise", long), strict=True
        ):
            clip_b, surplus_b = clip_b * _TOLERANCE, surplus_b * _TOLERANCE
            shared, own = noise_b * (2 / 3), noise_b * noise_b * (5 / 9)  # to complete the square, in thirds
            for clip_a, surplus_a, noise_a in rows:
                bound, both = fused(clip_b, surplus_a, clip_a * surplus_b), noise_a + shared
                margins.append(fused(bound, abs(bound), -fused(both, both, own)))
        return self.tile.vectors.every(tree(margins, minimum) >= 0)

    def store_unscaled(self, c: Accumulators, panels: Panels) -> None:
        columns = self.columns("scale")
        for totals, row in zip(c, self.rows("scale"), strict=False):
            for total, column in zip(totals, columns, strict=False):
                total.set(total * (row * column))
        for place, total in self.tile.places(panels.result, c):
            self.tile.vectors.store(place, total)


def _both(panels: Panels, least_state: int) -> Value:
    return (state(panels.a)[0] >= least_state) & (state(panels.b)[0] >= least_state)


def _refusal(panels: Panels) -> Value:
    """Why a tile was not paired."""
    verdict = select(_both(panels, REPETITIVE), verdicts.REPEATING, verdicts.NOISY)
    for elements, offset in ((panels.b, verdicts.IN_B), (panels.a, 0)):
        verdict = select(state(elements)[0] == UNFIT, objection(elements)[0] + offset, verdict)
    return verdict


def _make_scaled(tile: Tile, panels: Panels, scaled: int) -> None:
    for panel, elements in ((tile.a, panels.a), (tile.b, panels.b)):
        with when(is_scaled(elements)[0] != scaled):
            rescale(panel, elements, panels.depth)


@routine
def multiply_guarded(tile: Tile, form: Pairing, panels: Panels) -> Value:
    """A micro-kernel that pairs if the guard allows. Once one panel is unfit, the other is not even examined."""
    own = panels.private()
    for panel, elements, other in ((tile.a, own.a, own.b), (tile.b, own.b, own.a)):
        with when((state(elements)[0] == FRESH) & (state(other)[0] != UNFIT)):
            examine(panel, elements, own.depth)
    # When both lines repeat their values, so do the rounding errors, which then add up instead of averaging out.
    pair, long = _Pair(tile, own), Variable(select(_both(own, FIT) & ~_both(own, REPETITIVE), 1, -1))
    with repeat(lambda: long >= 0):
        with when(pair.passes(long)):
            _make_scaled(tile, own, 1)
            steps = short_chunk(own.depth) * select(long != 0, LONG, 1)
            chunks = Chunks(steps, corrections(tile.a, own.a, long), corrections(tile.b, own.b, long))
            c = multiply_pairs(tile, form, own, chunks)
            for _, total in tile.places(own.result, c):
                total.set(total + _BIAS - _BIAS)
            pair.store_unscaled(c, own)
            return_(verdicts.PAIRED)
        long.add(-1)
    multiply_unpaired(tile, tile, panels)
    return _refusal(own)


@routine
def multiply_unpaired(tile: Tile, part: Tile, panels: Panels) -> Value:
    """The classical micro-kernel's very bits, from panels that the guard may have scaled."""
    with when((is_scaled(panels.a)[0] & is_scaled(panels.b)[0]) != 0):
        multiply_panels(tile, part, panels)
        c = part.zeros()
        for place, total in tile.places(panels.result, c):
            total.set(tile.vectors.load(place))
        _Pair(tile, panels).store_unscaled(c, panels)
        return_(verdicts.UNASKED)
    _make_scaled(tile, panels, 0)  # beside an unfit panel, a scaled one might overflow or underflow
    return multiply_panels(tile, part, panels)
