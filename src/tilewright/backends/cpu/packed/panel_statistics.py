"""Examine one packed panel for the guard: scale its lines, and note what `guard` needs to judge any pairing.

Each line is scaled in place by a power of two, to a root mean square near 1: the error is least when rows and columns
are equally noisy, and noise follows the squares. The factor takes the sign of the line's first sample, so that a line
and its negative are summed alike. The findings go in a header just before the panel's elements.

What is found of a line depends on that line alone. One that is unfit for pairing is left as it is, and gets findings
that no partner can pass with. Nothing here raises a floating-point flag other than "inexact", whatever the data.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilewright.backends.cpu.packed import verdicts
from tilewright.backends.cpu.packed.paired import LONG, MOST_CHUNKS, ROUND, short_chunk
from tilewright.backends.cpu.tiles import Content, Panel
from tilewright.jit import (
    INDEX,
    Number,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    maximum,
    minimum,
    repeat,
    routine,
    select,
    when,
)
from tilewright.jit.mathematics import exact
from tilewright.jit.system import CACHE_LINE

# The states of a panel. A repetitive one is a fit one in which a line repeats a value.
FRESH, UNFIT, PARTLY_FIT, FIT, REPETITIVE = range(5)

# Each finding is one number for each line. Noise has two rows, for short chunks and for long ones.
_ROWS = {"scale": 0, "clip": 1, "surplus": 2, "repetition": 3, "noise": 4, "corrections": 6}
_REPEATS = 2.0**16  # the repetition of a line that repeats a value; its square outweighs any margin
_SAMPLE_STEP = 13  # prime, so that it meets every phase of most periods
_LEAST_EVENNESS = 0.4  # the mean of min(|x| / mean, 1): 0.7 for normal data, 0.42 after ReLU, which never passes


_Tests = dict[int, Value]  # for each of some `verdicts.OBJECTIONS`, the lines that escape it


class _Range(NamedTuple):
    """Between these limits neither kernel can overflow or underflow, whether the lines are scaled or not."""

    smallest: float  # magnitude that is not zero
    least_sum: float
    greatest_sum: float


_RANGES = {4: _Range(2.0**-50, 2.0**-28, 2.0**50), 8: _Range(2.0**-484, 2.0**-400, 2.0**400)}


def header_bytes(panel: Panel) -> int:
    rows = _ROWS["corrections"] + MOST_CHUNKS + math.ceil(MOST_CHUNKS / LONG)
    return CACHE_LINE * (1 + math.ceil(rows * panel.width * panel.size / CACHE_LINE))


def state(elements: Pointer) -> Pointer:
    """The word that holds the verdict on a panel."""
    return elements.to(INDEX) + -1


def objection(elements: Pointer) -> Pointer:
    """Why a line of the panel is unfit: one of `verdicts.OBJECTIONS`."""
    return elements.to(INDEX) + -3


def is_scaled(elements: Pointer) -> Pointer:
    return elements.to(INDEX) + -2


def forget(elements: Pointer) -> None:
    """Mark a panel as just packed."""
    state(elements)[0], is_scaled(elements)[0] = FRESH, 0


def finding(panel: Panel, elements: Pointer, name: str, row: Number = 0) -> Pointer:
    return panel.elements(elements.plus_bytes(-header_bytes(panel))) + (row + _ROWS[name]) * panel.width


def corrections(panel: Panel, elements: Pointer, long: Number) -> Pointer:
    """For each short chunk in turn, or each long one, minus the sum of each line's own terms."""
    return finding(panel, elements, "corrections", long * MOST_CHUNKS)


def tree(values: list[Value], join: Callable[[Value, Value], Value] = operator.add) -> Value:
    """Combine values pairwise, which keeps the chain of dependent instructions short."""
    half = len(values) // 2
    return join(tree(values[:half], join), tree(values[half:], join)) if half else values[0]


def _power_of_two(panel: Panel, values: Value) -> Value:
    """A near one. It changes at 1.25, where no standard distribution's lines would fall on both sides."""
    vectors = panel.vectors
    exponent = vectors.full(math.inf).reinterpret(vectors.bits)
    return ((values * 1.6).reinterpret(vectors.bits) & exponent).reinterpret(vectors.type)


def _measure(panel: Panel, lines: Pointer, depth: Value) -> tuple[Value, Value, _Tests]:
    """Each line's mean magnitude and scale, and the tests of its range. It compares bits, which NaNs survive."""
    vectors, limits = panel.vectors, _RANGES[panel.size]
    ceiling, top = vectors.full(limits.greatest_sum).reinterpret(vectors.bits), 2 ** (8 * panel.size - 1) - 1
    total, squares, least = Variable(vectors.full(0)), Variable(vectors.full(0)), Variable(constant(top, vectors.bits))

    def take(steps: Pointer, count: int) -> None:
        bits = [vectors.load(steps + step * panel.width).reinterpret(vectors.bits) & top for step in range(count)]
        some = tree([minimum(magnitude, ceiling).reinterpret(vectors.type) for magnitude in bits])
        total.add(some)
        squares.add_product(*[maximum(some, limits.smallest)] * 2)
        least.set(minimum(least, tree([magnitude + top for magnitude in bits], minimum)))  # zero wraps to the top

    with loop(depth - depth % 4, step=4) as k:
        take(lines + k * panel.width, 4)
    with loop(depth, depth - depth % 4) as k:
        take(lines + k * panel.width, 1)
    smallest = minimum(least - top, ceiling).reinterpret(vectors.type)
    steps = vectors.full(depth.convert(vectors.element))
    mean = maximum(total, limits.least_sum) / steps
    # Squaring sums of four magnitudes adds cross terms, which come to about 3 mean^2 a step. An estimate will do.
    scale = _power_of_two(panel, exact("sqrt", maximum(squares / steps - 3 * mean * mean, mean * mean)))
    tests = {
        verdicts.HUGE: total < limits.greatest_sum,
        verdicts.EMPTY: total > limits.least_sum,
        verdicts.TINY: smallest >= maximum(scale, 1) * limits.smallest,
    }
    return mean, scale, tests


def _sample(panel: Panel, lines: Pointer, depth: Value, mean: Value, in_range: Value) -> tuple[_Tests, Value, Value]:
    """More tests of the lines, whether each repeats a magnitude, and its first sample that is not zero.

    A line must have a number that is neither whole nor short, and must not be so uneven that the guard will say no.
    """
    vectors, precision = panel.vectors, np.finfo(f"f{panel.size}").nmant + 1
    short = precision // 2 + 2  # two longer mantissas have no exact product
    spare_bits = 2 ** (precision - short) - 1
    if panel.content is Content.HALF:  # all are short, but the result keeps only 11 bits
        short, spare_bits = 8, -1
    quanta = maximum(2.0**short / _power_of_two(panel, mean), 1)
    long, repeats, first = Variable(mean != mean), Variable(mean != mean), Variable(vectors.full(0))
    evenness = Variable(vectors.full(0))
    with loop(depth, step=_SAMPLE_STEP) as k:
        signed = select(in_range, vectors.load(lines + k * panel.width), 0)
        values = abs(signed)
        low_bits = values.reinterpret(vectors.bits) & spare_bits
        long.set(long | ((low_bits != 0) & (exact("rint", values * quanta) != values * quanta)))
        evenness.add(minimum(values, mean) - mean * _LEAST_EVENNESS)
        repeats.set(repeats | ((values == abs(first)) & (first != 0)))
        first.set(select(first == 0, signed, first))
    return {verdicts.UNEVEN: evenness > 0, verdicts.WHOLE: long}, repeats, first


def _scale_lines(panel: Panel, lines: Pointer, depth: Value) -> None:
    """Scale the lines, and follow the sums that the paired kernel will carry.

    It starts each chunk from the corrections, so what it carries is the sum of the terms still to come: go backwards.
    """
    vectors = panel.vectors
    factor, clip = 1 / vectors.load(finding(panel, lines, "scale")), vectors.load(finding(panel, lines, "clip"))
    clipped = Variable(vectors.full(0))

    def scaled(steps: Pointer, count: int) -> list[Value]:
        values = [vectors.load(steps + step * panel.width) * factor for step in range(count)]
        for step, value in enumerate(values):
            vectors.store(steps + step * panel.width, value)
        values = [select(clip > 0, value, 0) for value in values]
        clipped.add(tree([minimum(abs(value), clip) for value in values]))
        return values

    rounds, size = depth - depth % ROUND, short_chunk(depth)
    with loop(depth, rounds) as k:
        scaled(lines + k * panel.width, 1)
    carried = [Variable(vectors.full(0)) for _ in ("short", "long")]
    # Two sums for each length, or their latency would set the pace. They start above zero so as not to underflow.
    noise = [[Variable(vectors.full(0.5)) for _ in range(2)] for _ in carried]
    chunk = Variable((rounds + size - 1) // size)
    with repeat(lambda: chunk > 0):
        k = Variable(minimum(chunk * size, rounds))
        chunk.add(-1)
        with repeat(lambda: k > chunk * size):
            k.add(-ROUND)
            x = scaled(lines + k * panel.width, ROUND)
            for total, squares in zip(carried, noise, strict=True):
                for square, left, right in ((squares[0], x[3], x[4]), (squares[1], -x[0], x[1])):
                    total.add_product(left, right)
                    square.add_product(total, total)
        for long, (total, chunks) in enumerate(zip(carried, (1, LONG), strict=True)):
            with when(chunk % chunks == 0):
                vectors.store(corrections(panel, lines, long) + chunk // chunks * panel.width, total)
                total.set(0)
    vectors.store(finding(panel, lines, "surplus"), clipped - clip * vectors.full(depth.convert(vectors.element) / 2))
    for long, squares in enumerate(noise):
        vectors.store(finding(panel, lines, "noise", long), exact("sqrt", squares[0] + squares[1]))


@routine
def examine(panel: Panel, elements: Pointer, depth: Value) -> None:
    """Give a fresh panel its state. Unless no line is fit, scale it and record the findings."""
    elements, vectors = panel.elements(elements), panel.vectors
    first_objection, some_fit, some_repeat = Variable(0), Variable(0), Variable(0)
    with loop(panel.width, step=vectors.lanes) as first:
        lines = elements + first
        mean, scale, tests = _measure(panel, lines, depth)
        more_tests, repeats, sample = _sample(panel, lines, depth, mean, tree([*tests.values()], operator.and_))
        fit = tree([*(tests := tests | more_tests).values()], operator.and_)
        for name, passed in tests.items():
            first_objection.set(select((first_objection != 0) | vectors.every(passed), first_objection, name))
        some_fit.set(select(vectors.every(~fit), some_fit, 1))
        some_repeat.set(select(vectors.every(~repeats), some_repeat, 1))
        vectors.store(finding(panel, lines, "scale"), select(fit, select(sample < 0, -scale, scale), 1))
        vectors.store(finding(panel, lines, "clip"), select(fit, mean / scale, 0))
        vectors.store(finding(panel, lines, "repetition"), select(repeats, vectors.full(_REPEATS), 0))
    objection(elements)[0], is_scaled(elements)[0] = first_objection, some_fit
    state(elements)[0] = select(first_objection == 0, FIT + some_repeat, UNFIT + some_fit)
    with when(some_fit != 0), loop(panel.width, step=vectors.lanes) as first:
        _scale_lines(panel, elements + first, depth)


@routine
def rescale(panel: Panel, elements: Pointer, depth: Value) -> None:
    """Undo the scaling of an examined panel, or do it again. Both are exact."""
    elements, scaled = panel.elements(elements), is_scaled(elements)[0]
    factors = [select(scaled != 0, scale, 1 / scale) for scale in panel.step(finding(panel, elements, "scale"))]
    with loop(depth * panel.width, step=panel.width) as k:
        for offset, values, factor in zip(panel.vector_offsets, panel.step(elements + k), factors, strict=True):
            panel.vectors.store(elements + k + offset, values * factor)
    is_scaled(elements)[0] = 1 - scaled
