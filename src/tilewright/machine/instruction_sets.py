"""The vector instruction sets that kernels can be generated for, and which of them this CPU has."""

import functools
import platform
from collections.abc import Collection
from typing import NamedTuple

from llvmlite import binding as llvm

from tilewright.machine import interrupts


class InstructionSet(NamedTuple):
    name: str
    architecture: str | None  # as `platform.machine()` spells it; None for whatever Python runs on
    features: tuple[str, ...]  # LLVM's names
    vector_bytes: int
    registers: int
    optional: tuple[str, ...] = ()  # features that join the others on a CPU that has them

    @property
    def converts_halves(self) -> bool:
        """Whether float16 has conversion instructions."""
        return self.architecture is not None


GENERIC = InstructionSet("generic", None, (), 16, 16)

# Widest first: the first that the CPU has is the default.
INSTRUCTION_SETS = {
    isa.name: isa
    for isa in (
        InstructionSet(
            "avx512", "x86_64", ("avx512f", "avx512vl", "avx512dq", "avx512bw", "bmi2"), 64, 32, ("avx512vnni",)
        ),
        InstructionSet("avx2", "x86_64", ("avx2", "fma", "f16c"), 32, 16),
        InstructionSet("neon", "aarch64", (), 16, 32),  # which every such CPU has, whatever /proc/cpuinfo shows
        GENERIC,
    )
}


@functools.cache
@interrupts.deferred()
def available() -> tuple[InstructionSet, ...]:
    """The instruction sets that this CPU and its operating system can run, widest first."""
    return with_features({name for name, is_present in llvm.get_host_cpu_features().items() if is_present})


def with_features(features: Collection[str]) -> tuple[InstructionSet, ...]:
    """Those of a CPU of this architecture that has these features."""
    return tuple(
        isa._replace(features=isa.features + tuple(name for name in isa.optional if name in features))
        for isa in INSTRUCTION_SETS.values()
        if isa.architecture in (None, platform.machine()) and all(name in features for name in isa.features)
    )
