"""Generated code's share in a profile: it times its own kernels, and notes the tasks and threads of their launches."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.jit.flow import when
from tilewright.jit.routines import quickly_compiled
from tilewright.jit.symbols import shared_memory
from tilewright.jit.system import c_call, nanoseconds
from tilewright.jit.values import INDEX, INT, Number, Pointer, Value, Variable, constant, minimum
from tilewright.measure import events
from tilewright.measure.events import KERNEL, TASKS, THREADS

_IS_WATCHED, _WORDS_KEY = shared_memory("is_watched", events.is_watched), shared_memory("words_key", events.words_key)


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


@quickly_compiled
def _note_launch(began: Value, tasks: Value, threads: Value) -> None:
    """A call shows the launch that had the most threads at work, and among those the most tasks."""
    words = Pointer.at(c_call("pthread_getspecific", _WORDS_KEY.pointer.to(INT)[0], returns=INDEX)).to(INDEX)
    with when(words.address != 0):  # A thread that has made no profiled call has none.
        words[KERNEL] += nanoseconds() - began
        threads = minimum(threads, tasks)
        with when((threads > words[THREADS]) | ((threads == words[THREADS]) & (tasks > words[TASKS]))):
            words[TASKS], words[THREADS] = tasks, threads
