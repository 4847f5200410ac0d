"""Step in front of a callable that is written in C, while it stays the same object.

CPython calls such an object through a function pointer inside it (PEP 590), and we put a native gate there.
So names that were bound earlier, pickles and tables keyed by the object all keep working, and a call
that the gate lets pass runs no Python at all.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from tilewright import settings
from tilewright.jit.compiler import immortal
from tilewright.jit.flow import return_, when
from tilewright.jit.records import Record
from tilewright.jit.routines import call, routine
from tilewright.jit.system import c_call
from tilewright.jit.values import INDEX, Pointer, Value, stack_array

_HAS_VECTORCALL = 1 << 11  # in a type's flags
_VECTORCALL_OFFSET = object.__basicsize__ + 5 * 8  # after a type's size, name, basic size, item size and destructor
_COUNT_BITS = 2**63 - 1  # the top bit of the count of arguments is a flag
_NONE_YET = -1


class _Gate(Record):
    original: Pointer
    approved: Value  # the address of a `tw.config` block's settings, or 0 for those outside every block


class Interception:
    """Between `start` and `stop`, each call of `target` meets `check` and `answer` on its way.

    Each of these gets the call's arguments, and may raise, give the result, or return NotImplemented to stand aside.
    """

    def __init__(self, target: Any) -> None:
        self.target = target
        self._gate = _Gate.layout(approved=_NONE_YET)

    def check(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Sees the calls that are made under settings other than those last approved."""
        self.approve()
        return NotImplemented

    def wants(self, arguments: Pointer, count: Value) -> Value | None:
        """Writes the native test, on the positional arguments, of whether `answer` sees a call. None means never."""
        return None

    def answer(self, /, *arguments: Any, **keywords: Any) -> Any:
        return NotImplemented

    def approve(self) -> None:
        """Spare `check` the calls that are made under the settings now in force."""
        scoped = settings.scoped.get(None)
        self._gate.approved = id(scoped) if scoped else 0

    def has_approved(self) -> bool:
        return bool(self._gate.approved != _NONE_YET)

    def possible(self) -> bool:
        return bool(type(self.target).__flags__ & _HAS_VECTORCALL and self._slot().value)

    def start(self) -> None:
        self._gate.original = self._gate.original or self._slot().value
        self._gate.approved = _NONE_YET
        self._slot().value = _enter.address(self)

    def stop(self) -> None:
        self._slot().value = self._gate.original or self._slot().value

    def _slot(self) -> ctypes.c_void_p:
        offset = ctypes.c_ssize_t.from_address(id(type(self.target)) + _VECTORCALL_OFFSET).value
        return ctypes.c_void_p.from_address(id(self.target) + offset)


@routine
def _enter(owner: Interception, target: Pointer, arguments: Pointer, count: Value, names: Pointer) -> Value:
    def offer(method: Callable[..., Any]) -> None:
        result = c_call("PyObject_Vectorcall", id(immortal(method)), arguments, count, names, returns=INDEX)
        with when(result != id(NotImplemented)):
            return_(result)
        c_call("Py_DecRef", result)

    gate, scoped = _Gate.over(owner._gate), stack_array(INDEX, 1)
    scoped[0] = 0
    with when(Pointer.at(ctypes.addressof(immortal(settings.live_blocks))).atomic_load() != 0):
        c_call("PyContextVar_Get", id(immortal(settings.scoped)), 0, scoped)
        c_call("Py_DecRef", scoped[0])
    with when(scoped[0] != gate.approved):
        offer(owner.check)
    if (wanted := owner.wants(arguments.to(INDEX), count & _COUNT_BITS)) is not None:
        with when(wanted):
            offer(owner.answer)
    return call(gate.original, target, arguments, count, names, returns=INDEX)
