"""NumPy's arrays as generated code sees them, and vectors of their elements at any addresses."""

from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from tilewright.jit.records import Record
from tilewright.jit.values import ADDRESS, INDEX, INT, VOID, Number, Pointer, Type, Value, builder, constant, declared
from tilewright.jit.vectors import Vectors

_WRITEABLE, _WARNS_ON_WRITE = 0x400, 1 << 31


def items_of(python_tuple: Pointer) -> Pointer:
    """The addresses of the objects in a tuple."""
    return python_tuple.plus_bytes(tuple.__basicsize__).to(INDEX)


def type_of(address: Value) -> Value:
    """The address of a Python object's type, which is the last field of its head."""
    return Pointer.at(address + object.__basicsize__).to(INDEX)[-1]


class Array(Record):
    """The fields of a `PyArrayObject`, which are part of NumPy's ABI. Reading them here is quicker than in Python."""

    data: Pointer
    _dimensions: Value  # a C int, and padding
    shape: Pointer
    strides: Pointer
    base: Value
    dtype: Value
    _flags: Value  # likewise

    @staticmethod
    def item(items: Pointer, index: Number) -> "Array":
        """One array from a list of objects' addresses."""
        return Array(Pointer.at(items.to(INDEX)[index] + object.__basicsize__))

    @property
    def dimensions(self) -> Value:
        return self.place("_dimensions").to(INT)[0].convert(INDEX)

    @property
    def is_writeable(self) -> Value:
        return self.place("_flags").to(INT)[0].convert(INDEX) & (_WRITEABLE | _WARNS_ON_WRITE) == _WRITEABLE

    def stride(self, axis: int) -> Value:
        return self.strides.to(INDEX)[axis]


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
