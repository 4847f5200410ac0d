"""The control groups that hold this process, in version 1 or 2, and the CPU time that they allow it.

A limit on any ancestor binds too, so the tightest one on the way up counts. `root` lets tests use a made-up tree.
"""

import os
import re
from pathlib import Path

ROOT = Path("/")


def directories(controller: str, root: Path = ROOT) -> list[Path]:
    """This process's group for `controller` ("cpu", "memory"), then each ancestor in sight. Empty without cgroups."""
    groups = {}
    for line in read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), Path(path)))
    # Version 2 is listed with no controller's name. It has those that version 1 has not taken.
    version_1 = controller in groups
    group = groups.get(controller if version_1 else "")
    if group is None or ".." in group.parts:
        return []

    found: list[Path] = []
    for line in read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if (kind == "cgroup" and controller in options.split(",")) if version_1 else kind == "cgroup2":
            # A container often mounts only its own branch of the tree.
            branch, place = map(_unescaped, mount.split(" ")[3:5])
            visible = (each for each in (group, *group.parents) if each.is_relative_to(branch))
            found = max(found, [root / place.lstrip("/") / each.relative_to(branch) for each in visible], key=len)
    return found


def cpu_quota(root: Path = ROOT) -> float | None:
    """The tightest quota, in cores, or None if there is none."""
    quotas = []
    for group in directories("cpu", root):
        version_2 = read(group / "cpu.max").split()
        quota, period = version_2 or (read(group / "cpu.cfs_quota_us"), read(group / "cpu.cfs_period_us"))
        if quota.isdigit() and period.isdigit():  # no quota is "max" or "-1"
            quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def read(file: Path) -> str:
    """The text of one of the kernel's files, or "" where it is absent or hidden."""
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return ""


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)
