"""Generated code and the Python interpreter: the GIL, exceptions and Ctrl-C.

When Python raises inside native work, the exception stays set, and the work's `Outcome` is CANCELLED.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tilewright import settings
from tilewright.jit.flow import loop, when
from tilewright.jit.outcome import CANCELLED, Outcome
from tilewright.jit.records import Record
from tilewright.jit.routines import quickly_compiled, routine
from tilewright.jit.symbols import python_object, shared_memory
from tilewright.jit.system import c_call, float_flags_dropped, nanoseconds
from tilewright.jit.values import INDEX, INT, Pointer, Value, Variable, constant, stack_array
from tilewright.measure import originals

_POLL_NANOSECONDS = 100_000_000  # taking the GIL from a busy thread costs 5 ms


class _Signals(Record):
    main_thread: Value
    next_poll: Value


_signals = _Signals.layout()
_SIGNALS = shared_memory("signals", _signals)
_LIVE_BLOCKS, _SCOPED = shared_memory("live_blocks", settings.live_blocks), python_object("scoped", settings.scoped)
_ORIGINALS_KEY = shared_memory("originals_key", originals.key)


def _note_main_thread() -> None:
    _signals.main_thread = threading.main_thread().ident


_note_main_thread()
os.register_at_fork(after_in_child=_note_main_thread)


@contextmanager
def holding_gil() -> Iterator[None]:
    state = c_call("PyGILState_Ensure", returns=INT)
    yield
    c_call("PyGILState_Release", state)


@contextmanager
def gil_released(condition: Value) -> Iterator[None]:
    """Let other Python threads run during the block if `condition` holds and this thread has the GIL."""
    # PyGILState_Check would do, but it answers yes to everyone once a subinterpreter has existed.
    holder = "PyThreadState_GetUnchecked" if sys.version_info >= (3, 13) else "_PyThreadState_UncheckedGet"
    saved = Variable(0)
    with when(condition), when((state := c_call(holder, returns=INDEX)) != 0):
        with when(state == c_call("PyGILState_GetThisThreadState", returns=INDEX)):
            saved.set(c_call("PyEval_SaveThread", returns=INDEX))
    yield
    with when(saved != 0):
        c_call("PyEval_RestoreThread", saved)


def is_main_thread() -> Value:
    return c_call("pthread_self", returns=INDEX) == _Signals.over(_SIGNALS).main_thread


@routine
def poll_signals(outcome: Outcome) -> None:
    """A cancel hook. On the main thread, ten times a second, run Python's signal handlers; fail if one raises."""
    signals = _Signals.over(_SIGNALS)
    with when(is_main_thread() & outcome.running()):
        now = nanoseconds(coarse=True)
        with when(now > signals.next_poll), float_flags_dropped(), holding_gil():
            signals.next_poll = now + _POLL_NANOSECONDS
            with when(c_call("PyErr_CheckSignals", returns=INT) != 0):
                outcome.place("status").atomic("xchg", CANCELLED)


def scoped_settings() -> Value:
    """The address of the settings of the `tw.config` block that this thread is in, or 0."""
    found = stack_array(INDEX, 1)
    found[0] = 0
    with when(_LIVE_BLOCKS.pointer.atomic_load() != 0), holding_gil():
        c_call("PyContextVar_Get", _SCOPED.pointer, 0, found)
        c_call("Py_DecRef", found[0])
    return found[0]


def wants_originals() -> Value:
    """Whether this thread is in an `originals` block."""
    return c_call("pthread_getspecific", _ORIGINALS_KEY.pointer.to(INT)[0], returns=INDEX) != 0


def call_python(function: Pointer, *numbers: Value) -> Value:
    """The integer that a `symbols.callback` returns for these, or -1 if it raised. This waits for the GIL."""
    arguments = stack_array(INDEX, 3)
    for place, number in enumerate(numbers):
        arguments[place] = number
    return _call_python(function, arguments, constant(len(numbers)))


@quickly_compiled
def _call_python(function: Pointer, numbers: Pointer, count: Value) -> Value:
    """Unlike a ctypes callback, this leaves an exception set. The numbers are overwritten."""
    arguments, result = numbers.to(INDEX), Variable(-1)
    with float_flags_dropped(), holding_gil(), when(c_call("PyErr_Occurred", returns=INDEX) == 0):
        with loop(count) as place:
            arguments[place] = c_call("PyLong_FromLongLong", arguments[place], returns=INDEX)
        with when(c_call("PyErr_Occurred", returns=INDEX) == 0):
            with when((answer := c_call("PyObject_Vectorcall", function, arguments, count, 0, returns=INDEX)) != 0):
                result.set(c_call("PyLong_AsLongLong", answer, returns=INDEX))
                c_call("Py_DecRef", answer)
        with loop(count) as place:
            c_call("Py_DecRef", arguments[place])
    return result
