"""Structures that Python and generated code share, declared once.

    class Matrix(Record):
        data: Pointer
        row_step: Value

Generated code reads and assigns the fields of a `Matrix`; Python fills in a `Matrix.layout`, its ctypes twin.
"""

import ctypes
import inspect
from typing import Annotated, Any, ClassVar, Self, TypeAlias

from tilewright.jit.symbols import Symbol
from tilewright.jit.values import (
    ADDRESS,
    BIT,
    BYTE,
    FLOAT64,
    INDEX,
    VOID,
    Number,
    Pointer,
    Value,
    constant,
    declared,
    stack_array,
)

Real: TypeAlias = Annotated[Value, "float64"]  # a plain `Value` in a field or parameter is a 64-bit integer

_SCALARS: dict[Any, tuple[Any, Any]] = {
    Value: (INDEX, ctypes.c_int64),
    Real: (FLOAT64, ctypes.c_double),
    Pointer: (ADDRESS, ctypes.c_void_p),
}


class _Field:
    def __init__(self, kind: Any, offset: int) -> None:
        self.kind, self.offset = kind, offset

    def __get__(self, record: "Record", owner: type) -> Any:
        place = record.pointer.plus_bytes(self.offset)
        return wrap(self.kind, (place.to(_SCALARS[self.kind][0])[0] if self.kind in _SCALARS else place).ir)

    def __set__(self, record: "Record", value: Any) -> None:
        place = record.pointer.plus_bytes(self.offset)
        if self.kind in _SCALARS:
            place.to(_SCALARS[self.kind][0])[0] = Value(value.ir) if isinstance(value, Pointer) else value
        else:
            self.kind(place).copy_of(value)


class Record:
    """A structure in memory, as generated code sees it. Fields are integers, reals, pointers or other records."""

    layout: ClassVar[Any]
    words: ClassVar[int]

    def __init_subclass__(cls, union: bool = False) -> None:
        """The fields of a union share their memory, so it holds one of them at a time."""
        kinds = inspect.get_annotations(cls)
        fields = [(name, _SCALARS[kind][1] if kind in _SCALARS else kind.layout) for name, kind in kinds.items()]
        cls.layout = type(cls.__name__, (ctypes.Union if union else ctypes.Structure,), {"_fields_": fields})
        cls.words = ctypes.sizeof(cls.layout) // 8
        for name, kind in kinds.items():
            setattr(cls, name, _Field(kind, getattr(cls.layout, name).offset))

    def __init__(self, pointer: Pointer) -> None:
        self.pointer = pointer

    @classmethod
    def local(cls, **fields: Any) -> Self:
        """A new record on the stack. Fields that are left out hold nothing yet."""
        return cls(stack_array(INDEX, cls.words)).update(**fields)

    @classmethod
    def over(cls, memory: Symbol, index: Number = 0) -> Self:
        """Record number `index` in memory that Python shares."""
        return cls.element(memory.pointer, index)

    @classmethod
    def element(cls, array: Pointer, index: Number) -> Self:
        return cls(array.to(INDEX) + index * cls.words)

    @property
    def ir(self) -> Any:
        return self.pointer.ir

    def update(self, **fields: Any) -> Self:
        for name, value in fields.items():
            vars(type(self))[name].__set__(self, value)
        return self

    def copy_of(self, other: Self) -> Self:
        declared(
            "llvm.memcpy.p0.p0.i64", VOID, [self.pointer, other.pointer, constant(8 * self.words), constant(0, BIT)]
        )
        return self

    def clear(self) -> Self:
        """Set every field to zero."""
        declared(
            "llvm.memset.p0.i64", VOID, [self.pointer, constant(0, BYTE), constant(8 * self.words), constant(0, BIT)]
        )
        return self

    def private(self) -> Self:
        """A copy that no store can change by accident, so that its fields stay in registers."""
        return self.local().copy_of(self)

    def place(self, field: str) -> Pointer:
        """Where a field lies, for atomic operations and for C functions that fill it in."""
        return self.pointer.plus_bytes(getattr(self.layout, field).offset).to(INDEX)


def native_type(annotation: Any) -> Any:
    """The LLVM type that carries a run-time annotation, or None for any other."""
    if isinstance(annotation, type) and issubclass(annotation, Record):
        return ADDRESS
    return _SCALARS.get(annotation, [None])[0]


def wrap(annotation: Any, value: Any) -> Any:
    """An LLVM value as the class that `annotation` names."""
    if annotation in (Value, Real):
        return Value(value)
    return Pointer(value) if annotation is Pointer else annotation(Pointer(value))
