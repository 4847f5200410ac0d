"""The marks that tilewright leaves for a profile: `call` round a whole operation, and `phase` round a part of one.

    if profiles and not in_call():
        return call("matmul", product, matmul, (a, b, out), keywords)

So with no profile open, a call pays for one test of an empty list. Only a thread's outermost call is an event, and
the phases of any inside it are its own. Generated code times its kernels itself, in `jit/stopwatch`.
"""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import perf_counter_ns
from types import FrameType
from typing import Any, Literal, Protocol, TypeVar, cast

import numpy as np

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
Part = Literal["compile", "copy_in", "kernel", "copy_out", "communication"]
Signature = tuple[Any, ...]  # cheap to make and to hash; see `workloads`

BUSY, KERNEL, TASKS, THREADS = range(4)  # the words that a thread shares with generated code
_CLEAR = memoryview(bytes(4 * 8)).cast("q")
_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(np.__file__) + os.sep)


class Marks:
    """What Python's phases have noted in one call."""

    def __init__(self) -> None:
        self.nanoseconds: dict[Part, int] = {}
        self.bytes: dict[Part, int] = {}
        self.timed = 0  # nanoseconds in all phases
        self.grid = (0, 0)  # the largest launch on a device: how many groups, and the threads of each


class Listener(Protocol):
    def add(
        self, key: tuple[Any, ...], site: FrameType, total: int, kernel: int, covered: int, marks: Marks | None
    ) -> None:
        """The key is the site's identity in two numbers, the name, the signature, and the CPU's tasks and threads."""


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
        address = _libc.pthread_getspecific(words_key) or _libc.calloc(len(_CLEAR), 8)
        _libc.pthread_setspecific(words_key, ctypes.c_void_p(address))
        self.words = memoryview((ctypes.c_char * _CLEAR.nbytes).from_address(address)).cast("B").cast("q")


thread = _Thread()
_running = 0  # calls, in all threads
_uncounted_since = 0  # so that time in which several threads were calling counts once


def listen(profile: Listener, on: bool) -> None:
    with lock:
        profiles.append(profile) if on else profiles.remove(profile)
        is_watched.value = bool(profiles)


def in_call() -> int:
    return thread.words[BUSY]


def call(
    name: str,
    sign: Callable[[tuple[Any, ...], dict[str, Any], Any], Signature],
    function: Callable[..., Result],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Result:
    """Run the function as one event. It is none if no phase ran, as when it was refused or left to NumPy."""
    global _running, _uncounted_since
    words, result, began = thread.words, None, perf_counter_ns()
    try:
        if not _running:
            _uncounted_since = began
        _running += 1
        words[:] = _CLEAR
        words[BUSY] = 1
        result = function(*arguments, **keywords)
        return result
    finally:
        _running -= 1
        words[BUSY] = 0
        if marks := thread.marks:
            thread.marks = None
        ended, (_, kernel, tasks, threads) = perf_counter_ns(), words
        if tasks or marks:
            site = sys._getframe(1)
            while (code := site.f_code).co_filename.startswith(_LIBRARIES) and (caller := site.f_back):
                site = caller
            # To hash code, or to find a frame's line, takes as long as the code is.
            key = id(code), site.f_lasti, name, sign(arguments, keywords, result), tasks, threads
            with lock:
                covered, _uncounted_since = ended - _uncounted_since, ended
                for profile in profiles:
                    profile.add(key, site, ended - began, kernel, covered, marks)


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
