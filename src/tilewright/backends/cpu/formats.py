"""The dtypes that kernels serve: how each is stored, and the lanes in which its products are summed.

Integers wrap, so signed and unsigned ones share a format, and narrow ones may be summed in wider lanes.
A complex number is two lanes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from tilewright.jit import (
    Number,
    Pointer,
    Real,
    Value,
    Variable,
    Vectors,
    constant,
    fused,
    maximum,
    minimum,
    select,
    shuffle,
    when,
)
from tilewright.machine.instruction_sets import InstructionSet


class Format(NamedTuple):
    name: str
    kind: Literal["f", "c", "i", "b"]  # as NumPy's
    size: int

    @property
    def parts(self) -> int:
        return 2 if self.kind == "c" else 1

    @property
    def part_size(self) -> int:
        return self.size // self.parts

    @property
    def sum_size(self) -> int:
        return max(self.part_size, 4)

    @property
    def direct_sum_size(self) -> int:
        """Without the dot-product instructions, which need packing, narrow integers are quickest in 16 bits."""
        return max(self.size, 2) if self.integer else self.sum_size

    @property
    def integer(self) -> bool:
        return self.kind in "ib"

    @property
    def exact(self) -> "Format":
        """The format that holds a partial sum without rounding it."""
        return FLOAT32 if self is FLOAT16 else self


FLOAT16, FLOAT32, FLOAT64 = (Format(f"float{8 * size}", "f", size) for size in (2, 4, 8))
FORMATS = (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    *(Format(f"complex{8 * size}", "c", size) for size in (8, 16)),
    *(Format(f"int{8 * size}", "i", size) for size in (1, 2, 4, 8)),
    Format("bool", "b", 1),
)


def format_of(character: str) -> Format:
    dtype = np.dtype(character)
    found = (each for each in FORMATS if (each.kind, each.size) == (dtype.kind.replace("u", "i"), dtype.itemsize))
    return next(found)


INT16 = format_of("h")


@dataclass(frozen=True)
class Lanes:
    """Vectors of sums, and the way between them and memory of one format."""

    isa: InstructionSet
    format: Format
    count: int
    direct: bool = False  # whether the sums are a direct kernel's

    @property
    def sums(self) -> Vectors:
        size = self.format.direct_sum_size if self.direct else self.format.sum_size
        return Vectors(size, self.count, self.format.integer)

    @property
    def stored(self) -> Vectors:
        return Vectors(self.format.part_size, self.count, self.format.integer or self.format is FLOAT16)

    def load(self, source: Pointer, mask: Value | None = None, zeros: bool = False) -> Value:
        """Lanes outside the mask hold zeros if asked, or else a quiet NaN, on which no arithmetic raises a flag."""
        nothing = 0 if zeros or self.format.integer else _HALF_NAN if self.format is FLOAT16 else math.nan
        return self.widen(self.stored.load(source, mask, nothing))

    def mask(self, count: Number) -> Value | None:
        """For the first `count` lanes, unless those are known to be all."""
        return None if isinstance(count, int) and count >= self.count else self.sums.first(constant(count))

    def broadcast(self, source: Pointer) -> Value:
        if self.format.kind == "i":  # copies of a narrow one fill the high bits, which wrapping discards
            copies = replace(self.stored, lanes=self.count * self.sums.size // self.format.size)
            return copies.broadcast(source).reinterpret(self.sums.type)
        return self.widen(self.stored.broadcast(source))

    def widen(self, values: Value) -> Value:
        if self.format is FLOAT16:
            return _from_half(self, values)
        if self.format.part_size == self.sums.size:
            return values
        return (values != 0 if self.format.kind == "b" else values).convert(self.sums.type)

    def store(self, target: Pointer, values: Value, mask: Value | None = None) -> None:
        if self.format is FLOAT16:
            values = _to_half(self, values)
        elif self.format.part_size < self.sums.size:
            values = (values != 0 if self.format.kind == "b" else values).convert(self.stored.type)
        self.stored.store(target, values, mask)

    def add(self, left: Value, right: Value) -> Value:
        return left | right if self.format.kind == "b" else left + right

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        return total | (left & right) if self.format.kind == "b" else fused(left, right, total)


Entry = tuple[Pointer, Value, Value | None]  # a place in C, its sums and a mask


def swapped(pairs: Value) -> Value:
    """Each complex number with its two parts exchanged."""
    return shuffle(pairs, [lane ^ 1 for lane in range(pairs.type.count)])


def alternating(vectors: Vectors, even: Real, odd: Real) -> Value:
    """One number in the lanes of the real parts, and another in those of the imaginary parts."""
    pair = replace(vectors, lanes=2).of([number.convert(vectors.element) for number in (even, odd)])
    return shuffle(pair, [lane % 2 for lane in range(vectors.lanes)])


class ComplexSums:
    """Makes complex sums out of re(a) * b and im(a) * b, which were summed apart. A sign of -1 conjugates an operand.

    With all four real products apart, exchanging a and b changes no rounding, so Hermitian results are exactly so.
    """

    def __init__(self, vectors: Vectors, a_sign: Real, b_sign: Real) -> None:
        self.straight = alternating(vectors, constant(1, b_sign.type), b_sign)
        self.crossed = alternating(vectors, -a_sign * b_sign, a_sign)

    def __call__(self, by_real: Value, by_imaginary: Value) -> Value:
        return fused(swapped(by_imaginary), self.crossed, by_real * self.straight)


class Output:
    """Writes sums into C as `alpha * sums + beta * c`. For integers, alpha is 1 and beta is 0 or 1."""

    def __init__(self, lanes: Lanes, alpha: Real, beta: Real, imaginary: tuple[Real, Real] | None = None) -> None:
        """`imaginary` has those parts of alpha and beta, if they may be other than 0."""
        self.lanes, self.imaginary = lanes, imaginary
        self.reads = (beta != 0) | (imaginary[1] != 0) if imaginary else beta != 0
        if not lanes.format.integer:
            self.factors = [lanes.sums.full(factor.convert(lanes.sums.element)) for factor in (alpha, beta)]

    def _times(self, factor: int, values: Value) -> Value:
        if self.lanes.format.integer:
            return values
        if not self.imaginary:
            return self.factors[factor] * values
        product, part = Variable(self.factors[factor] * values), self.imaginary[factor]
        with when(part != 0):  # A zero would turn an infinity in the other part into NaN.
            product.add(alternating(self.lanes.sums, -part, part) * swapped(values))
        return product

    def scaled(self, sums: Value) -> Value:
        return self._times(0, sums)

    def added(self, values: Value, place: Pointer, mask: Value | None = None) -> Value:
        """Only for use when `reads` holds: with beta = 0, whatever C holds must not matter."""
        return self.lanes.add(values, self._times(1, self.lanes.load(place, mask)))

    def write(self, entries: Sequence[Entry]) -> None:
        """All entries are read before any is written, so one may be repeated."""
        results = [(place, Variable(self.scaled(sums)), mask) for place, sums, mask in entries]
        with when(self.reads):
            for place, values, mask in results:
                values.set(self.added(values, place, mask))
        for place, values, mask in results:
            self.lanes.store(place, values, mask)


_HALF_NAN, _HALF_INFINITY, _HALF_SIGN = 0x7E00, 0x7C00, 0x8000


def _from_half(lanes: Lanes, bits: Value) -> Value:
    floats = lanes.sums
    if lanes.isa.converts_halves:
        return bits.reinterpret(Vectors(2, lanes.count).type).convert(floats.type)
    wide = bits.convert(floats.bits)
    shifted = (wide & (_HALF_SIGN - 1)) << 13
    finite = (shifted.reinterpret(floats.type) * 2.0**112).reinterpret(floats.bits)  # the difference of the biases
    magnitude = select((wide & _HALF_INFINITY) == _HALF_INFINITY, shifted | 0x7F800000, finite)
    return (magnitude | ((wide & _HALF_SIGN) << 16)).reinterpret(floats.type)


def _to_half(lanes: Lanes, values: Value) -> Value:
    floats = lanes.sums
    if lanes.isa.converts_halves:
        return values.convert(Vectors(2, lanes.count).type).reinterpret(lanes.stored.type)
    # Adding a power of two 2^13 times as large rounds to ten bits, and times 2^112 overflows where a half does.
    bits = values.reinterpret(floats.bits)
    exponent = maximum(bits & 0x7F800000, (127 - 14) << 23)
    exponent = minimum(exponent, (127 + 16) << 23)
    anchor = (exponent + (13 << 23)).reinterpret(floats.type)
    rounded = (abs(values) + anchor - anchor) * 2.0**112 * 2.0**-112
    infinite = (rounded.reinterpret(floats.bits) >> 23) == 0xFF
    magnitude = select(infinite, _HALF_INFINITY, (rounded * 2.0**-112).reinterpret(floats.bits) >> 13)
    return select(values != values, _HALF_NAN, magnitude | ((bits >> 16) & _HALF_SIGN)).convert(lanes.stored.type)
