"""NumPy's arrays as generated code sees them, and vectors of their elements at any addresses."""

from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from tilewright.jit.records import Record
from tilewright.jit.values import (
    ADDRESS,
    BIT,
    INDEX,
    INT,
    VOID,
    Number,
    Pointer,
    Type,
    Value,
    builder,
    constant,
    declared,
    maximum,
    minimum,
)
from tilewright.jit.vectors import Vectors


class Array(Record):
    """The fields of a `PyArrayObject`, which are part of NumPy's ABI. Reading them here is quicker than in Python."""

    data: Pointer
    dimensions: Value  # only the low half
    shape: Pointer
    strides: Pointer

    @staticmethod
    def item(items: Pointer, index: Number) -> "Array":
        """One array of a Python tuple."""
        address = items.plus_bytes(tuple.__basicsize__).to(INDEX)[index]
        return Array(Pointer.at(address + object.__basicsize__))

    def stride(self, axis: int) -> Value:
        return self.strides.to(INDEX)[axis]


def lanes_below(count: Value, lanes: int) -> Value:
    """A mask of the first `count` lanes, for any count. The scalar pipes make it, which vector loops leave idle."""
    bits = (constant(1) << minimum(maximum(count, 0), lanes)) - 1
    return bits.convert(ir.IntType(lanes)).reinterpret(ir.VectorType(BIT, lanes))


@dataclass(frozen=True)
class Elements(Vectors):
    """Vectors of a NumPy dtype."""

    signed: bool = True

    @staticmethod
    def named(dtype: str, lanes: int) -> "Elements":
        kind = np.dtype(dtype)
        return Elements(kind.itemsize, lanes, kind.kind != "f", kind.kind != "u")

    def as_floats(self, values: Value, kind: Type) -> Value:
        return values.convert(kind) if self.signed else Value(builder().uitofp(values.ir, kind))

    def gather(self, addresses: Value, mask: Value) -> Value:
        others = constant(0, self.type)
        return self._scattered("gather", self.type, self._pointers(addresses), constant(1, INT), mask, others)

    def scatter(self, addresses: Value, values: Value, mask: Value) -> None:
        self._scattered("scatter", VOID, values, self._pointers(addresses), constant(1, INT), mask)

    def _pointers(self, addresses: Value) -> Value:
        return Value(builder().inttoptr(addresses.ir, ir.VectorType(ADDRESS, self.lanes)))

    def _scattered(self, name: str, returns: Type, *arguments: Value) -> Value:
        overloads = f"v{self.lanes}{self.element.intrinsic_name}.v{self.lanes}p0"
        return declared(f"llvm.masked.{name}.{overloads}", returns, arguments)
