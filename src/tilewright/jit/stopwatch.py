"""Generated code's share in a profile: it times its own kernels, in words that `measure.events` keeps for a thread."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.jit.compiler import immortal
from tilewright.jit.flow import when
from tilewright.jit.routines import routine
from tilewright.jit.system import c_call, nanoseconds
from tilewright.jit.values import INDEX, Number, Pointer, Value, Variable, constant
from tilewright.measure import events
from tilewright.measure.events import CALLING, IDLE, KERNEL, STATE, TASKS, THREADS, TIMED


def _is_watched() -> Value:
    return Pointer.at(ctypes.addressof(immortal(events.is_watched))).atomic_load() != 0


def _words() -> Value:
    """Their address, or 0 in a thread that has made no profiled call."""
    return c_call("pthread_getspecific", events.words_key.value, returns=INDEX)


def call_is_awaited() -> Value:
    """Whether a profile is open, and this thread is not yet inside a call."""
    awaited = Variable(0)
    with when(_is_watched()):
        awaited.set(1)
        with when((words := _words()) != 0):
            awaited.set((Pointer.at(words).to(INDEX)[STATE] == IDLE).convert(INDEX))
    return awaited != 0


@routine
def _note(began: Value, tasks: Value, threads: Value) -> None:
    with when((address := _words()) != 0):
        words = Pointer.at(address).to(INDEX)
        with when(words[STATE] == CALLING):
            words[STATE], words[KERNEL], words[TASKS] = TIMED, 0, 0
        words[KERNEL] += nanoseconds() - began
        with when(tasks > words[TASKS]):
            words[TASKS], words[THREADS] = tasks, threads


@contextmanager
def kernel_phase(tasks: Number, threads: Number) -> Iterator[None]:
    began = Variable(0)
    with when(_is_watched()):
        began.set(nanoseconds())
    yield
    with when(began != 0):
        _note(began, constant(tasks), constant(threads))
