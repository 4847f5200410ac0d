"""How much more memory this process can use before it swaps or is killed."""

from pathlib import Path

import psutil

from tilewright.machine import cgroups

# Version 2's two, and version 1's. Above the second, the kernel swaps or stalls the group.
_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")


def available_memory(root: Path = cgroups.ROOT) -> int:
    """Bytes: the least of what the machine has left and what each of this process's control groups has left."""
    room = [psutil.virtual_memory().available]
    for group in cgroups.directories("memory", root):
        counts = dict(line.split() for line in cgroups.read(group / "memory.stat").splitlines())
        # Version 1 also tells the limit of the ancestors that a container cannot see.
        limits = [*(cgroups.read(group / name) for name in _LIMITS), counts.get("hierarchical_memory_limit", "")]
        used = cgroups.read(group / "memory.current") or cgroups.read(group / "memory.usage_in_bytes")
        if used.isdigit():  # No limit is "max".
            room += [int(limit) - int(used) + _cached_files(counts) for limit in limits if limit.isdigit()]
    return max(0, min(room))


def _cached_files(counts: dict[str, str]) -> int:
    """Bytes that count as used, but that the kernel gives up on demand."""
    # In version 1 only the "total_" counts include the group's descendants.
    return sum(int(counts.get(f"total_{name}", counts.get(name, 0))) for name in ("active_file", "inactive_file"))
