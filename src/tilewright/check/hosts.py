"""What a host has for a check to measure: its cores, and its GPUs whether they work or not."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tilewright import settings
from tilewright.backends import registry
from tilewright.check.schema import Suite
from tilewright.info import sections
from tilewright.info.sections import Machine
from tilewright.machine import affinity, cores, hardware
from tilewright.machine.cgroups import ROOT, read
from tilewright.machine.memory import available_memory
from tilewright.machine.processor import this_processor

_DISPLAY, _AMD_INSTINCT = "0x03", ("0x1002", "0x12")  # PCI classes


@dataclass
class Host:
    designs: dict[int, str]  # of each core that the check may use
    threads: int
    isa: str
    stream_bytes: int  # of an array that the caches cannot hold
    devices: dict[str, bool]  # and whether each has float64
    unusable: dict[str, str] = field(default_factory=dict)  # by back end, why some of its GPUs cannot be reached
    ranks: int = 0
    is_cramped: bool = False  # whether memory is too short for such an array, so that `stream_bytes` is less


def survey(suite: Suite, machine: Machine, ranks: int = 0, root: Path = ROOT) -> Host:
    chosen = settings.current()
    for tuning in suite.peak.values():
        this_processor().instruction_set(tuning.isa)
    devices, unusable = _devices(suite, machine, root)
    wanted, room = _stream_bytes(), 1 << max(available_memory() // 8, 1024).bit_length()
    return Host(
        designs=designs(sorted(affinity.allowed()), root),
        # Not within OMP_NUM_THREADS: many sites set it to 1 at login, and a job inherits it.
        threads=suite.base.threads or chosen.threads or cores.usable_cores(),
        isa=this_processor().instruction_set(suite.base.isa or chosen.isa).name,
        stream_bytes=min(wanted, room),
        devices=devices,
        unusable=unusable,
        ranks=ranks,
        is_cramped=room < wanted,
    )


def designs(numbers: list[int], root: Path = ROOT) -> dict[int, str]:
    """Cores of one design should be equally fast. Top clocks differ a little even so: makers favour their best."""
    folders = {number: root / f"sys/devices/system/cpu/cpu{number}" for number in numbers}
    clocks = {number: int(read(folder / "cpufreq/cpuinfo_max_freq") or 0) for number, folder in folders.items()}
    spans = re.findall(r"(\d+)(?:-(\d+))?", read(root / "sys/devices/cpu_atom/cpus"))
    atoms = {number for first, last in spans for number in range(int(first), int(last or first) + 1)}
    fast = 0.85 * max(clocks.values())

    def design(number: int) -> str:
        arm = read(folders[number] / "regs/identification/midr_el1")
        return " ".join(filter(None, (arm, "atom" * (number in atoms), "low-clock" * (clocks[number] < fast))))

    return {number: design(number) or "standard" for number in numbers}


def floor_devices(suite: Suite) -> list[str]:
    """Where the suite leaves it to the host which GPUs there are, a floor asks for its own, so a lost one fails."""
    kinds = "|".join(backend.name for backend in registry.DEVICES)
    found = (re.match(rf"({kinds}):[0-9]+(?=/)", name) for name in suite.floors)
    return [each[0] for each in found if each and (suite.devices is None or each[1] in suite.devices)]


def _devices(suite: Suite, machine: Machine, root: Path) -> tuple[dict[str, bool], dict[str, str]]:
    listed = {backend.name: sections.listed(machine, backend.name) for backend in registry.DEVICES}
    # OpenCL also lists CPUs, and the GPUs that CUDA measures.
    others = [each for each in sections.accelerators(machine, "opencl") if "nvidia" not in each["platform"].lower()]
    gpus, on_the_bus = listed | {"opencl": others}, _cards(root)
    names, unusable = [], {}
    for name in suite.devices or ("cpu", *gpus):
        if name not in gpus:
            names.append(name)
            continue
        found = gpus[name] or (listed[name] if suite.devices else [])
        names += [each["device"] for each in found] or ([f"{name}:0"] if suite.devices else [])
        error = sections.error(machine, name)
        hidden = len(gpus[name]) < min([on_the_bus[name], *_chosen(name)])
        if hidden or (error and (name == "cuda" or on_the_bus[name])):  # CUDA is asked only if its driver is there
            cause = error or f"its driver shows {len(gpus[name])}"
            unusable[name] = (
                f"{on_the_bus[name]} GPUs for {name} are on the PCI bus, and {cause} (--device cpu skips them)"
            )
    single = {each["device"] for each in listed["opencl"] if not each["float64"]}
    return {name: name not in single for name in [*names, *floor_devices(suite)]}, unusable


def _chosen(backend: str) -> Iterator[int]:
    """How many whole GPUs each variable names. Slurm names all of a job's, and a container may say "all"."""
    for variable in registry.named(backend).visibility_variables:
        if (listed := os.environ.get(variable, "all")) != "all":
            yield len({*itertools.takewhile(re.compile(r"[0-9]+|GPU-.+").fullmatch, listed.split(","))})


def _cards(root: Path) -> Counter[str]:
    """How many GPUs each back end should see. A virtual function is a part of a card, not another."""
    cards = (card for card in root.glob("sys/bus/pci/devices/*") if not (card / "physfn").exists())
    kinds = ((read(card / "vendor"), read(card / "class")[:4]) for card in cards)
    vendors = [kind[0] for kind in kinds if kind[1] == _DISPLAY or kind == _AMD_INSTINCT]
    return Counter(each.name for each in registry.DEVICES for vendor in vendors if vendor in each.pci_vendors)


def _stream_bytes() -> int:
    """Two such arrays are four times all the caches. It is a power of two, so that like hosts choose alike."""
    cached = sum(cache["bytes"] * (os.cpu_count() or 1) // cache["shared_by"] for cache in hardware.caches())
    return 1 << max(2 * cached - 1, 2**27).bit_length()
