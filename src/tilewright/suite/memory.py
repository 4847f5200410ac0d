"""Refuse a job that cannot fit, before it swaps or is killed."""

from decimal import Decimal

from tilewright.machine.memory import available_memory

# What any job takes beside its arrays: the compiler, the kernels' packed panels, and the blocks that `verify` converts.
OVERHEAD = 192 << 20


def require_memory(array_bytes: int, job: object) -> None:
    needed = array_bytes + OVERHEAD
    if needed > (available := available_memory()):
        need, have = (Decimal(size) / 2**30 for size in (needed, available))  # a user's sizes can overflow a float
        raise MemoryError(f"{job} needs {need:.3g} GiB of memory, but {have:.3g} GiB is available")
