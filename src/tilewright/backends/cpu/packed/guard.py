"""The guard: for each entry of C, prove that the paired kernel is accurate, or take the classical one's sum.

docs/accuracy.md has the derivation. In short, for scaled lines a and b:

- The paired kernel's extra rounding error comes from the sums of a0*a1 and b0*b1 that its accumulators carry.
  The `noise` R of a line is the root of the sum of the squares of what it makes them carry.
- Error is measured against |a| . |b|. Clip each line at its mean magnitude t; then (t_a - |a|)(t_b - |b|) >= 0
  at every step, so |a| . |b| >= t_b * surplus_a + t_a * surplus_b in any order of k, where the `surplus` of a
  line is the sum of its clipped magnitudes, less half of depth * t.

An entry is paired if the noise is small beside that bound. That depends on its two lines alone, and on neither more
than the other, so equal lines give equal bits and symmetry is exact. A tile with entries of both kinds is computed
both ways. Scaling is exact, so the classical kernel can use scaled panels too.
"""

import itertools
from collections.abc import Callable

from tilewright.backends.cpu.packed import verdicts
from tilewright.backends.cpu.packed.classical import Panels, multiply_panels
from tilewright.backends.cpu.packed.paired import LONG, Chunks, multiply_pairs, short_chunk
from tilewright.backends.cpu.packed.panel_statistics import (
    FIT,
    FRESH,
    PARTLY_FIT,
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
from tilewright.jit import (
    FLOAT64,
    Number,
    Pointer,
    Real,
    Value,
    constant,
    fused,
    loop,
    minimum,
    return_,
    routine,
    select,
    stack_array,
    when,
)
from tilewright.jit.system import float_flags_dropped

NO_ENTRY, SOME_ENTRIES, EVERY_ENTRY = range(3)  # how much of a tile passes

# The variance in `margins` may reach 4/3 (|a| . |b|)^2: five standard deviations are then under 3 eps.
TOLERANCE = (4 / 3) ** 0.5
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

    def margins(self, long: Value, tolerance: Real) -> list[Value]:
        """Row by row, the squared bound less Ra^2 + 4/3 Ra Rb + Rb^2, which measures the variance of the error."""
        factor = self.tile.vectors.full(tolerance.convert(self.tile.vectors.element))

        def terms(read: Callable[..., list[Value]]) -> list[tuple[Value, ...]]:
            found = zip(read("clip"), read("surplus"), read("noise", long), read("repetition"), strict=True)
            return [
                (clip * factor, surplus, noise * (4 / 3) ** 0.5, noise * noise, repetition)
                for clip, surplus, noise, repetition in found
            ]

        margins = []
        for row, column in itertools.product(terms(self.rows), terms(self.columns)):
            clip_a, surplus_a, noise_a, square_a, repetition_a = row
            clip_b, surplus_b, noise_b, square_b, repetition_b = column
            bound = clip_a * surplus_b + clip_b * surplus_a  # Fusing these would treat a and b differently.
            variance = fused(noise_a, noise_b, square_a + square_b)
            # When both lines repeat their values, so do the rounding errors, which then add up.
            margins.append(fused(bound, abs(bound), -fused(repetition_a, repetition_b, variance)))
        return margins

    def store_unscaled(self, c: Accumulators, result: Pointer) -> None:
        """Adding zero keeps a negative factor from making a zero negative."""
        columns = self.columns("scale")
        for totals, row in zip(c, self.rows("scale"), strict=False):
            for total, column in zip(totals, columns, strict=False):
                total.set(fused(total, row * column, self.tile.vectors.full(0)))
        for place, total in self.tile.places(result, c):
            self.tile.vectors.store(place, total)


def _both(panels: Panels, least_state: int) -> Value:
    return (state(panels.a)[0] >= least_state) & (state(panels.b)[0] >= least_state)


def refusal(panels: Panels) -> Value:
    """Why some of a tile did not pass."""
    verdict = select(_both(panels, REPETITIVE), verdicts.REPEATING, verdicts.NOISY)
    for elements, offset in ((panels.b, verdicts.IN_B), (panels.a, 0)):
        has_unfit_lines = (state(elements)[0] == UNFIT) | (state(elements)[0] == PARTLY_FIT)
        verdict = select(has_unfit_lines, objection(elements)[0] + offset, verdict)
    return verdict


def _make_scaled(tile: Tile, panels: Panels, scaled: int) -> None:
    for panel, elements in ((tile.a, panels.a), (tile.b, panels.b)):
        with when(is_scaled(elements)[0] != scaled):
            rescale(panel, elements, panels.depth)


@routine
def judge(tile: Tile, panels: Panels, long: Value, tolerance: Real, margins: Pointer) -> Value:
    """How much of the tile passes. If only some does, that is where the tile of `margins` is not negative."""
    own, vectors, margins = panels.private(), tile.vectors, tile.b.elements(margins)
    for panel, elements, other in ((tile.a, own.a, own.b), (tile.b, own.b, own.a)):
        with when((state(elements)[0] == FRESH) & (state(other)[0] != UNFIT)):
            examine(panel, elements, own.depth)
    with when(~_both(own, PARTLY_FIT)):
        return_(NO_ENTRY)
    found = _Pair(tile, own).margins(long, tolerance)
    for number, values in enumerate(found):
        vectors.store(margins + number * vectors.lanes, values)
    with when(vectors.every(tree(found, minimum) >= 0)):
        return_(EVERY_ENTRY)
    with loop(tile.mr * tile.nr, step=vectors.lanes) as first, when(~vectors.every(vectors.load(margins + first) < 0)):
        return_(SOME_ENTRIES)
    return constant(NO_ENTRY)


@routine
def multiply_guarded(tile: Tile, part: Tile, form: Pairing, panels: Panels) -> Value:
    """A micro-kernel that pairs the entries that the survey and the guard allow."""
    own, vectors = panels.private(), tile.vectors
    with when(own.survey.verdict != verdicts.PAIRED):
        multiply_panels(tile, part, panels)
        return_(own.survey.verdict)
    long = own.survey.has_long_chunks
    margins, classical = (stack_array(vectors.element, tile.mr * tile.nr) for _ in range(2))
    passing = judge(tile, panels, long, constant(TOLERANCE, FLOAT64), margins)
    with when(passing == NO_ENTRY):
        _multiply_unpaired(tile, part, panels)
        return_(refusal(own))
    with when(is_mixed := passing == SOME_ENTRIES):
        _multiply_unpaired(tile, part, own.private().update(result=classical))

    _make_scaled(tile, own, 1)
    with float_flags_dropped(is_mixed):  # The sums of unfit lines may be anything, and are not used.
        steps = short_chunk(own.depth) * select(long != 0, LONG, 1)
        chunks = Chunks(steps, corrections(tile.a, own.a, long), corrections(tile.b, own.b, long))
        c = multiply_pairs(tile, part, form, own, chunks)
        for _, total in tile.places(own.result, c):
            total.set(total + _BIAS - _BIAS)
        _Pair(tile, own).store_unscaled(c, own.result)
    with when(~is_mixed):
        return_(verdicts.PAIRED)
    with loop(part.mr * tile.nr, step=vectors.lanes) as first:
        failed = vectors.load(margins + first) < 0
        vectors.store(tile.b.elements(own.result) + first, vectors.load(classical + first), failed)
    return refusal(own)


@routine
def _multiply_unpaired(tile: Tile, part: Tile, panels: Panels) -> None:
    """The classical micro-kernel's very bits, from panels that the guard may have scaled."""
    with when(_both(panels, FIT) & ((is_scaled(panels.a)[0] & is_scaled(panels.b)[0]) != 0)):
        multiply_panels(tile, part, panels)
        c = part.zeros()
        for place, total in tile.places(panels.result, c):
            total.set(tile.vectors.load(place))
        _Pair(tile, panels).store_unscaled(c, panels.result)
        return_()
    _make_scaled(tile, panels, 0)  # Beside an unfit line, a scaled one might overflow or underflow.
    multiply_panels(tile, part, panels)
