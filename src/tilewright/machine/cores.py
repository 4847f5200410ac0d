"""How many threads to use when the settings do not say."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Callable

import llvmlite
import threadpoolctl

from tilewright.machine import affinity, cgroups
from tilewright.settings import MAX_THREADS, Settings, from_environment

on_change: list[Callable[[], None]] = []  # called whenever `default_threads()` may have a new answer
_threads: int | None = None
_limited = False
_standing_in = False
_rank_share = MAX_THREADS
_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")


def usable_cores() -> int:
    """The cores that this process may run on, within its cgroup's CPU quota."""
    allowed = len(affinity.allowed())
    return max(1, min(allowed, math.ceil(cgroups.cpu_quota() or allowed), MAX_THREADS))


def default_threads() -> int:
    """threadpoolctl's limit, else TILEWRIGHT_THREADS, else this process's share of the cores within OMP_NUM_THREADS."""
    global _threads
    if _threads is None:
        _threads = from_environment().threads or min(max(1, _own_cores() // _fellow_workers()), _variables_limit())
    return _threads


_find_cores_for_workers = functools.cache(affinity.allowed)  # which leaves them in `affinity.native_mask`


def threads_for(chosen: Settings) -> int:
    _find_cores_for_workers()
    return chosen.threads or default_threads()


def stand_in_for_blas(standing_in: bool) -> None:
    """While NumPy's products are ours, the variables that limit its BLAS limit us too."""
    global _standing_in
    _standing_in = standing_in
    _look_afresh()


def share_with_ranks(cores: int) -> None:
    """Other ranks of the job run on the same cores, and this many fall to this one."""
    global _rank_share
    _rank_share = cores
    _look_afresh()


def _own_cores() -> int:
    return min(usable_cores(), _rank_share)


def _variables_limit() -> int:
    """As in the BLAS libraries, their own variables come before OpenMP's."""
    for name in (*(_BLAS_VARIABLES if _standing_in else ()), "OMP_NUM_THREADS"):
        outermost = os.environ.get(name, "").split(",")[0].strip()
        if outermost.isdecimal() and int(outermost):
            return int(outermost)
    return MAX_THREADS


def _fellow_workers() -> int:
    """In a worker of multiprocessing or joblib, how many workers its parent has. Elsewhere 1."""
    process = sys.modules.get("multiprocessing.process")
    # A spawned worker imports the main module before it learns of its parent.
    if not process or not (process.parent_process() or getattr(process.current_process(), "_inheriting", False)):
        return 1
    import psutil

    me, fellows = psutil.Process(), 0
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(me.ppid()).children():
            with contextlib.suppress(psutil.Error):
                fellows += child.exe() == me.exe() and "resource_tracker" not in " ".join(child.cmdline())
    return max(1, fellows)


def _set_default(threads: int | None) -> None:
    global _threads, _limited
    _threads, _limited = threads, threads is not None
    for listener in on_change:
        listener()


def _look_afresh() -> None:
    _set_default(_threads if _limited else None)


os.register_at_fork(after_in_child=_look_afresh)  # a forked worker has fellows, and is often pinned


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
