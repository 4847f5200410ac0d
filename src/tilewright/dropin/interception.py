"""Step in front of a callable that is written in C, while it stays the same object.

CPython calls such an object through a function pointer inside it (PEP 590), and we put a native gate there.
So names that were bound earlier, pickles and tables keyed by the object all keep working, and a call
that the gate lets pass runs no Python at all.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from tilewright import settings
from tilewright.jit import (
    INDEX,
    Pointer,
    Record,
    Value,
    Variable,
    call,
    repeat,
    return_,
    routine,
    select,
    stack_array,
    when,
)
from tilewright.jit.interpreter import scoped_settings, wants_originals
from tilewright.jit.stopwatch import is_watched
from tilewright.jit.symbols import immortal, python_object, shared_memory
from tilewright.jit.system import c_call
from tilewright.measure import events, workloads

_HAS_VECTORCALL = 1 << 11  # in a type's flags
_VECTORCALL_OFFSET = object.__basicsize__ + 5 * 8  # after a type's size, name, basic size, item size and destructor
_COUNT_BITS = 2**63 - 1  # the top bit of the count of arguments is a flag
_NONE_YET = -1
_NONE, _NOT_IMPLEMENTED = python_object("None", None), python_object("NotImplemented", NotImplemented)


class _Gate(Record):
    target: Value
    next: Value  # in the list of all gates
    original: Pointer
    approved: Value  # the address of a `tw.config` block's settings, or 0 for those outside every block
    wants: Pointer  # null, or the native test of whether `answer` sees a call
    check: Value  # These three are methods of the `Interception`.
    answer: Value
    begin_event: Value


_first_gate = ctypes.c_int64()
_FIRST_GATE = shared_memory("first_gate", _first_gate)


class Interception:
    """Between `start` and `stop`, each call of `target` meets `check` and `answer` on its way.

    Each of these gets the call's arguments, and may raise, give the result, or return NotImplemented to stand aside.
    """

    def __init__(self, name: str, target: Any) -> None:
        self.name, self.target = name, target
        methods = (id(immortal(method)) for method in (self.check, self.answer, self._begin_event))
        self._gate = immortal(_Gate.layout(id(target), 0, None, _NONE_YET, None, *methods))

    def check(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Sees the calls that are made under settings other than those last approved."""
        self.approve()
        return NotImplemented

    def answer(self, /, *arguments: Any, **keywords: Any) -> Any:
        return NotImplemented

    def answer_when(self, wants: int) -> None:
        """`wants(arguments, count)` is a native function that gives 1 for the calls that `answer` should see."""
        self._gate.wants = wants

    def approve(self) -> None:
        """Spare `check` the calls that are made under the settings now in force."""
        scoped = settings.scoped.get(None)
        self._gate.approved = id(scoped) if scoped else 0

    def has_approved(self) -> bool:
        return bool(self._gate.approved != _NONE_YET)

    def possible(self) -> bool:
        return bool(type(self.target).__flags__ & _HAS_VECTORCALL and self._slot().value)

    def start(self) -> None:
        if not self._gate.original:  # The gate joins the list once, at its head, where it is found first.
            self._gate.original, self._gate.next = self._slot().value, _first_gate.value
            _first_gate.value = ctypes.addressof(self._gate)
        self._gate.approved = _NONE_YET
        self._slot().value = _enter.address()

    def stop(self) -> None:
        self._slot().value = self._gate.original or self._slot().value

    def _begin_event(self, /, *arguments: Any, **keywords: Any) -> Callable[[Any], None] | None:
        """While a profile is open, start to time a call, and return what to call with its result.

        The call itself is not made from Python, so that NumPy's warnings still name the user's line.
        """
        if events.in_call():
            return None
        return functools.partial(
            events.end_call, events.begin_call(), self.name, workloads.product, arguments, keywords
        )

    def _slot(self) -> ctypes.c_void_p:
        offset = ctypes.c_ssize_t.from_address(id(type(self.target)) + _VECTORCALL_OFFSET).value
        return ctypes.c_void_p.from_address(id(self.target) + offset)


@routine
def _enter(target: Pointer, arguments: Pointer, count: Value, names: Pointer) -> Value:
    """What CPython calls in place of any target's own function."""

    def offer(method: Value) -> Value:
        return c_call("PyObject_Vectorcall", method, arguments, count, names, returns=INDEX)

    place = Variable(_FIRST_GATE.pointer.to(INDEX)[0])
    with repeat(lambda: _Gate(Pointer.at(place)).target != target.address):
        place.set(_Gate(Pointer.at(place)).next)
    gate, end_event = _Gate(Pointer.at(place)), Variable(0)
    with when(is_watched()):
        end_event.set(offer(gate.begin_event))
        with when(end_event == 0):
            return_(0)

    result, undecided = Variable(_NOT_IMPLEMENTED.address), _NOT_IMPLEMENTED.address

    def consult(method: Value) -> None:
        result.set(offer(method))
        with when(result == undecided):
            c_call("Py_DecRef", result)

    with when(scoped_settings() != gate.approved):
        consult(gate.check)
    with when((result == undecided) & (gate.wants.address != 0) & ~wants_originals()):
        with when(call(gate.wants, arguments, count & _COUNT_BITS, returns=INDEX) != 0):
            consult(gate.answer)
    with when(result == undecided):
        result.set(call(gate.original, target, arguments, count, names, returns=INDEX))

    with when(end_event != 0):
        with when(end_event != _NONE.address):
            _end_event(end_event, result)
        c_call("Py_DecRef", end_event)
    return result


def _end_event(function: Value, result: Variable) -> None:
    """If the call has raised, its exception is set aside meanwhile. If the function raises, the result is dropped."""
    pending, argument = stack_array(INDEX, 3), stack_array(INDEX, 1)
    argument[0] = select(result == 0, _NONE.address, result)
    c_call("PyErr_Fetch", pending, pending + 1, pending + 2)
    c_call("Py_DecRef", answer := c_call("PyObject_Vectorcall", function, argument, 1, 0, returns=INDEX))
    with when(pending[0] != 0):
        c_call("PyErr_Restore", pending[0], pending[1], pending[2])
    with when(answer == 0):
        c_call("Py_DecRef", result)
        result.set(0)
