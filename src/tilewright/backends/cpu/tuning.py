"""Tuning as data: the register tile of each instruction set, and what was measured on each CPU."""

import functools
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from tilewright.jit import Record, Value
from tilewright.jit.symbols import immortal
from tilewright.machine.instruction_sets import InstructionSet
from tilewright.machine.processor import Processor

# Where the paired kernel keeps its elements of A: broadcast into registers, or as AVX-512 memory operands.
Pairing = Literal["registers", "embedded"]
PAIRINGS: tuple[Pairing | None, ...] = (None, "registers", "embedded")

# Rows, and vectors in a row. Rows are a power of two, which packing's transposes need.
CLASSICAL_TILES = {"avx512": (8, 2), "avx2": (4, 3), "neon": (8, 3), "generic": (4, 2)}
PAIRED_TILES = {"avx512": (8, 2), "avx2": (4, 2)}  # a pair needs two rows of B and four more registers
FOLDED_TILES = {"avx2": (4, 2)}  # For 16-bit integers, whose products wait in a register until they are added.
_LEAST_PACKED_A_BYTES = 2 << 20  # With fewer rows than this holds, packing B again costs more than memory does.
NEVER = 2**62  # a side that no product has


class Core(NamedTuple):
    """One microarchitecture. The defaults serve those that nobody has measured."""

    paired: Mapping[str, Pairing] = {}  # the instruction sets on which the paired kernel pays
    l2_fraction: float = 0.45  # for the block of B. A and C pass through too, and pages fill the sets unevenly
    depth: int = 768  # kc at the most: deeper slices update C less often, and make B's block narrower
    packed_a_bytes: int = 16 << 20  # for each thread, at the most; B is packed again for every block of A
    direct_side: int = 64  # products with a side this short, or all under five times this, may skip packing
    whole_side: int = 160  # from sides this long, floats that hold small whole numbers repay checking and converting
    compile_cycles: int = 100_000_000  # for one direct kernel
    strassen_side: int = 1024  # No product with a shorter side gains from Strassen's algorithm.
    strassen_levels: int = 3  # at the most, since a fourth would break the error bound
    # Two costs of an element, in multiply-adds, from Zen 5's rates: to pack it for a leaf, and to pass through memory.
    leaf_cost: float = 22
    memory_cost: float = 24
    # How a direct kernel streams its operands from main memory.
    most_streams: int = 24  # runs that can be read and written side by side at full speed
    few_rows: int = 8  # of A. With more, a slice of B is deeper, since updating C costs more than following its rows
    bytes_ahead: int = 1024  # of the loads along each row of such a slice
    prefetches_slices: bool = False  # whether a deep product with a small C fetches its next slice of A as well as B
    prefetches_c: bool = False  # whether a shallow product fetches the lines of a thin C before it writes them
    dots_chunk: int = 64  # the steps that each lane of `dots` sums by itself, if C has several columns


CORES = {
    "znver3": Core(
        most_streams=64,
        few_rows=4,
        bytes_ahead=256,
        prefetches_slices=True,
        prefetches_c=True,
        dots_chunk=256,
        leaf_cost=16,
        memory_cost=12,
    ),
    # A broadcast takes a slot in an arithmetic pipe on Zen 4. On Zen 5 it is free, and loads run out instead.
    "znver4": Core(paired={"avx512": "embedded"}),
    "znver5": Core(paired={"avx512": "registers"}, depth=1056, l2_fraction=0.52),
}


def core(processor: Processor) -> Core:
    return CORES.get(processor.core, Core())


class Tuning(Record):
    """A `Core` with one instruction set and one size of cache, as the planner reads it."""

    isa: Value  # the address of the `InstructionSet`, which to generated code is only a name for it
    pairing: Value  # its place in `PAIRINGS`
    l2_bytes: Value
    block_bytes: Value
    depth: Value
    packed_a_bytes: Value
    direct_side: Value
    whole_side: Value
    compile_cycles: Value
    strassen_side: Value
    most_streams: Value
    few_rows: Value
    bytes_ahead: Value
    prefetches_slices: Value
    prefetches_c: Value
    dots_chunk: Value


def record(processor: Processor, isa: InstructionSet) -> Any:
    """A `Tuning.layout` that lasts. Equal ones are one object, so their address can stand for them."""
    tuned = core(processor)
    if isa.architecture != "x86_64":  # Only that has kernels for pairs of 16-bit integers.
        tuned = tuned._replace(whole_side=NEVER)
    values = tuned._asdict() | {
        "isa": id(_lasting(isa)),
        "pairing": PAIRINGS.index(tuned.paired.get(isa.name)),
        "l2_bytes": processor.l2_bytes,
        "block_bytes": int(processor.l2_bytes * tuned.l2_fraction),
        # Packed A is read once for every block of B, so on a full server it must stay in this core's share of L3.
        "packed_a_bytes": min(tuned.packed_a_bytes, max(processor.l3_bytes, _LEAST_PACKED_A_BYTES)),
    }
    return _record(*(values[name] for name, _ in Tuning.layout._fields_))


@functools.cache
def _lasting(isa: InstructionSet) -> InstructionSet:
    return isa


@functools.cache
def _record(*fields: float) -> Any:
    return immortal(Tuning.layout(*fields))
