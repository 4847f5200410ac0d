"""Compile kernels before they are needed: for callers that cannot wait for Python, or to fill the cache on disk."""

import ctypes
from typing import Any

from tilewright.backends.cpu import engine, tuning
from tilewright.backends.cpu.direct import planner as direct
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.packed import planner as packed
from tilewright.backends.cpu.planning import cache, choice
from tilewright.backends.cpu.staged import planner as staged
from tilewright.machine.instruction_sets import InstructionSet
from tilewright.machine.processor import Processor

_PLANNERS = cache.MAKE_PLAN, choice.OFFER_DIRECT, choice.TAILOR_DIRECT, choice.LAY_OUT_DIRECT, choice.PLAN_STAGED


def for_any_thread(format: Format, isa: InstructionSet, pairing: int) -> list[tuple[Any, ...]]:
    """Each family and numbers that a product in this format can ask for under `contexts.without_hooks`."""
    return [
        *((each,) for each in (*_PLANNERS, engine.TINY_KERNEL)),
        *packed.every_kernel(format, isa, pairing),
        *direct.portable_kernels(format, isa),
        *staged.every_kernel(),
    ]


def load_for_any_thread(format: Format, processor: Processor, isa_name: str | None = None) -> int:
    """Load all of those. Returns the address of `gemm`."""
    tuned = tuning.record(processor, processor.instruction_set(isa_name))
    isa = ctypes.cast(tuned.isa, ctypes.py_object).value
    for family, *numbers in for_any_thread(format, isa, tuned.pairing):
        family.load(format, isa, *numbers)
    return engine.gemm.address()
