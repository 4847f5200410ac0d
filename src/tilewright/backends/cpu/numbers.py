"""Real or complex arithmetic on vectors, so that an algorithm is written once for all four types of BLAS.

In registers, the real and the imaginary parts of complex numbers are separate vectors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from tilewright.backends.cpu.formats import Format
from tilewright.jit import Number, Pointer, Value, Variable, Vectors, fused, interleave, maximum, select, shuffle
from tilewright.machine.instruction_sets import InstructionSet


class Parts:
    """A vector of numbers: its real parts and, if it is complex, its imaginary parts."""

    def __init__(self, *parts: Value) -> None:
        self.parts, self.real = parts, parts[0]

    def __add__(self, other: "Parts") -> "Parts":
        return Parts(*(x + y for x, y in zip(self.parts, other.parts, strict=True)))

    def __sub__(self, other: "Parts") -> "Parts":
        return Parts(*(x - y for x, y in zip(self.parts, other.parts, strict=True)))

    def __neg__(self) -> "Parts":
        return Parts(*(-x for x in self.parts))

    def __mul__(self, other: "Parts | Value") -> "Parts":
        """A `Value` is a vector of real numbers."""
        if isinstance(other, Value) or len(other.parts) == 1:
            return Parts(*(x * (other if isinstance(other, Value) else other.real) for x in self.parts))
        (a, b), (c, d) = self.parts, other.parts
        return Parts(fused(a, c, -(b * d)), fused(a, d, b * c))

    def plus_product(self, left: "Parts", right: "Parts") -> "Parts":
        if len(self.parts) == 1:
            return Parts(fused(left.real, right.real, self.real))
        (x, y), (a, b), (c, d) = self.parts, left.parts, right.parts
        return Parts(fused(-b, d, fused(a, c, x)), fused(b, c, fused(a, d, y)))

    def minus_product(self, left: "Parts", right: "Parts") -> "Parts":
        return self.plus_product(-left, right)

    def conjugate(self, condition: Value | bool = True) -> "Parts":
        return Parts(self.real, *(select(condition, -x, x) for x in self.parts[1:]))

    def as_divisor(self) -> "Callable[[Parts], Parts]":
        """What divides by this. A complex divisor is scaled first, so that its square can be taken safely."""
        if len(self.parts) == 1:
            return lambda dividend: Parts(dividend.real / self.real)
        scale = maximum(*map(abs, self.parts))
        a, b = (x / scale for x in self.parts)
        factor = Parts(a, -b) * (1 / fused(a, a, b * b))
        return lambda dividend: Parts(*(x / scale for x in dividend.parts)) * factor

    def magnitude(self) -> Value:
        """|re| + |im|, by which BLAS compares numbers."""
        return sum(map(abs, self.parts[1:]), start=abs(self.real))

    def first_lane(self) -> "Parts":
        return Parts(*(shuffle(x, [0]) for x in self.parts))

    def where(self, condition: Value, otherwise: "Parts") -> "Parts":
        return Parts(*(select(condition, x, y) for x, y in zip(self.parts, otherwise.parts, strict=True)))


class PartsVariable(Parts):
    """Each use reads what it holds at that point."""

    def __init__(self, first: Parts) -> None:
        self._variables = [Variable(part) for part in first.parts]
        super().__init__(*self._variables)

    def set(self, values: Parts) -> None:
        for variable, part in zip(self._variables, [Value(part.ir) for part in values.parts], strict=True):
            variable.set(part)


@dataclass(frozen=True)
class Numbers:
    """The type of `lanes` numbers of a floating-point format, and the way between them and memory."""

    format: Format
    lanes: int = 1

    @classmethod
    def widest(cls, format: Format, isa: InstructionSet) -> Self:
        return cls(format, isa.vector_bytes // format.part_size)

    @property
    def vectors(self) -> Vectors:
        """The type of one part."""
        return Vectors(self.format.part_size, self.lanes)

    @property
    def bytes(self) -> int:
        return self.lanes * self.format.size

    def full(self, real: Number, imaginary: Number = 0) -> Parts:
        """One number in every lane, from floats of any precision."""
        parts = (x.convert(self.vectors.element) if isinstance(x, Value) else x for x in (real, imaginary))
        return Parts(*map(self.vectors.full, list(parts)[: self.format.parts]))

    def broadcast(self, source: Pointer) -> Parts:
        return Parts(*map(self.vectors.broadcast, self._places(source, 1)))

    def load(self, source: Pointer, count: Value | None = None) -> Parts:
        """Neighbouring elements of an array. With a `count`, only the first so many are read and the rest are zero."""
        halves = [self.vectors.load(place, mask) for place, mask in self._runs(source, count)]
        if len(halves) == 1:
            return Parts(*halves)
        return Parts(*(shuffle(halves[0], range(part, 2 * self.lanes, 2), halves[1]) for part in (0, 1)))

    def store(self, target: Pointer, values: Parts, count: Value | None = None) -> None:
        for (place, mask), half in zip(self._runs(target, count), interleave(values.parts), strict=True):
            self.vectors.store(place, half, mask)

    def load_split(self, source: Pointer) -> Parts:
        """From a buffer that holds a vector's real parts and then its imaginary parts, which needs no shuffle."""
        return Parts(*map(self.vectors.load, self._places(source, self.lanes)))

    def store_split(self, target: Pointer, values: Parts) -> None:
        for place, part in zip(self._places(target, self.lanes), values.parts, strict=True):
            self.vectors.store(place, part)

    def _places(self, first: Pointer, apart: int) -> list[Pointer]:
        return [first.plus_bytes(part * apart * self.format.part_size) for part in range(self.format.parts)]

    def _runs(self, first: Pointer, count: Value | None) -> list[tuple[Pointer, Value | None]]:
        return [
            (place, None if count is None else self.vectors.first(count * self.format.parts - part * self.lanes))
            for part, place in enumerate(self._places(first, self.lanes))
        ]
