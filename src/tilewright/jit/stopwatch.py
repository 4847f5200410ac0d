"""Generated code's share in a profile: it times its own kernels, and notes the tasks and threads of their launches."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.jit.flow import when
from tilewright.jit.routines import quickly_compiled
from tilewright.jit.symbols import shared_memory
from tilewright.jit.system import c_call, nanoseconds
from tilewright.jit.values import INDEX, INT, Number, Pointer, Value, Variable, constant, minimum
from tilewright.measure import events
from tilewright.measure.events import IS_IN_CALL, KERNEL, TASKS, THREADS

_IS_WATCHED, _WORDS_KEY = shared_memory("is_watched", events.is_watched), shared_memory("words_key", events.words_key)
_NATIVE_NANOSECONDS = shared_memory("native_nanoseconds", events.native_nanoseconds)


def is_watched() -> Value:
    """Whether any profile is open."""
    return _IS_WATCHED.pointer.atomic_load() != 0


@contextmanager
def kernel_phase(tasks: Number, threads: Number) -> Iterator[None]:
    began = Variable(0)
    with when(is_watched()):
        began.set(nanoseconds())
    yield
    with when(began != 0):
        _note_launch(began, constant(tasks), constant(threads))


def _words() -> Pointer:
    """Null for a thread that has made no profiled call."""
    return Pointer.at(c_call("pthread_getspecific", _WORDS_KEY.pointer.to(INT)[0], returns=INDEX)).to(INDEX)


def count_unless_in_event(began: Value) -> None:
    """Add the time since `began` to tilewright's share of the profile, which already has that of the events."""
    is_counted, words = Variable(0), _words()
    with when(words.address != 0):
        is_counted.set(words[IS_IN_CALL])
    with when(is_counted == 0):
        _NATIVE_NANOSECONDS.pointer.atomic("add", nanoseconds() - began)


@quickly_compiled
def _note_launch(began: Value, tasks: Value, threads: Value) -> None:
    """A call shows the launch that had the most threads at work, and among those the most tasks."""
    words = _words()
    with when(words.address != 0):
        words[KERNEL] += nanoseconds() - began
        threads = minimum(threads, tasks)
        with when((threads > words[THREADS]) | ((threads == words[THREADS]) & (tasks > words[TASKS]))):
            words[TASKS], words[THREADS] = tasks, threads
