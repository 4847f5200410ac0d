"""The profile of a whole program, for `tilewright run --profile`. It goes to standard error once, at the end."""

import contextlib
import os
import sys
import time

from tilewright.measure.profile import Profile

_unreported: dict[int, tuple[Profile, float]] = {}  # by process, because a forked child must not report it again


def start(began: float) -> None:
    """`began` is when the program did, by `time.perf_counter`."""
    _unreported[os.getpid()] = Profile().__enter__(), began


def take_report() -> str:
    """The report, which the caller must now write. Empty if there is none, or another has taken it."""
    if os.getpid() not in _unreported:
        return ""
    profile, began = _unreported.pop(os.getpid())
    profile.__exit__()
    return f"\n{profile.report('the program', time.perf_counter() - began)}\n"


def write(report: str) -> None:
    """In one piece, after the program's own output, and whatever the program has done to its streams."""
    if report:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stream:
            stream.write(report.encode(errors="backslashreplace"))
