"""How many threads to use when the settings do not say."""

import math
import os
from collections.abc import Callable

import llvmlite
import threadpoolctl

from tilewright.machine import cgroups
from tilewright.settings import MAX_THREADS, from_environment

on_change: list[Callable[[], None]] = []  # called whenever `default_threads()` may have a new answer
_threads: int | None = None
_limited = False


def usable_cores() -> int:
    """The cores that this process may run on, within its cgroup's CPU quota."""
    allowed = len(os.sched_getaffinity(os.getpid()))
    return max(1, min(allowed, math.ceil(cgroups.cpu_quota() or allowed), MAX_THREADS))


def default_threads() -> int:
    """threadpoolctl's limit, else TILEWRIGHT_THREADS, else the usable cores within OMP_NUM_THREADS."""
    global _threads
    if _threads is None:
        outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
        openmp = int(outermost) if outermost.isdecimal() else 0
        _threads = from_environment().threads or min(usable_cores(), openmp or MAX_THREADS)
    return _threads


def _set_default(threads: int | None) -> None:
    global _threads, _limited
    _threads, _limited = threads, threads is not None
    for listener in on_change:
        listener()


# A forked worker is often pinned before its first product, so it looks at the machine afresh.
os.register_at_fork(after_in_child=lambda: _set_default(_threads if _limited else None))


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """threadpoolctl finds pools by their shared library, and ours lives in code that llvmlite loaded."""

    user_api = "blas"
    internal_api = "tilewright"
    filename_prefixes = ("libllvmlite",)

    def get_num_threads(self) -> int:
        return default_threads()

    def set_num_threads(self, num_threads: int) -> None:
        _set_default(None)
        ceiling = from_environment().threads or usable_cores()
        if num_threads != default_threads():
            _set_default(max(1, min(num_threads, ceiling)))

    def get_version(self) -> str:
        return f"llvmlite {llvmlite.__version__}"


threadpoolctl.register(_Controller)
