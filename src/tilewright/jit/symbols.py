"""The names by which generated code refers to things outside itself.

Compiled code is kept on disk and loaded into other processes, so it may hold no address. It names what it needs, and
the names are resolved when it is loaded. A name is that of a `Symbol`, of a function of the C library or the
interpreter, or "library:function" for a function of another shared library.

A library that is linked to run without Python has memory of its own for each `Symbol`, which starts as zeros. There
a Python object is one byte, and only its address is of any use.
"""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

from tilewright.jit.values import Pointer, Value, external

Thing = TypeVar("Thing")

_addresses: dict[str, int] = {}
sizes: dict[str, int] = {}  # of each `Symbol`, in bytes


def immortal(thing: Thing) -> Thing:
    """Never free an object that generated code uses, not even at exit, when idle workers are still running."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


class Symbol:
    """Something in this process that generated code may use. The name must mean the same in every process."""

    def __init__(self, name: str, address: int, size: int = 1) -> None:
        self.name = f"tilewright.{name}"
        _addresses[self.name], sizes[self.name] = address, size

    @property
    def pointer(self) -> Pointer:
        return external(self.name)

    @property
    def address(self) -> Value:
        return self.pointer.address


def shared_memory(name: str, memory: Any) -> Symbol:
    """The bytes of a ctypes object."""
    return Symbol(name, ctypes.addressof(immortal(memory)), ctypes.sizeof(memory))


def python_object(name: str, thing: object) -> Symbol:
    return Symbol(name, id(immortal(thing)))


def callback(function: Callable[..., int]) -> Symbol:
    """A decorator for a function that generated code calls through `interpreter.call_python`."""
    return python_object(f"{function.__module__}.{function.__qualname__}", function)


def resolve(name: str) -> int | None:
    """The address that a name has in this process, if it has one."""
    if name not in _addresses:
        library, _, function = name.rpartition(":")
        try:
            found = (ctypes.CDLL(library) if library else ctypes.pythonapi)[function]
        except (OSError, AttributeError):
            return None
        _addresses[name] = ctypes.cast(found, ctypes.c_void_p).value or 0
    return _addresses[name]
