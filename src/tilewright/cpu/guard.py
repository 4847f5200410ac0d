"""The guard: for each pair of panels, prove that the paired kernel is accurate, or run the classical one.

docs/accuracy.md has the derivation. In short, with each line scaled by a power of two to a mean magnitude near 1:

- The paired kernel's extra rounding error comes from the running sums of a0*a1 and b0*b1 that its accumulators
  carry. The `noise` of a line is the sum of the squares of those running sums.
- The classical error is measured against |a| . |b|. Clip each line at its mean magnitude t; then
  (t_a - |a|)(t_b - |b|) >= 0 at every step, so |a| . |b| >= t_b * surplus_a + t_a * surplus_b in any order of k,
  where the `surplus` of a line is the sum of its clipped magnitudes less half of depth * t.

A tile is paired if the noise is small beside that bound for every row and column. A panel is examined, and
scaled in place, when a tile first needs it. The scaling is exact, so the classical kernel can use it too.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilewright.cpu.classical import Panels, multiply_panels
from tilewright.cpu.paired import ROUND, chunk_steps, multiply_pairs
from tilewright.cpu.tiles import Accumulators, Panel, Tile
from tilewright.cpu.tuning import Form
from tilewright.jit import (
    INDEX,
    Number,
    Pointer,
    Value,
    Variable,
    constant,
    fused,
    give,
    loop,
    maximum,
    minimum,
    routine,
    spans,
    when,
)
from tilewright.jit.system import CACHE_LINE

TOLERANCE = 1.5  # the most that sqrt(noise) may be, in units of |a| . |b|; each unit costs about 0.35 eps r.m.s.
_BIAS = 2.0**-12  # added and taken away again, so that no result is so near zero that unscaling it underflows
_SAMPLE_STEP = 13  # one long mantissa clears a line, so a sample will do
FRESH, SCALED, UNFIT = range(3)
_FINDINGS = ("scale", "correction", "clip", "surplus", "noise")


@dataclass(frozen=True)
class _Range:
    """Between these limits neither kernel can overflow or underflow, whether the lines are scaled or not."""

    smallest: float  # magnitude that is not zero
    least_sum: float
    greatest_sum: float


_RANGES = {4: _Range(2.0**-50, 2.0**-28, 2.0**50), 8: _Range(2.0**-484, 2.0**-400, 2.0**400)}


def header_bytes(panel: Panel) -> int:
    """The room that the guard needs before a panel's elements."""
    return CACHE_LINE * (1 + math.ceil(len(_FINDINGS) * panel.width * panel.size / CACHE_LINE))


def state(elements: Pointer) -> Pointer:
    """The word that says whether a panel is FRESH from packing, SCALED, or UNFIT for pairing."""
    return elements.to(INDEX) + -1


def _finding(panel: Panel, elements: Pointer, name: str) -> Pointer:
    """One number for each line."""
    return panel.elements(elements.plus_bytes(-header_bytes(panel))) + _FINDINGS.index(name) * panel.width


def _tree(values: list[Value], join: Callable[[Value, Value], Value] = operator.add) -> Value:
    """Combine values pairwise, which keeps the chain of dependent instructions short."""
    half = len(values) // 2
    return join(_tree(values[:half], join), _tree(values[half:], join)) if half else values[0]


def _measure(panel: Panel, lines: Pointer, depth: Value) -> tuple[Value, Value]:
    """The mean of each line's magnitudes, and whether all lie in range. Integer comparisons raise no flags."""
    vectors, limits = panel.vectors, _RANGES[panel.size]
    ceiling, top = vectors.full(limits.greatest_sum).reinterpret(vectors.bits), 2 ** (8 * panel.size - 1) - 1
    total, least = Variable(vectors.full(0)), Variable(constant(top, vectors.bits))

    def take(steps: Pointer, count: int) -> None:
        bits = [vectors.load(steps + step * panel.width).reinterpret(vectors.bits) & top for step in range(count)]
        total.add(_tree([minimum(magnitude, ceiling).reinterpret(vectors.type) for magnitude in bits]))
        least.set(minimum(least, _tree([magnitude + top for magnitude in bits], minimum)))  # zero wraps to the top

    with loop(depth - depth % 4, step=4) as k:
        take(lines + k * panel.width, 4)
    with loop(depth, depth - depth % 4) as k:
        take(lines + k * panel.width, 1)
    smallest = minimum(least - top, ceiling).reinterpret(vectors.type)
    mean = maximum(total, limits.least_sum) / vectors.full(depth.convert(vectors.element))
    fits = (total > limits.least_sum) & (total < limits.greatest_sum)
    return mean, vectors.every(fits & (smallest >= maximum(mean * 2, 1) * limits.smallest))


def _has_long_mantissas(panel: Panel, lines: Pointer, depth: Value, scale: Value) -> Value:
    """Whether every line holds a number that is neither whole nor short, so that no exact product is at stake."""
    vectors, precision = panel.vectors, np.finfo(f"f{panel.size}").nmant + 1
    short = precision // 2 + 2  # two longer mantissas have no exact product
    quanta = maximum(2.0**short / scale, 1)
    found = Variable(scale != scale)
    with loop(depth, step=_SAMPLE_STEP) as k:
        values = vectors.load(lines + k * panel.width)
        low_bits = values.reinterpret(vectors.bits) & (2 ** (precision - short) - 1)
        found.set(found | ((low_bits != 0) & (vectors.rounded(values * quanta) != values * quanta)))
    return vectors.every(found)


def _scale_lines(panel: Panel, lines: Pointer, depth: Value) -> None:
    """Scale the lines in place, and follow the paired kernel's sums to find their correction and noise."""
    vectors = panel.vectors
    factor, clip = 1 / vectors.load(_finding(panel, lines, "scale")), vectors.load(_finding(panel, lines, "clip"))
    clipped, correction, noise = Variable(vectors.full(0)), Variable(vectors.full(0)), Variable(vectors.full(1))

    def scaled(steps: Pointer, count: int) -> list[Value]:
        values = [vectors.load(steps + step * panel.width) * factor for step in range(count)]
        for step, value in enumerate(values):
            vectors.store(steps + step * panel.width, value)
        clipped.add(_tree([minimum(abs(value), clip) for value in values]))
        return values

    rounds = depth - depth % ROUND
    with spans(rounds, chunk_steps(depth)) as (start, steps):
        running, first_noise = Variable(vectors.full(0)), Variable(noise)
        noise.set(1)
        with loop(start + steps, start, step=ROUND) as k:
            x = scaled(lines + k * panel.width, ROUND)
            running.add_product(x[0], x[1])
            first_noise.add_product(running, running)
            running.add_product(-x[3], x[4])
            noise.add_product(running, running)
        correction.add(running)
        noise.set(fused(correction, correction, noise + first_noise))
    with loop(depth, rounds) as k:
        scaled(lines + k * panel.width, 1)
    surplus = clipped - clip * vectors.full(depth.convert(vectors.element) / 2)
    for name, values in (("correction", correction), ("surplus", surplus * TOLERANCE), ("noise", noise)):
        vectors.store(_finding(panel, lines, name), values)


@routine
def examine(panel: Panel, elements: Pointer, depth: Value) -> None:
    """Mark a fresh panel UNFIT, or scale it, record the findings on each line, and mark it SCALED."""
    elements, vectors = panel.elements(elements), panel.vectors
    state(elements)[0] = UNFIT
    with loop(panel.width, step=vectors.lanes) as first:
        lines = elements + first
        mean, in_range = _measure(panel, lines, depth)
        with when(~in_range):
            give()
        exponent = vectors.full(math.inf).reinterpret(vectors.bits)
        scale = ((mean * math.sqrt(2)).reinterpret(vectors.bits) & exponent).reinterpret(vectors.type)
        with when(~_has_long_mantissas(panel, lines, depth, scale)):
            give()
        vectors.store(_finding(panel, lines, "scale"), scale)
        vectors.store(_finding(panel, lines, "clip"), mean / scale)
    with loop(panel.width, step=vectors.lanes) as first:
        _scale_lines(panel, elements + first, depth)
    state(elements)[0] = SCALED


@routine
def unscaled(panel: Panel, elements: Pointer, depth: Value, spare: Pointer) -> Pointer:
    """The panel as it was packed: itself, or an exact copy in `spare`."""
    elements, spare = panel.elements(elements), panel.elements(spare)
    with when(state(elements)[0] != SCALED):
        give(elements)
    scales = panel.step(_finding(panel, elements, "scale"))
    with loop(depth * panel.width, step=panel.width) as k:
        for offset, values, scale in zip(panel.vector_offsets, panel.step(elements + k), scales, strict=True):
            panel.vectors.store(spare + k + offset, values * scale)
    return spare


class _Pair:
    """The findings on two scaled panels, as vectors that line up with the rows of their tile."""

    def __init__(self, tile: Tile, panels: Panels) -> None:
        self.tile, self.a, self.b = tile, panels.a, panels.b

    def row(self, name: str, i: Number) -> Value:
        return self.tile.vectors.broadcast(_finding(self.tile.a, self.a, name) + i)

    def columns(self, name: str) -> list[Value]:
        return self.tile.b.step(_finding(self.tile.b, self.b, name))

    def passes(self) -> Value:
        vectors, columns = self.tile.vectors, [self.columns(name) for name in ("clip", "surplus", "noise")]
        margins = []
        for i in range(self.tile.mr):
            clip_a, surplus_a, noise_a = (self.row(name, i) for name in ("clip", "surplus", "noise"))
            for clip_b, surplus_b, noise_b in zip(*columns, strict=True):
                bound = fused(clip_b, surplus_a, clip_a * surplus_b)
                margins.append(fused(bound, abs(bound), -(noise_a + noise_b)))
        return vectors.every(_tree(margins, minimum) >= 0)

    def correct(self, c: Accumulators) -> None:
        """Take the lines' own terms out of a paired tile."""
        columns = [correction - _BIAS for correction in self.columns("correction")]
        for i, totals in enumerate(c):
            row = self.row("correction", i)
            for total, column in zip(totals, columns, strict=True):
                total.set(total - (row + column) - _BIAS)

    def store_unscaled(self, c: Accumulators, result: Pointer) -> None:
        columns = self.columns("scale")
        for i, totals in enumerate(c):
            row = self.row("scale", i)
            for total, column in zip(totals, columns, strict=False):
                total.set(total * (row * column))
        for place, total in self.tile.places(result, c):
            self.tile.vectors.store(place, total)


def spare_bytes(tile: Tile, depth: int) -> int:
    """The room that these micro-kernels need after the tile at `result`."""
    return (tile.mr + tile.nr) * depth * tile.size


def _both_scaled(panels: Panels) -> Value:
    return (state(panels.a)[0] == SCALED) & (state(panels.b)[0] == SCALED)


@routine
def multiply_guarded(tile: Tile, form: Form, panels: Panels) -> Value:
    """A micro-kernel that pairs if the guard allows. Once one panel is unfit, the other is not even examined."""
    own = panels.private()
    for panel, elements, other in ((tile.a, own.a, own.b), (tile.b, own.b, own.a)):
        with when((state(elements)[0] == FRESH) & (state(other)[0] != UNFIT)):
            examine(panel, elements, own.depth)
    pair = _Pair(tile, own)
    with when(_both_scaled(own)), when(pair.passes()):
        c = multiply_pairs(tile, form, own)
        pair.correct(c)
        pair.store_unscaled(c, own.result)
        give(1)
    return multiply_unpaired(tile, tile, panels)


@routine
def multiply_unpaired(tile: Tile, part: Tile, panels: Panels) -> Value:
    """The classical micro-kernel's very bits, from panels that the guard may have scaled."""
    with when(_both_scaled(panels)):
        multiply_panels(tile, part, panels)
        c = part.zeros()
        for place, total in tile.places(panels.result, c):
            total.set(tile.vectors.load(place))
        _Pair(tile, panels).store_unscaled(c, panels.result)
        give(0)
    plain, spare = panels.private(), panels.result + tile.bytes
    plain.b = unscaled(tile.b, panels.b, panels.depth, spare)
    plain.a = unscaled(tile.a, panels.a, panels.depth, spare + panels.depth * tile.nr * tile.size)
    return multiply_panels(tile, part, plain)
