"""What explanations of products and of stencils on the CPU share."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

from tilewright import settings
from tilewright.backends.cpu.cost_model import byte_rate
from tilewright.explanation.report import Bound
from tilewright.jit import Routine
from tilewright.machine import cores
from tilewright.machine.instruction_sets import InstructionSet
from tilewright.machine.processor import this_processor


def device(isa: InstructionSet) -> str:
    return f"cpu ({this_processor().core}, {isa.name})"


def bound(operations: int, size: int, per_lane: int, lanes: int) -> Bound:
    """By the planner's model of a core: two vector instructions in a cycle, of `per_lane` operations a lane."""
    return Bound(operations, size, 2 * per_lane * lanes / byte_rate(size))


def sources(kernel: Routine[..., Any], *variant: Hashable) -> dict[str, Callable[[], str]]:
    return {"assembly": partial(kernel.assembly, *variant), "llvm": partial(kernel.llvm_ir, *variant)}


def advice_on_settings(isa: InstructionSet, threads: int) -> Iterator[str]:
    if isa != (widest := this_processor().instruction_set(None)):
        yield f"this CPU has {widest.name}: leave the isa setting out"
    if threads == settings.current().threads and threads < cores.default_threads():
        yield f"the threads setting holds it to {threads} of {cores.default_threads()} usable cores"
