"""Refuse a job that cannot fit, before it swaps or is killed."""

from decimal import Decimal

from tilewright.machine.memory import available_memory


def require_memory(needed: int, job: object) -> None:
    if needed > (available := available_memory()):
        need, have = (Decimal(size) / 2**30 for size in (needed, available))  # a user's sizes can overflow a float
        raise MemoryError(f"{job} needs {need:.3g} GiB of memory, but {have:.3g} GiB is available")
