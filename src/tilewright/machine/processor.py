"""The facts about a CPU that planning depends on."""

import functools
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from llvmlite import binding as llvm

from tilewright.machine import instruction_sets
from tilewright.machine.instruction_sets import InstructionSet

_SYSFS = Path("/sys/devices/system/cpu/cpu0")


@dataclass(frozen=True)
class Processor:
    core: str  # LLVM's name for the microarchitecture, such as "znver5"
    instruction_sets: tuple[InstructionSet, ...]  # widest first
    l2_bytes: int  # one hardware thread's share

    def instruction_set(self, name: str | None) -> InstructionSet:
        """The set with this name, or the widest."""
        for isa in self.instruction_sets:
            if name in (None, isa.name):
                return isa
        names = ", ".join(isa.name for isa in self.instruction_sets)
        raise ValueError(f"this CPU ({self.core}) lacks the instruction set {name}; it has {names}")


def l2_share(cpu: Path = _SYSFS) -> int:
    """The bytes of L2 cache for each hardware thread that shares it; a modest guess if Linux does not say."""
    for cache in cpu.glob("cache/index*"):
        with suppress(OSError, ValueError):
            if int((cache / "level").read_text()) == 2:
                sharers = int((cache / "shared_cpu_map").read_text().replace(",", ""), 16).bit_count()
                return int((cache / "size").read_text().strip().removesuffix("K")) * 1024 // max(sharers, 1)
    return 512 * 1024


@functools.cache
def this_processor() -> Processor:
    return Processor(llvm.get_host_cpu_name(), instruction_sets.available(), l2_share())


def description() -> str:
    """The CPU as a report should name it."""
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{model[1] if model else platform.machine()} ({this_processor().core})"
