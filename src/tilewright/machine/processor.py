"""The facts about a CPU that planning depends on."""

import functools
from dataclasses import dataclass
from pathlib import Path

from llvmlite import binding as llvm

from tilewright.machine import hardware, instruction_sets, interrupts
from tilewright.machine.cgroups import ROOT
from tilewright.machine.instruction_sets import InstructionSet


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


def l2_share(root: Path = ROOT) -> int:
    """The bytes of L2 cache for each hardware thread that shares it; a modest guess if Linux does not say."""
    shares = (cache["bytes"] // cache["shared_by"] for cache in hardware.caches(root) if cache["name"].startswith("L2"))
    return next(shares, 512 * 1024)


@functools.cache
@interrupts.deferred()
def this_processor() -> Processor:
    return Processor(llvm.get_host_cpu_name(), instruction_sets.available(), l2_share())


def description() -> str:
    """The CPU as a report should name it."""
    return f"{hardware.cpus()['model']} ({this_processor().core})"
