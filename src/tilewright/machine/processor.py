"""The facts about a CPU that planning depends on."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

from llvmlite import binding as llvm

from tilewright.machine import hardware, instruction_sets, interrupts
from tilewright.machine.cgroups import ROOT
from tilewright.machine.instruction_sets import INSTRUCTION_SETS, InstructionSet

_AVX2 = INSTRUCTION_SETS["avx2"].features
_AVX512 = _AVX2 + INSTRUCTION_SETS["avx512"].features
_VNNI = _AVX512 + INSTRUCTION_SETS["avx512"].optional
# The CPUs that kernels can be compiled for from elsewhere, by architecture and LLVM's name, with their features.
_NAMED: dict[str, dict[str, tuple[str, ...]]] = {
    "x86_64": {
        **dict.fromkeys(("znver1", "znver2", "znver3", "haswell", "broadwell", "skylake", "alderlake"), _AVX2),
        "skylake-avx512": _AVX512,
        **dict.fromkeys(("znver4", "znver5", "cascadelake", "icelake-server"), _VNNI),
        **dict.fromkeys(("sapphirerapids", "emeraldrapids", "graniterapids"), _VNNI),
    },
    "aarch64": dict.fromkeys(("neoverse-n1", "neoverse-n2", "neoverse-v1", "neoverse-v2"), ()),
}


class Processor(NamedTuple):
    core: str  # LLVM's name for the microarchitecture, such as "znver5"
    instruction_sets: tuple[InstructionSet, ...]  # widest first
    l2_bytes: int  # one hardware thread's share
    l3_bytes: int

    def instruction_set(self, name: str | None) -> InstructionSet:
        """The set with this name, or the widest."""
        for isa in self.instruction_sets:
            if name in (None, isa.name):
                return isa
        names = ", ".join(isa.name for isa in self.instruction_sets)
        raise ValueError(f"this CPU ({self.core}) lacks the instruction set {name}; it has {names}")


def cache_shares(root: Path = ROOT) -> tuple[int, int]:
    """The bytes of the L2 and the L3 cache for each hardware thread that shares them; guesses if Linux does not say."""
    shares = {cache["name"][:2]: cache["bytes"] // cache["shared_by"] for cache in hardware.caches(root)}
    return shares.get("L2", 512 << 10), shares.get("L3", 4 << 20)


@functools.cache
@interrupts.deferred()
def this_processor() -> Processor:
    return Processor(llvm.get_host_cpu_name(), instruction_sets.available(), *cache_shares())


def named(core: str) -> Processor:
    """Another CPU of this architecture. No kernel depends on the size of its caches, so it is given this one's."""
    if core == this_processor().core:
        return this_processor()
    if core not in (known := _NAMED.get(os.uname().machine, {})):
        raise ValueError(f"there is no {os.uname().machine} CPU called {core}; the names are {', '.join(known)}")
    return Processor(core, instruction_sets.with_features(known[core]), *cache_shares())


def description() -> str:
    """The CPU as a report should name it."""
    return f"{hardware.cpus()['model']} ({this_processor().core})"
