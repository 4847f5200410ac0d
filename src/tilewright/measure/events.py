"""The marks that tilewright leaves for a profile: `call` round a whole operation, and `phase` round a part of one.

    if profiles and not in_call():
        return call("matmul", product, matmul, (a, b, out), keywords)

So with no profile open, a call pays for one test of an empty list. Only a thread's outermost call is an event, and
the phases of any inside it are its own. Generated code times its kernels itself, in `jit/stopwatch`.
"""

import ctypes
import functools
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import perf_counter_ns
from types import CodeType
from typing import Any, Literal, Protocol, TypeVar, cast

import numpy as np

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
Part = Literal["compile", "copy_in", "kernel", "copy_out", "communication"]
Signature = tuple[Any, ...]  # cheap to make and to hash; see `workloads`
Key = tuple[int, int, str, Signature, int, int]  # the caller's code and place, name, signature, tasks, threads

STATE, KERNEL, TASKS, THREADS = range(4)  # the words that a thread shares with generated code
IDLE, CALLING, TIMED = range(3)  # the states; only in the last do the other words belong to the present call
_WORDS = struct.Struct("4q")
_BATCH = 256
_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(np.__file__) + os.sep)


class Marks:
    """What Python's phases have noted in one call."""

    def __init__(self) -> None:
        self.nanoseconds: dict[Part, int] = {}
        self.bytes: dict[Part, int] = {}
        self.timed = 0  # nanoseconds in all phases
        self.grid = (0, 0)  # the largest launch on a device: how many groups, and the threads of each


class Listener(Protocol):
    def add(self, key: Key, code: CodeType, total: int, kernel: int, covered: int, marks: Marks | None) -> None:
        """Times are in nanoseconds. `covered` is the time since the last event in which any thread was calling."""


profiles: list[Listener] = []
is_watched = ctypes.c_int64()  # whether there are any, for generated code
words_key = ctypes.c_uint()  # under which the C library keeps each thread's words, and frees them when it ends

lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

_libc = ctypes.CDLL(None)
_libc.calloc.restype = _libc.pthread_getspecific.restype = ctypes.c_void_p
_libc.pthread_key_create(ctypes.byref(words_key), _libc.free)


class _Thread(threading.local):
    marks: Marks | None = None

    def __init__(self) -> None:
        address = _libc.pthread_getspecific(words_key) or _libc.calloc(1, _WORDS.size)
        _libc.pthread_setspecific(words_key, ctypes.c_void_p(address))
        self.words = memoryview((ctypes.c_char * _WORDS.size).from_address(address)).cast("B").cast("q")


thread = _Thread()
_log: list[tuple[Any, ...]] = []
_running = 0  # calls, in all threads
_uncounted_since = 0  # so that time in which several threads were calling counts once


def listen(profile: Listener, on: bool) -> None:
    with lock:
        deliver()
        profiles.append(profile) if on else profiles.remove(profile)
        is_watched.value = bool(profiles)


def deliver() -> None:
    """Tell the profiles of the logged calls. Each kernel empties the caches, so this is far cheaper in batches."""
    with lock:
        batch = _log[:]
        del _log[: len(batch)]
        for code, place, name, signature, total, covered, words, marks in batch:
            state, kernel, tasks, threads = _WORDS.unpack(words)
            if state != TIMED:
                if not marks:  # No phase ran: the call was refused, or left to NumPy.
                    continue
                kernel = tasks = threads = 0
            key = id(code), place, name, signature, tasks, threads  # To hash code takes as long as the code is.
            for profile in profiles:
                profile.add(key, code, total, kernel, covered, marks)


def in_call() -> int:
    return thread.words[STATE]


def call(
    name: str,
    sign: Callable[[tuple[Any, ...], dict[str, Any], Any], Signature],
    function: Callable[..., Result],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Result:
    """Run the function as one event, of the nearest caller outside tilewright and NumPy."""
    global _running, _uncounted_since
    words, result, began = thread.words, None, perf_counter_ns()
    try:
        if not _running:
            _uncounted_since = began
        _running += 1
        words[STATE] = CALLING
        result = function(*arguments, **keywords)
        return result
    finally:
        _running -= 1
        if marks := thread.marks:
            thread.marks = None
        try:
            timed = words.tobytes()
        finally:  # Ctrl-C must not leave the thread in a call.
            words[STATE] = IDLE
        ended = perf_counter_ns()
        covered, _uncounted_since = ended - _uncounted_since, ended
        try:
            site = sys._getframe(2)
        except ValueError:  # It was called from C, as at exit.
            site = sys._getframe(1)
        while (code := site.f_code).co_filename.startswith(_LIBRARIES) and (caller := site.f_back):
            site = caller
        _log.append((code, site.f_lasti, name, sign(arguments, keywords, result), ended - began, covered, timed, marks))
        if len(_log) >= _BATCH:
            deliver()


def _marks() -> Marks | None:
    """Those of this thread's call, if it is in one."""
    if not profiles or not in_call():
        return None
    thread.marks = thread.marks or Marks()
    return thread.marks


class phase:
    """Marks a block, or a function, as a part of the present call. The time of any phase inside it is taken off."""

    __slots__ = ("_began", "_marks", "_part")

    def __init__(self, part: Part) -> None:
        self._part = part

    def __enter__(self) -> None:
        self._marks = marks = _marks()
        if marks:
            self._began = perf_counter_ns() - marks.timed

    def __exit__(self, *exception: object) -> None:
        if marks := self._marks:
            part, own = self._part, perf_counter_ns() - marks.timed - self._began
            marks.timed += own
            marks.nanoseconds[part] = marks.nanoseconds.get(part, 0) + own

    def __call__(self, function: Function) -> Function:
        @functools.wraps(function)
        def marked(*arguments: Any, **keywords: Any) -> Any:
            if not profiles:
                return function(*arguments, **keywords)
            with phase(self._part):
                return function(*arguments, **keywords)

        return cast(Function, marked)


def note_bytes(part: Part, count: int) -> None:
    if profiles and (marks := _marks()):
        marks.bytes[part] = marks.bytes.get(part, 0) + count


def launched(groups: int, threads: int) -> None:
    """Note the geometry of a launch on a device."""
    if profiles and (marks := _marks()):
        marks.grid = max(marks.grid, (groups, threads))


def queued(wait: Callable[[], object]) -> AbstractContextManager[None]:
    """The kernel phase of a block that only queues work. `wait` returns when the device has caught up."""
    return _between(wait) if profiles and _marks() else _UNTIMED


@contextmanager
def _between(wait: Callable[[], object]) -> Iterator[None]:
    wait()  # for what the program queued earlier, which is not our kernel's time
    with phase("kernel"):
        yield
        wait()


_UNTIMED = nullcontext()
