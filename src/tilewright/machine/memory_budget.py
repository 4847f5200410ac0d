"""Refuse a job that cannot fit, before it swaps or is killed."""

import resource
from decimal import Decimal

import psutil

from tilewright.machine.memory import available_memory

# What any job takes beside its arrays: the compiler, the kernels' packed panels, and the blocks that `verify` converts.
OVERHEAD = 192 << 20


def room_for_arrays() -> int:
    """Bytes. It is negative if there is no room even for the overhead."""
    return min([available_memory(), *_room_under_ulimits()]) - OVERHEAD


def require_memory(array_bytes: int, job: object) -> None:
    if array_bytes > (room := room_for_arrays()):
        # A user's sizes can overflow a float.
        need, have = (Decimal(size + OVERHEAD) / 2**30 for size in (array_bytes, room))
        raise MemoryError(f"{job} needs {need:.3g} GiB of memory, but {have:.3g} GiB is available")


def _room_under_ulimits() -> list[int]:
    """Bytes left under `ulimit -v` and `ulimit -d`. OpenBLAS ends the process with status 1 when it meets either."""
    used = psutil.Process().memory_info()
    limits = (
        (resource.getrlimit(resource.RLIMIT_AS)[0], used.vms),
        (resource.getrlimit(resource.RLIMIT_DATA)[0], used.data),
    )
    return [max(0, limit - taken) for limit, taken in limits if limit != resource.RLIM_INFINITY]
