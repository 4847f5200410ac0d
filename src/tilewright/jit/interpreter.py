"""Generated code and the Python interpreter: the GIL, exceptions and Ctrl-C.

Native work never throws. It sets the Python exception, marks its `Outcome`, and unwinds by returning.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tilewright.jit.compiler import immortal
from tilewright.jit.flow import when
from tilewright.jit.records import Record
from tilewright.jit.routines import routine
from tilewright.jit.system import c_call, float_flags_dropped, nanoseconds
from tilewright.jit.values import INDEX, INT, Value, Variable, stack_array

RUNNING, RAISED, OUT_OF_MEMORY, GAVE_UP = range(4)
_POLL_NANOSECONDS = 100_000_000  # taking the GIL from a busy thread costs 5 ms


class Outcome(Record):
    """How one call from Python is going. Every thread that works for the call stops once it has failed."""

    status: Value

    def running(self) -> Value:
        return self.place("status").atomic_load() == RUNNING

    def fail(self, status: int) -> None:
        self.place("status").replace(RUNNING, status)


class _Signals(Record):
    main_thread: Value
    next_poll: Value


_signals = _Signals.layout()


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
    with when(condition), when(c_call(holder, returns=INDEX) == c_call("PyGILState_GetThisThreadState", returns=INDEX)):
        saved.set(c_call("PyEval_SaveThread", returns=INDEX))
    yield
    with when(saved != 0):
        c_call("PyEval_RestoreThread", saved)


@routine
def poll_signals(outcome: Outcome) -> None:
    """On the main thread, ten times a second, run Python's signal handlers; fail if one raises."""
    signals = _Signals.over(_signals)
    with when((c_call("pthread_self", returns=INDEX) == signals.main_thread) & outcome.running()):
        now = nanoseconds(coarse=True)
        with when(now > signals.next_poll), float_flags_dropped(), holding_gil():
            signals.next_poll = now + _POLL_NANOSECONDS
            with when(c_call("PyErr_CheckSignals", returns=INT) != 0):
                outcome.place("status").atomic("xchg", RAISED)


def call_python(outcome: Outcome, function: Callable[..., None], *records: Record) -> None:
    """With the GIL held, call `function` on the records' addresses. Unlike a ctypes callback, it may raise."""
    arguments, answer = stack_array(INDEX, len(records)), Variable(0)
    with when(c_call("PyErr_Occurred", returns=INDEX) == 0):
        for index, record in enumerate(records):
            arguments[index] = c_call("PyLong_FromVoidPtr", record, returns=INDEX)
        with when(c_call("PyErr_Occurred", returns=INDEX) == 0):
            answer.set(c_call("PyObject_Vectorcall", id(immortal(function)), arguments, len(records), 0, returns=INDEX))
        for reference in (answer, *(arguments[index] for index in range(len(records)))):
            c_call("Py_DecRef", reference)
    with when(answer == 0):
        outcome.fail(RAISED)
