"""Steps that Ctrl-C or a fork must not cut in two.

A signal's handler may raise between any two lines of the main thread. llvmlite then frees a string twice, or keeps
its lock for ever.
"""

import ctypes
import inspect
import itertools
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

_SIGACTION_BYTES = 256  # room for any platform's struct sigaction
_NAP_MICROSECONDS = 20

_is_deferring = False  # whether the main thread is in a `deferred` block


@contextmanager
def deferred() -> Iterator[None]:
    """Python's handlers for the signals that arrive during the block run after it."""
    global _is_deferring
    if _is_deferring or threading.get_ident() != threading.main_thread().ident:
        yield
        return
    numbers = range(1, signal.NSIG)
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    arrived: set[int] = set()  # Their frames would keep the block's objects alive.
    try:
        with ExitStack() as restoring:
            for number, handler in handlers.items():
                restoring.callback(_set_handler, number, handler)
                _set_handler(number, lambda number, frame: arrived.add(number))
            _is_deferring = True
            try:
                yield
            finally:
                _is_deferring = False
    finally:
        for number in arrived:
            handlers[number](number, inspect.currentframe())


def _set_handler(number: int, handler: "signal._HANDLER") -> None:
    """Only Python's: a native library may have put a handler of its own in front."""
    native = ctypes.create_string_buffer(_SIGACTION_BYTES)
    ctypes.pythonapi.sigaction(number, None, native)
    try:
        signal.signal(number, handler)
    finally:
        ctypes.pythonapi.sigaction(number, native, None)


def before_forks_await(tests: Iterator[object]) -> None:
    """A fork waits until one of the endless `tests` is true. The hooks that were registered last run first.

    Python forks even if a hook raises. So neither the wait nor the tests may run Python code, which Ctrl-C can stop.
    """
    nap = ctypes.CFUNCTYPE(None, ctypes.c_uint)(("usleep", ctypes.pythonapi))
    naps = map(nap, itertools.repeat(_NAP_MICROSECONDS))
    os.register_at_fork(before=partial(next, itertools.compress(naps, tests)))


def hold_across_forks(lock: "threading.RLock") -> None:
    """A child that was forked while another thread held the lock would wait for that thread for ever."""
    before_forks_await(iter(partial(lock.acquire, blocking=False), None))
    os.register_at_fork(after_in_parent=lock.release, after_in_child=lock.release)
