"""Where finished calls go on their way to the open profiles.

A call that is plain enough takes the slot of its digest. Generated code adds its repeats to that slot, until the
profiles are read or another call takes it.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, Protocol

import numpy as np

from tilewright.machine import interrupts
from tilewright.measure.events import Marks, Sign, Signature, in_call, profiles, thread

Key = tuple[int, int, str, Signature, int, int]  # the caller's code and place, name, signature, tasks, threads

SLOTS = 251
_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(np.__file__) + os.sep)


class Listener(Protocol):
    def add(self, key: Key, code: CodeType, figures: Sequence[int], marks: Marks | None) -> None:
        """The figures are a count of calls, and their total, kernel, covered, least and greatest nanoseconds."""


slots = (ctypes.c_int64 * 7 * SLOTS)()  # each a digest and six figures
is_watched = ctypes.c_int64()  # whether any profile is open
running = ctypes.c_int64()  # calls, in all threads
before_opening: list[Callable[[], None]] = []
_holders: dict[int, tuple[Key, CodeType]] = {}  # While the code is held, no other can take its address.

lock = threading.RLock()
interrupts.hold_across_forks(lock)
os.register_at_fork(after_in_child=lambda: setattr(running, "value", in_call()))


def listen(profile: Listener, on: bool) -> None:
    for prepare in before_opening:
        prepare()
    with lock:
        deliver()
        profiles.append(profile) if on else profiles.remove(profile)
        is_watched.value = bool(profiles)


def deliver() -> None:
    """Bring the profiles up to date."""
    with lock:
        for number in list(_holders):
            _vacate(number)


def _vacate(number: int) -> None:
    slots[number][0] = 0  # From here on, no thread adds to it.
    if (holder := _holders.pop(number, None)) and (figures := slots[number][1:])[0]:
        for profile in profiles:
            profile.add(*holder, figures, None)


def record(name: str, sign: Sign, values: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> None:
    """`call` ends here unless it was a repeat, or no phase ran, as when it was refused or left to NumPy."""
    _, marked, digest, tasks, threads, total, kernel, covered = thread.words
    site = top = sys._getframe(1)
    while (code := site.f_code).co_filename.startswith(_LIBRARIES) and (caller := site.f_back):
        site = caller
    # To hash code, or to find a frame's line, takes as long as the code is.
    key = id(code), site.f_lasti, name, sign(values, keywords, result), tasks, threads
    with lock:
        for profile in profiles:
            profile.add(key, code, (1, total, kernel, covered, total, total), thread.marks if marked else None)
        if digest and site in (top, top.f_back) and all(map(_is_plain, (*values, *keywords.values()))):
            if type(result) is tuple or _is_plain(result):  # A stencil's reductions are not in its signature.
                _vacate(number := digest % SLOTS)
                _holders[number] = key, code
                slots[number][:] = [digest, 0, 0, 0, 0, sys.maxsize, 0]


def _is_plain(x: Any) -> bool:
    """Whether a digest holds all that a signature can say of it."""
    return type(x) is np.ndarray or isinstance(x, np.number) or not (hasattr(x, "shape") or isinstance(x, list | tuple))
