"""The marks that tilewright leaves for a profile: `call` round a whole operation, and `phase` round a part of one.

    if profiles and not in_call():
        return call("matmul", workloads.product, matmul, (a, b, out), keywords)

So with no profile open, a call pays for one test of an empty list. Only a thread's outermost call is an event, and
the phases of any inside it are its own.
"""

import ctypes
import functools
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import get_ident
from time import perf_counter_ns
from types import CodeType
from typing import Any, Literal, Protocol, TypeVar, cast

import numpy as np

from tilewright.machine import interrupts

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")
Part = Literal["compile", "copy_in", "kernel", "copy_out", "communication"]
Signature = tuple[Any, ...]  # cheap to make and to hash; see `workloads`
Sign = Callable[[tuple[Any, ...], dict[str, Any], Any], Signature]  # from the arguments, the keywords and the result

Key = tuple[int, int, str, Signature, int, int]  # the caller's code and place, name, signature, tasks, threads

# Each thread's words. Generated code notes the first three, of which the first is in nanoseconds, and reads the last.
KERNEL, TASKS, THREADS, IS_IN_CALL = _WORDS = range(4)
_FRESH_WORDS = memoryview(struct.pack("4q", 0, 0, 0, 1)).cast("q")
_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(np.__file__) + os.sep)


class Listener(Protocol):
    def add(self, key: Key, code: CodeType, total: int, kernel: int, covered: int, marks: "Marks | None") -> None:
        """Hear of one call, under `lock`. `covered` is the time since the last in which any thread was in a call."""


profiles: list[Listener] = []
on_listening: list[Callable[[], None]] = []  # called when one opens
# Each lists routines that compiled code has called: the name, whether we served it, the calls and their nanoseconds.
native_tallies: list[Callable[[], list[tuple[str, bool, int, int]]]] = []
is_watched = ctypes.c_int64()  # whether there are any, for generated code
native_nanoseconds = ctypes.c_int64()  # that the main thread has spent in our BLAS, outside any event
words_key = ctypes.c_uint()  # under which the C library keeps each thread's words, and frees them when it ends
lock = threading.RLock()
_calling: set[int] = set()  # the threads that are in a call
_uncounted_since = 0  # so that time in which several threads were calling counts once

_libc = ctypes.CDLL(None)
_libc.calloc.restype = _libc.pthread_getspecific.restype = ctypes.c_void_p
_libc.pthread_key_create(ctypes.byref(words_key), _libc.free)
interrupts.hold_across_forks(lock)
os.register_at_fork(after_in_child=lambda: _calling.intersection_update([get_ident()]))


def listen(profile: Listener, on: bool) -> None:
    for listener in on_listening if on else ():
        listener()
    with lock:
        if not profiles:  # Ctrl-C may have cut the end of a call short.
            _calling.clear()
        profiles.append(profile) if on else profiles.remove(profile)
        is_watched.value = bool(profiles)


def in_call() -> bool:
    return get_ident() in _calling


def call(
    name: str, sign: Sign, run: Callable[..., Result], values: tuple[Any, ...], keywords: dict[str, Any]
) -> Result:
    """`run(*values, **keywords)` as one event, of the nearest caller outside tilewright and NumPy."""
    began, result = begin_call(), None
    try:
        return (result := run(*values, **keywords))
    finally:
        end_call(began, name, sign, values, keywords, result)


def begin_call() -> int:
    """Returns the time, which `end_call` needs."""
    global _uncounted_since
    _thread.words[:], _thread.marks = _FRESH_WORDS, None
    began = perf_counter_ns()
    if not _calling:
        _uncounted_since = began
    _calling.add(get_ident())
    return began


def end_call(began: int, name: str, sign: Sign, values: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> None:
    """A call that did nothing but compile was refused or left to NumPy, and is no event."""
    global _uncounted_since
    try:
        ended, (kernel, tasks, threads, _), marks = perf_counter_ns(), _thread.words.tolist(), _thread.marks
        if not tasks and not (marks and marks.nanoseconds.keys() - {"compile"}):
            return
        # A solver's kernel phase encloses those of its products, and any compile that they need.
        kernel = min(kernel, ended - began - (sum(marks.nanoseconds.values()) if marks else 0))
        covered = ended - _uncounted_since if ended > _uncounted_since else 0
        _uncounted_since += covered
        site = sys._getframe(1)
        while (code := site.f_code).co_filename.startswith(_LIBRARIES) and (caller := site.f_back):
            site = caller
        # To hash code, or to find a frame's line, takes as long as the code is.
        key = id(code), site.f_lasti, name, sign(values, keywords, result), tasks, threads
        with lock:
            for profile in profiles:
                profile.add(key, code, ended - began, kernel, covered, marks)
    finally:
        _calling.discard(get_ident())
        _thread.words[IS_IN_CALL] = 0


class Marks:
    """What Python's phases have noted in one call."""

    def __init__(self) -> None:
        self.nanoseconds: dict[Part, int] = {}
        self.bytes: dict[Part, int] = {}
        self._timed = 0  # nanoseconds in all phases
        self.grid = (0, 0)  # the largest launch on a device: how many groups, and the threads of each

    def clock(self) -> int:
        """It skips the phases that have ended, so none counts twice."""
        return perf_counter_ns() - self._timed

    def end(self, part: Part, began: int) -> None:
        own = perf_counter_ns() - self._timed - began
        self._timed += own
        self.nanoseconds[part] = self.nanoseconds.get(part, 0) + own


class _Thread(threading.local):
    marks: Marks | None = None  # of the present call, once a phase has begun

    def __init__(self) -> None:
        address = _libc.pthread_getspecific(words_key) or _libc.calloc(len(_WORDS), 8)
        _libc.pthread_setspecific(words_key, ctypes.c_void_p(address))
        self.words = memoryview((ctypes.c_int64 * len(_WORDS)).from_address(address)).cast("B").cast("q")


_thread = _Thread()


def _marks() -> Marks | None:
    """Those of this thread's call, if it is in one."""
    if not profiles or not in_call():
        return None
    _thread.marks = _thread.marks or Marks()
    return _thread.marks


class phase:
    """Marks a block, or a function, as a part of the present call. The time of any phase inside it is taken off."""

    __slots__ = ("_began", "_marks", "_part")

    def __init__(self, part: Part) -> None:
        self._part = part

    def __enter__(self) -> None:
        self._marks = marks = _marks()
        if marks:
            self._began = marks.clock()

    def __exit__(self, *exception: object) -> None:
        if marks := self._marks:
            marks.end(self._part, self._began)

    def __call__(self, function: Function) -> Function:
        part = self._part

        @functools.wraps(function)
        def marked(*arguments: Any, **keywords: Any) -> Any:
            if not (profiles and (marks := _marks())):
                return function(*arguments, **keywords)
            began = marks.clock()
            try:
                return function(*arguments, **keywords)
            finally:
                marks.end(part, began)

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
