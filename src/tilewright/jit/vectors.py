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
    """The type of `lanes` elements of `size` bytes each, and what can be done with it."""

    size: int
    lanes: int
    integer: bool = False

    @property
    def element(self) -> Type:
        return ir.IntType(8 * self.size) if self.integer else float_type(self.size)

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

    def of(self, elements: Sequence[Number]) -> Value:
        """A vector of the given elements."""
        vector = self.type(None)
        for lane, element in enumerate(elements):
            vector = builder().insert_element(vector, constant(element, self.element).ir, INT(lane))
        return Value(vector)

    def load(self, source: Pointer, mask: Value | None = None, others: Number = 0) -> Value:
        """With a mask, load only its lanes, touching no other memory, and take the rest from `others`."""
        if mask is None:
            return source.to(self.type)[0]
        arguments = source, constant(1, INT), mask, constant(others, self.type)
        return intrinsic("masked.load", self.type, [self.type, ADDRESS], *arguments)

    def store(self, target: Pointer, values: Value, mask: Value | None = None) -> None:
        if mask is None:
            target.to(self.type)[0] = values
        else:
            intrinsic("masked.store", VOID, [self.type, ADDRESS], values, target, constant(1, INT), mask)

    def stream(self, target: Pointer, values: Value) -> None:
        """Store a vector, aligned to its size, without reading its line into the caches. `fence` must follow."""
        store = builder().store(values.ir, target.ir, align=self.size * self.lanes)
        store.set_metadata("nontemporal", builder().module.add_metadata([INT(1)]))

    def broadcast(self, source: Pointer) -> Value:
        """One element of memory in every lane."""
        return self.full(source.to(self.element)[0])

    def first(self, count: Value) -> Value:
        """A mask of the first `count` lanes. `count` may be negative or too large, within 32 bits."""
        numbers = ir.VectorType(INT, self.lanes)(list(range(self.lanes)))
        return Value(numbers) < _splat(count.convert(INT), self.lanes)

    def every(self, mask: Value) -> Value:
        """Whether `mask` holds in all lanes."""
        return intrinsic("vector.reduce.and", BIT, [mask.type], mask)


def fence() -> None:
    """Let other threads see streamed stores before any later one."""
    builder().fence("seq_cst")


def shuffle(values: Value, lanes: Iterable[int], more: Value | None = None) -> Value:
    """The given lanes of `values`, whose numbering goes on into `more`."""
    chosen, second = list(lanes), values if more is None else more
    return Value(builder().shuffle_vector(values.ir, second.ir, ir.VectorType(INT, len(chosen))(chosen)))


def every_lane(values: Value) -> Value:
    """Make LLVM compute every lane as written. Where it sees that nobody reads one, its junk may raise a flag."""
    is_float = not isinstance(values.type.element, ir.IntType)
    return intrinsic("arithmetic.fence", values.type, [values.type], values) if is_float else values


def _splat(scalar: Value, lanes: int) -> Value:
    return shuffle(Value(builder().insert_element(ir.VectorType(scalar.type, 1)(None), scalar.ir, INT(0))), [0] * lanes)


def interleave(lines: Sequence[Value]) -> list[Value]:
    """Deal out vectors like cards: lane 0 of each, then lane 1 of each, and so on.

    With as many vectors as lanes, this is the transpose. For 2^n vectors it takes n rounds of perfect shuffles.
    """
    if len(lines).bit_count() > 1:
        return [_dealt(lines, number * lines[0].type.count) for number in range(len(lines))]
    lanes, half = lines[0].type.count, len(lines) // 2
    zipped = [lane + side for lane in range(lanes) for side in (0, lanes)]
    for _ in range(half.bit_length()):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [shuffle(left, part, right) for left, right in pairs for part in (zipped[:lanes], zipped[lanes:])]
    return list(lines)


def _dealt(lines: Sequence[Value], first: int) -> Value:
    """One vector of the interleaved lanes, from card `first` on. Each shuffle brings in one more line."""
    lanes = lines[0].type.count
    cards = [divmod(first + lane, len(lines)) for lane in range(lanes)]
    result, places = lines[0], [source for source, _ in cards]
    for number, line in enumerate(lines[1:], 1):
        picks = [lanes + source if owner == number else at for at, (source, owner) in zip(places, cards, strict=True)]
        result, places = shuffle(result, picks, line), list(range(lanes))
    return result
