"""What Linux says of the processors and the memory. `root` lets tests use a made-up tree."""

import os
import platform
import re
from pathlib import Path
from typing import Any

from tilewright.machine.cgroups import ROOT, read

_CPUS = "sys/devices/system/cpu"


def cpus(root: Path = ROOT) -> dict[str, Any]:
    """The whole machine's processors, whichever of them this process may use. What Linux hides is None."""
    folder, listing = root / _CPUS, read(root / "proc/cpuinfo")
    topologies = list(folder.glob("cpu[0-9]*/topology"))
    kilohertz = [int(text) for text in _distinct(folder, "cpu[0-9]*/cpufreq/cpuinfo_max_freq") if text.isdecimal()]
    boosts = {"1": True, "0": False}.get(read(folder / "cpufreq/boost"))
    return {
        "model": _field(listing, "model name") or platform.machine(),
        "microcode": _field(listing, "microcode"),
        "virtual": "hypervisor" in (_field(listing, "flags") or "").split(),
        "sockets": len({read(each / "physical_package_id") for each in topologies}) or None,
        "cores": len({read(each / "thread_siblings_list") for each in topologies}) or None,
        "hardware_threads": len(topologies) or os.cpu_count(),
        "max_mhz": max(kilohertz) // 1000 if kilohertz else None,
        "governor": ", ".join(_distinct(folder, "cpu[0-9]*/cpufreq/scaling_governor")) or None,
        "frequency_driver": ", ".join(_distinct(folder, "cpu[0-9]*/cpufreq/scaling_driver")) or None,
        "boost": {"0": True, "1": False}.get(read(folder / "intel_pstate/no_turbo"), boosts),
    }


def caches(root: Path = ROOT) -> list[dict[str, Any]]:
    """Those of the first processor, each with the number of hardware threads that share it."""
    found = []
    for cache in sorted((root / _CPUS).glob("cpu0/cache/index*")):
        level, size, sharers = (read(cache / name) for name in ("level", "size", "shared_cpu_map"))
        if level and size.removesuffix("K").isdecimal():
            name = f"L{level}" + {"Data": "d", "Instruction": "i"}.get(read(cache / "type"), "")
            count = int(sharers.replace(",", "") or "1", 16).bit_count()
            found.append({"name": name, "bytes": int(size.removesuffix("K")) * 1024, "shared_by": max(count, 1)})
    return found


def numa_nodes(root: Path = ROOT) -> list[dict[str, Any]]:
    nodes = sorted(root.glob("sys/devices/system/node/node[0-9]*"), key=lambda node: int(node.name[4:]))
    return [
        {
            "node": int(node.name[4:]),
            "cpus": read(node / "cpulist"),
            "bytes": _bytes(read(node / "meminfo"), "MemTotal"),
        }
        for node in nodes
    ]


def memory(root: Path = ROOT) -> dict[str, Any]:
    listing = read(root / "proc/meminfo")
    chosen = re.search(r"\[(\w+)\]", read(root / "sys/kernel/mm/transparent_hugepage/enabled"))
    return {
        "total_bytes": _bytes(listing, "MemTotal"),
        "swap_bytes": _bytes(listing, "SwapTotal"),
        "transparent_huge_pages": chosen[1] if chosen else None,
        "reserved_huge_page_bytes": _bytes(listing, "Hugetlb"),
    }


def _distinct(folder: Path, pattern: str) -> list[str]:
    return sorted(set(map(read, folder.glob(pattern))) - {""})


def _field(listing: str, name: str) -> str | None:
    found = re.search(rf"(?:^|\s){name}\s*:\s*(.+)$", listing, re.MULTILINE)
    return found[1] if found else None


def _bytes(listing: str, name: str) -> int | None:
    kibibytes = _field(listing, name)
    return int(kibibytes.split()[0]) * 1024 if kibibytes else None
