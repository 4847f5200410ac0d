"""How much more memory this process can use before it swaps or is killed."""

from pathlib import Path

import psutil

from tilewright.machine import cgroups


def available_memory(root: Path = cgroups.ROOT) -> int:
    """Bytes: the least of what the machine has left and what each of this process's control groups has left."""
    room = [psutil.virtual_memory().available]
    for group in cgroups.directories("memory", root):
        limit = cgroups.read(group / "memory.max") or cgroups.read(group / "memory.limit_in_bytes")
        used = cgroups.read(group / "memory.current") or cgroups.read(group / "memory.usage_in_bytes")
        if limit.isdigit() and used.isdigit():  # no limit is "max"
            room.append(int(limit) - int(used) + _cached_files(group))
    return max(0, min(room))


def _cached_files(group: Path) -> int:
    """Bytes that count as used, but that the kernel gives up on demand."""
    counts = dict(line.split() for line in cgroups.read(group / "memory.stat").splitlines())
    # In version 1 only the "total_" counts include the group's descendants.
    return sum(int(counts.get(f"total_{name}", counts.get(name, 0))) for name in ("active_file", "inactive_file"))
