"""Step in front of a callable, while it stays the same object.

CPython calls such an object through a function pointer inside it (PEP 590), and we put a native gate there.
So names that were bound earlier, pickles and tables keyed by the object all keep working, and a call
that the gate lets pass runs no Python at all.
"""

import ctypes
import functools
import os
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright import settings
from tilewright.dropin.device import require_cpu
from tilewright.jit import (
    INDEX,
    Pointer,
    Record,
    Routine,
    Value,
    Variable,
    call,
    loop,
    quickly_compiled,
    repeat,
    return_,
    routine,
    select,
    stack_array,
    when,
)
from tilewright.jit.arrays import type_of
from tilewright.jit.interpreter import scoped_settings, wants_originals
from tilewright.jit.stopwatch import is_watched
from tilewright.jit.symbols import immortal, python_object, shared_memory
from tilewright.jit.system import c_call
from tilewright.jit.values import INT
from tilewright.measure import events, workloads

_HAS_VECTORCALL = 1 << 11  # in a type's flags
_VECTORCALL_OFFSET = object.__basicsize__ + 5 * 8  # after a type's size, name, basic size, item size and destructor
_COUNT_BITS = 2**63 - 1  # the top bit of the count of arguments is a flag
_DEFINITION_OFFSET = object.__basicsize__ + 3 * 8  # in a method's descriptor, after its class and its two names
_FAST_CALL_WITH_KEYWORDS = 0x82  # METH_FASTCALL | METH_KEYWORDS
_MOST_METHOD_ARGUMENTS = 4
_NONE_YET = -1
_NDARRAY = python_object("ndarray", np.ndarray)
_NONE, _NOT_IMPLEMENTED = python_object("None", None), python_object("NotImplemented", NotImplemented)


class _Gate(Record):
    target: Value
    next: Value  # in the list of all gates
    original: Pointer
    is_method: Value  # whether `original` takes the first argument apart from the others
    approved: Value  # the address of a `tw.config` block's settings, or 0 for those outside every block
    wants: Pointer  # null, or the native test of whether `answer` sees a call
    check: Value  # These three are methods of the `Interception`.
    answer: Value
    begin_event: Value


_first_gate = ctypes.c_int64()
_FIRST_GATE = shared_memory("first_gate", _first_gate)
_method = ctypes.c_int64()  # the target of the `MethodInterception`
_METHOD = shared_memory("intercepted_method", _method)


class Interception:
    """Between `start` and `stop`, each call of `target` meets `check` and `answer` on its way.

    Each of these gets the call's arguments, and may raise, give the result, or return NotImplemented to stand aside.
    """

    def __init__(self, name: str, target: Any, sign: events.Sign = workloads.product) -> None:
        self.name, self.target, self._sign = name, target, sign
        methods = (id(immortal(method)) for method in (self.check, self.answer, self._begin_event))
        self._gate = immortal(_Gate.layout(id(target), 0, None, False, _NONE_YET, None, *methods))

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
        self._slot().value = self._entry()

    def stop(self) -> None:
        self._slot().value = self._gate.original or self._slot().value

    def _begin_event(self, /, *arguments: Any, **keywords: Any) -> Callable[[Any], None] | None:
        """While a profile is open, start to time a call, and return what to call with its result.

        The call itself is not made from Python, so that NumPy's warnings still name the user's line.
        """
        if events.in_call():
            return None
        return functools.partial(events.end_call, events.begin_call(), self.name, self._sign, arguments, keywords)

    def _entry(self) -> int:
        return _enter.address()

    def _slot(self) -> ctypes.c_void_p:
        offset = ctypes.c_ssize_t.from_address(id(type(self.target)) + _VECTORCALL_OFFSET).value
        return ctypes.c_void_p.from_address(id(self.target) + offset)


class FunctionInterception(Interception):
    """Answers some calls of one of NumPy's functions, after `__array_function__` has had its turn."""

    def __init__(self, name: str, target: Any, wants: Routine[..., Value], sign: events.Sign) -> None:
        super().__init__(name, target, sign)
        self._wants, self._is_on_trial = wants, True

    def make_trial_call(self) -> None:
        """Make a small call as a user would."""
        raise NotImplementedError

    def possible(self) -> bool:
        if not super().possible():
            return False
        self.start()
        try:
            self.make_trial_call()
        finally:
            self.stop()
        self._is_on_trial = False
        return self.has_approved()

    def check(self, /, *arguments: Any, **keywords: Any) -> Any:
        if not self._is_on_trial:  # A program that never calls this function need not compile the test.
            require_cpu()
            self.answer_when(self._wants.address())
        return super().check()


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("function", ctypes.c_void_p), ("flags", ctypes.c_int))


class MethodInterception(FunctionInterception):
    """The same for a method that is written in C. There can be only one of these.

    Bound methods and the interpreter's specialised instructions pass the descriptor by, and call the function in its
    `PyMethodDef`. So that is the pointer that we replace.
    """

    def possible(self) -> bool:
        if type(self.target) is not types.MethodDescriptorType:
            return False
        definition = self._definition()
        _method.value, self._gate.is_method = id(self.target), True
        is_known = definition.flags == _FAST_CALL_WITH_KEYWORDS and definition.name == self.target.__name__.encode()
        return is_known and _is_writable(self._slot()) and super().possible()

    def _entry(self) -> int:
        return _enter_method.address()

    def _definition(self) -> _MethodDefinition:
        return _MethodDefinition.from_address(ctypes.c_size_t.from_address(id(self.target) + _DEFINITION_OFFSET).value)

    def _slot(self) -> ctypes.c_void_p:
        return ctypes.c_void_p.from_buffer(self._definition(), _MethodDefinition.function.offset)


def _is_writable(word: ctypes.c_void_p) -> bool:
    """Let the kernel write the word over itself. In read-only memory that fails, where a store of ours would crash."""
    reader, writer = os.pipe()
    try:
        return os.write(writer, word) == os.readv(reader, [word])
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)


def is_array(address: Value) -> Value:
    """Whether an object is an `ndarray`, of any subclass."""
    found = Variable(type_of(address) == _NDARRAY.address)
    with when(~found):
        found.set(c_call("PyType_IsSubtype", type_of(address), _NDARRAY.pointer, returns=INT) != 0)
    return found


def _gate_of(target: Value) -> _Gate:
    place = Variable(_FIRST_GATE.pointer.to(INDEX)[0])
    with repeat(lambda: _Gate(Pointer.at(place)).target != target):
        place.set(_Gate(Pointer.at(place)).next)
    return _Gate(Pointer.at(place))


@quickly_compiled
def _enter_method(instance: Value, arguments: Pointer, count: Value, names: Pointer) -> Value:
    """What CPython calls in place of the method's own function. It puts the instance before the other arguments."""
    target, total = _METHOD.pointer.to(INDEX)[0], Variable(count)
    with when(names.address != 0):
        total.add(c_call("PyTuple_Size", names, returns=INDEX))
    with when(total >= _MOST_METHOD_ARGUMENTS):
        return_(call(_gate_of(target).original, instance, arguments, count, names, returns=INDEX))
    joined = stack_array(INDEX, _MOST_METHOD_ARGUMENTS)
    joined[0] = instance
    with loop(total) as place:
        joined[place + 1] = arguments.to(INDEX)[place]
    return _enter(Pointer.at(target), joined, count + 1, names)


@routine
def _enter(target: Pointer, arguments: Pointer, count: Value, names: Pointer) -> Value:
    """What CPython calls in place of any target's own function."""

    def offer(method: Value) -> Value:
        return c_call("PyObject_Vectorcall", method, arguments, count, names, returns=INDEX)

    gate, end_event = _gate_of(target.address), Variable(0)
    with when(is_watched()):
        end_event.set(offer(gate.begin_event))
        with when(end_event == 0):
            return_(0)

    result, undecided = Variable(_NOT_IMPLEMENTED.address), _NOT_IMPLEMENTED.address

    def consult(method: Value) -> None:
        result.set(offer(method))
        with when(result == undecided):
            c_call("Py_DecRef", result)

    with when(scoped_settings() != gate.approved), when(~wants_originals()):
        consult(gate.check)
    with when((result == undecided) & (gate.wants.address != 0) & ~wants_originals()):
        with when(call(gate.wants, arguments, count & _COUNT_BITS, returns=INDEX) != 0):
            consult(gate.answer)
    with when(result == undecided):
        first, skipped = Variable(target.address), gate.is_method
        with when(skipped != 0):
            first.set(arguments.to(INDEX)[0])
        result.set(call(gate.original, first, arguments.to(INDEX) + skipped, count - skipped, names, returns=INDEX))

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
