"""Run Python code for a native caller that can take neither an exception nor an endless wait, such as one of BLAS.

The code runs on a thread of its own, where no signal handler does. So Ctrl-C stays pending until the caller returns to
Python, as it would have without us.
"""

import ctypes
import os

from tilewright.jit import compiler
from tilewright.jit.flow import return_, when
from tilewright.jit.interpreter import call_python, gil_released, holding_gil
from tilewright.jit.records import Record
from tilewright.jit.routines import quickly_compiled
from tilewright.jit.symbols import python_object, shared_memory
from tilewright.jit.system import c_call
from tilewright.jit.values import BIT, INDEX, INT, Pointer, Value, constant, select, stack_array

_PATIENCE_SECONDS = 1  # Python hands the GIL on every 5 ms, so a thread that keeps it this long may be waiting for us.
_WAITING, _STARTED, _ABANDONED = range(3)
_CLOCK_REALTIME = 0

_abandoned = ctypes.c_int64()  # errands that still wait for the GIL, though their callers have gone
_ABANDONED_COUNT = shared_memory("abandoned_errands", _abandoned)
_HOLDS_COMPILER = python_object("holds_compiler", compiler.lock._is_owned)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=lambda: setattr(_abandoned, "value", 0))


class Errand(Record):
    function: Pointer  # a `symbols.callback` of three numbers
    first: Value
    second: Value
    third: Value
    if_late: Pointer  # null to wait for the GIL however long it takes, or else a callback to run once it comes
    state: Value
    answer: Value


@quickly_compiled
def _run(errand: Errand) -> None:
    with holding_gil():
        is_wanted = errand.place("state").replace(_WAITING, _STARTED)
        with when(is_wanted):
            errand.answer = call_python(errand.function, errand.first, errand.second, errand.third)
        with when(~is_wanted):
            call_python(errand.if_late)
            c_call("free", errand)
            _ABANDONED_COUNT.pointer.atomic("add", -1)
        c_call("PyErr_Clear")


@quickly_compiled
def run_errand(wanted: Errand) -> Value:
    """The function's answer, or -1 if it raised or could not be run."""
    is_patient, thread, deadline = wanted.if_late.address == 0, stack_array(INDEX, 1), stack_array(INDEX, 2)
    is_hopeless = ~is_patient & (_ABANDONED_COUNT.pointer.atomic_load() > 0)
    with when(is_hopeless | (c_call("Py_IsInitialized", returns=INT) == 0)):
        return_(-1)
    # A signal's handler may call BLAS in the middle of a compile, and the errand would wait for that to end.
    with when(is_patient), when(call_python(_HOLDS_COMPILER.pointer) != 0):
        return_(-1)
    errand = Errand(Pointer.at(c_call("malloc", 8 * Errand.words, returns=INDEX)))
    with when(errand.pointer.address == 0):
        return_(-1)
    errand.copy_of(wanted).update(state=_WAITING, answer=-1)
    with when(c_call("pthread_create", thread, 0, _run.pointer(), errand, returns=INT) == 0):
        with gil_released(constant(1, BIT)):
            c_call("clock_gettime", _CLOCK_REALTIME, deadline)
            deadline[0] += _PATIENCE_SECONDS
            is_late = c_call("pthread_timedjoin_np", thread[0], 0, deadline, returns=INT) != 0
            is_abandoned = (
                is_late
                & errand.place("state").replace(_WAITING, select(is_patient, _WAITING, _ABANDONED))
                & ~is_patient
            )
            with when(is_late & ~is_abandoned):
                c_call("pthread_join", thread[0], 0)
        with when(is_abandoned):
            _ABANDONED_COUNT.pointer.atomic("add", 1)
            c_call("pthread_detach", thread[0])
            return_(-1)
    answer = errand.answer
    c_call("free", errand)
    return answer
