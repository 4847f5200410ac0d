"""Scale by powers of two, which is exact, to keep norms and determinants from overflowing on their way."""

import math
from collections.abc import Callable

import numpy as np

from tilewright.backends.cpu.blas.blocks import Target
from tilewright.backends.cpu.linalg.calls import indices
from tilewright.backends.cpu.numbers import Numbers, Parts, PartsVariable
from tilewright.jit import Number, Value, Variable, Vectors, constant, fused, maximum, minimum, select
from tilewright.jit.mathematics import exact, mathematical


class Exponents:
    """The way between vectors of floats and vectors of their exponents."""

    def __init__(self, floats: Vectors) -> None:
        limits = np.finfo(f"f{floats.size}")
        self.floats, self.shift, self.greatest = floats, limits.nmant, limits.maxexp - 2

    def of(self, magnitudes: Value) -> Value:
        """They are limited, so that both 2^e and 2^-e are normal numbers."""
        return self.limited((magnitudes.reinterpret(self.floats.bits) >> self.shift) - (self.greatest + 1))

    def limited(self, exponents: Value) -> Value:
        return maximum(minimum(exponents, self.greatest), -self.greatest)

    def power(self, exponents: Value) -> Value:
        return ((exponents + (self.greatest + 1)) << self.shift).reinterpret(self.floats.type)


def largest_part(values: Parts) -> Value:
    return maximum(*map(abs, values.parts)) if len(values.parts) == 2 else abs(values.real)


def plus_square(total: Value, values: Parts) -> Value:
    for part in values.parts:
        total = fused(part, part, total)
    return total


class Determinant:
    """The product of a factor's diagonal and a sign, held as a number near 1 and an exponent."""

    def __init__(self, target: Target, side: Number, diagonal: Callable[[Number], Parts], sign: Value) -> None:
        self._isa, self._numbers = target.isa, (numbers := Numbers.widest(*target))
        self._exponents, self._exponent = Exponents(numbers.vectors), Variable(constant(0, numbers.vectors.bits))
        self._near_one, least = PartsVariable(numbers.full(1) * sign), Variable(numbers.vectors.full(1))
        for i in indices(side):
            entry = diagonal(i)
            least.set(minimum(largest_part(entry), least))  # This passes over a NaN.
            self._near_one.set(self._scaled(self._near_one * self._scaled(entry)))
        self._is_zero = least == 0

    def _scaled(self, values: Parts) -> Parts:
        self._exponent.add(exponent := self._exponents.of(largest_part(values)))
        return values * self._exponents.power(-exponent)

    def value(self) -> tuple[Parts, Value]:
        """The determinant, and the mask of the lanes in which it has overflowed."""
        exponents = self._exponents
        first = exponents.limited(self._exponent)
        value = self._near_one * exponents.power(exponents.limited(self._exponent - first)) * exponents.power(first)
        value = self._numbers.full(0).where(self._is_zero, value)
        return value, (largest_part(value) == math.inf) & (largest_part(self._near_one) < math.inf)

    def sign_and_logarithm(self) -> tuple[Parts, Parts]:
        numbers, vectors, near_one = self._numbers, self._numbers.vectors, self._near_one
        if numbers.format.kind == "c":
            modulus = exact("sqrt", plus_square(vectors.full(0), near_one))
            sign = Parts(*(part / modulus for part in near_one.parts))
        else:
            modulus, sign = abs(near_one.real), numbers.full(-1).where(near_one.real < 0, numbers.full(1))
        logarithm = mathematical("log", [modulus], self._isa.vector_bytes)
        logarithm = fused(self._exponent.convert(vectors.type), vectors.full(math.log(2)), logarithm)
        return numbers.full(0).where(self._is_zero, sign), Parts(select(self._is_zero, -math.inf, logarithm))
