"""Tuning as data: the register tile of each instruction set, and what was measured on each CPU."""

from dataclasses import dataclass, field
from typing import Literal

from tilewright.machine.processor import Processor

# Where the paired kernel keeps its elements of A: broadcast into registers, or as AVX-512 memory operands.
Pairing = Literal["registers", "embedded"]

# Rows, and vectors in a row. Rows are a power of two, which packing's transposes need.
CLASSICAL_TILES = {"avx512": (8, 2), "avx2": (4, 3), "neon": (8, 3), "generic": (4, 2)}
PAIRED_TILES = {"avx512": (8, 2), "avx2": (4, 2)}  # a pair needs two rows of B and four more registers


@dataclass(frozen=True)
class Core:
    """One microarchitecture. The defaults serve those that nobody has measured."""

    paired: dict[str, Pairing] = field(default_factory=dict)  # the instruction sets on which the paired kernel pays
    l2_fraction: float = 0.45  # for the block of B. A and C pass through too, and pages fill the sets unevenly
    depth: int = 768  # kc at the most: deeper slices update C less often, and make B's block narrower
    packed_a_bytes: int = 16 << 20  # for each thread; B is packed again for every block of A
    direct_side: int = 64  # products with a side this short, or all under five times this, may skip packing
    # What the passes over memory of Strassen's first level cost, as a share of the product's time. Fitted on Zen 5.
    strassen_updates: float = 80  # for C, divided by k
    strassen_packing: float = 90  # for A, divided by n, and for B, divided by m


CORES = {
    # A broadcast takes a slot in an arithmetic pipe on Zen 4. On Zen 5 it is free, and loads run out instead.
    "znver4": Core(paired={"avx512": "embedded"}),
    "znver5": Core(paired={"avx512": "registers"}, depth=1056, l2_fraction=0.52),
}


def core(processor: Processor) -> Core:
    return CORES.get(processor.core, Core())
