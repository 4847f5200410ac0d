"""Python's view of a plan that generated code has made. Nothing here decides anything."""

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

from tilewright.backends.cpu import kernels
from tilewright.backends.cpu.cost_model import Outline
from tilewright.backends.cpu.direct.stacks import StackKernel
from tilewright.backends.cpu.direct.tiling import DirectKernel
from tilewright.backends.cpu.formats import FORMATS, Format
from tilewright.backends.cpu.kernels import Request, Variant
from tilewright.backends.cpu.planning.cache import MAKE_PLAN
from tilewright.backends.cpu.plans import Algorithm, Plan
from tilewright.backends.cpu.records import Shape
from tilewright.backends.cpu.tiles import Tile
from tilewright.jit.outcome import OK, Outcome


class PlanSummary(NamedTuple):
    """Its records have the fields of those in `plans`, as plain Python values."""

    variant: Variant  # of the routine that does the arithmetic away from the edges
    grid: Any  # of the packed or direct method, whether or not that lies inside another algorithm
    whole: Any  # the `Shape` that the plan covers, as it runs
    swapped: bool
    staging: Any  # the `Launch` of a staged plan, or None
    levels: int  # of Strassen
    mirrors: bool
    packs_b: bool
    why_unpaired: int | None  # for the packed method
    calls_until_specialised: int

    @property
    def kernel(self) -> Tile | DirectKernel | StackKernel:
        return self.variant[1]  # type: ignore[no-any-return]

    @property
    def is_paired(self) -> bool:
        return self.why_unpaired == 0


def summarise(address: int) -> PlanSummary:
    """Of the `Plan` at this address, which need not outlast the call."""
    plan = Plan.layout.from_buffer_copy(Plan.layout.from_address(address))
    main, algorithm = plan.main, plan.main.launch.algorithm
    staging = main.staged if algorithm == Algorithm.STAGED else None
    strassen = main.strassen if algorithm == Algorithm.STRASSEN else None
    method = staging.inner if staging else main.method
    packed = strassen.inner if strassen else method.packed if method.grid.launch.algorithm == Algorithm.PACKED else None
    grid = (packed or method).grid
    return PlanSummary(
        variant=kernels.origin(packed.kernels.whole if packed else method.direct.kernel),
        grid=_plain(grid),
        whole=_plain((staging or strassen or grid).shape),
        swapped=bool(plan.swapped),
        staging=staging and _plain(staging.launch),
        levels=strassen.levels if strassen else 0,
        mirrors=bool(plan.epilogue and not strassen),
        packs_b=bool(packed or method.direct.pack_b),
        why_unpaired=packed.why_unpaired if packed else None,
        calls_until_specialised=plan.calls_until_specialised,
    )


def _plain(record: Any) -> Any:
    if not isinstance(record, ctypes.Structure):
        return record
    return SimpleNamespace(**{field[0]: _plain(getattr(record, field[0])) for field in record._fields_})


def plan_only(context: Any, format: Format, outline: Any, is_hot: bool = False) -> PlanSummary:
    """Plan an `Outline.layout` under a `Context.layout`, and load its kernels, but run nothing."""
    outcome, plan, scratch = Outcome.layout(OK), Plan.layout(), Outline.layout.from_buffer_copy(outline)
    request = Request.layout(ctypes.addressof(context), ctypes.addressof(outcome), FORMATS.index(format), is_hot)
    make_plan = MAKE_PLAN.load(*kernels.target_of(ctypes.addressof(request)))
    ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(make_plan)(*map(ctypes.addressof, (request, scratch, plan)))
    if outcome.status != OK:
        raise LookupError("a kernel that this plan needs has not been loaded, and the context cannot compile it")
    return summarise(ctypes.addressof(plan))


def dense_outline(format: Format, count: int, m: int, k: int, n: int, orders: str = "CCC") -> Any:
    """An `Outline.layout` for stacks of A, B and C with no gaps, each in the order "C" or "F"."""
    stacks = (
        (
            rows * columns * format.size,
            *((columns * format.size, format.size) if order == "C" else (format.size, rows * format.size)),
        )
        for order, (rows, columns) in zip(orders, ((m, k), (k, n), (m, n)), strict=True)
    )
    return Outline.layout(Shape.layout(count, m, k, n, *stacks))
