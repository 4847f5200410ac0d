"""Explicit vectors. The same code serves every instruction set: only the number of lanes differs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from llvmlite import ir

from tilewright.jit.values import (
    ADDRESS,
    BIT,
    INT,
    VOID,
    Number,
    Pointer,
    Type,
    Value,
    builder,
    constant,
    float_type,
    intrinsic,
)


@dataclass(frozen=True)
class Vectors:
    """The type of `lanes` floating-point elements of `size` bytes each, and what can be done with it."""

    size: int
    lanes: int

    @property
    def element(self) -> Type:
        return float_type(self.size)

    @property
    def type(self) -> Type:
        return ir.VectorType(self.element, self.lanes)

    @property
    def bits(self) -> Type:
        """Integer vectors of the same shape."""
        return ir.VectorType(ir.IntType(8 * self.size), self.lanes)

    def full(self, number: Number) -> Value:
        """`number` in every lane."""
        return _splat(number, self.lanes) if isinstance(number, Value) else constant(number, self.type)

    def load(self, source: Pointer) -> Value:
        return source.to(self.type)[0]

    def store(self, target: Pointer, values: Value) -> None:
        target.to(self.type)[0] = values

    def broadcast(self, source: Pointer) -> Value:
        """One element of memory in every lane."""
        return self.full(source.to(self.element)[0])

    def first(self, count: Value) -> Value:
        """A mask of the first `count` lanes; `count` may be negative or too large."""
        numbers = self.bits(list(range(self.lanes)))
        return Value(numbers) < _splat(count.convert(self.bits.element), self.lanes)

    def load_masked(self, source: Pointer, mask: Value, others: Value) -> Value:
        """Load the lanes in `mask`, touching no other memory, and take the rest from `others`."""
        return intrinsic("masked.load", self.type, [self.type, ADDRESS], source, constant(1, INT), mask, others)

    def store_masked(self, target: Pointer, mask: Value, values: Value) -> None:
        intrinsic("masked.store", VOID, [self.type, ADDRESS], values, target, constant(1, INT), mask)

    def rounded(self, values: Value) -> Value:
        """The nearest whole numbers."""
        return intrinsic("rint", self.type, [self.type], values)

    def every(self, mask: Value) -> Value:
        """Whether `mask` holds in all lanes."""
        return intrinsic("vector.reduce.and", BIT, [mask.type], mask)


def shuffle(left: Value, right: Value, lanes: Iterable[int]) -> Value:
    """The given lanes of `left` followed by `right`."""
    chosen = list(lanes)
    return Value(builder().shuffle_vector(left.ir, right.ir, ir.VectorType(INT, len(chosen))(chosen)))


def _splat(scalar: Value, lanes: int) -> Value:
    single = Value(builder().insert_element(ir.VectorType(scalar.type, 1)(None), scalar.ir, INT(0)))
    return shuffle(single, single, [0] * lanes)


def interleave(lines: Sequence[Value]) -> list[Value]:
    """Deal out 2^n vectors like cards: lane 0 of each, then lane 1 of each, and so on.

    With as many vectors as lanes, this is the transpose. It takes n rounds of perfect shuffles.
    """
    lanes, half = lines[0].type.count, len(lines) // 2
    zipped = [lane + side for lane in range(lanes) for side in (0, lanes)]
    for _ in range(half.bit_length()):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [shuffle(*pair, part) for pair in pairs for part in (zipped[:lanes], zipped[lanes:])]
    return list(lines)
