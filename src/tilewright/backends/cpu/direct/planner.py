"""Plan a direct method that has won: decide how closely its kernel is to fit the shape, and fill in its record.

A kernel takes far longer to compile than a small product takes to run. So there are four kinds, which all sum in the
same order:

| Kernel | For | What it is compiled for |
|---|---|---|
| portable | a caller that cannot compile | any shape: there are so few that all can be loaded beforehand |
| general | a shape's first calls | a few common tiles |
| fitted | a product so long that one call repays a compile | the best tile |
| exact | a shape whose calls have taken as long as a compile | its strides, depth and edges too |
"""

from collections.abc import Iterator
from typing import Any

from tilewright.backends.cpu.cost_model import Method, Outline, real, total_cycles, whole
from tilewright.backends.cpu.counting import ceil_div, round_up
from tilewright.backends.cpu.direct import specialised
from tilewright.backends.cpu.direct.costs import can_interleave
from tilewright.backends.cpu.direct.driver import sweep_region
from tilewright.backends.cpu.direct.tiling import Loads, general_kernel, has_quick_masks, most_accumulators
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.grid import share_out
from tilewright.backends.cpu.kernels import Family, Request, Variant
from tilewright.backends.cpu.packing import pack
from tilewright.backends.cpu.plans import Algorithm, DirectPlan, DirectVariant, Plan
from tilewright.backends.cpu.records import WHOLE, Shape, sign_of
from tilewright.backends.cpu.tiles import Content, Order, Panel, order_of
from tilewright.jit import Value, constant, either, maximum, minimum, quickly_compiled, return_, select, when
from tilewright.jit.system import CACHE_LINE
from tilewright.machine.instruction_sets import InstructionSet

_CALL_CYCLES = 3000
_EXACT_CYCLES, _EXACT_DEPTH = 3_000_000, 64  # past both, a product spends too little on its edges and on starting tiles
_EXACT_SIDE = 64  # of a C so narrow that many of its tiles are edges
_BRIEF_CYCLES = 20_000  # too few to go through the pool for, or to look for Ctrl-C midway
_MOST_WORK_IN_A_CALL = 1 << 28  # multiply-adds, which Ctrl-C can wait for
_FIELDS = [name for name, _ in DirectVariant.layout._fields_]


@quickly_compiled
def tailor(
    format: Format,
    isa: InstructionSet,
    request: Request,
    asked: Outline,
    outline: Outline,
    method: Method,
    pieces: Value,
    plan: Plan,
) -> None:
    """Settle the method's kernel. `outline` is the product as the method runs it, which may be transposed."""
    shape, variant = outline.shape, method.variant
    is_hot = (request.is_hot != 0) | (request.tuning.compile_cycles == 0)
    storing = select(variant.dots != 0, 12 * real(shape.count) * shape.m * shape.n, 0)  # singly, in a general kernel
    cycles = whole(total_cycles(format, shape, method, shape.count) + storing) + _CALL_CYCLES
    # Waiting for as many calls as a compile takes costs at most twice the best choice.
    calls = select(is_hot, 0, request.tuning.compile_cycles // cycles)
    has_slow_edges = (minimum(shape.m, shape.n) <= _EXACT_SIDE) & (not has_quick_masks(isa))
    gains = (method.cycles < _EXACT_CYCLES) | (method.kc <= _EXACT_DEPTH) | has_slow_edges
    with either(request.may_compile) as (compiles, cannot):
        with cannot:
            _make_portable(format, isa, variant)
        with compiles:
            with when(calls == 0):
                request.ask_python(specialised.offer_stack_kernel, asked, method)
                with when(method.algorithm == Algorithm.ACROSS_THE_STACK):
                    outline.copy_of(asked)
                    return_()
            with when(calls > 0):
                _generalise(format, isa, variant)
            # Other shapes share a fitted kernel, so one call repays it. An exact one waits for a second.
            plan.calls_until_specialised = select(gains & ~is_hot, maximum(calls, 1), calls)
            method.wants_exact_kernel = gains & is_hot
            _interleave_if_useful(format, isa, outline, method, pieces)
    columns = select(variant.dots != 0, variant.across, variant.across * variant.lanes // format.parts)
    method.update(mr=variant.rows, nr=columns)


def _is_by_columns(variant: DirectVariant) -> Value:
    return (variant.loads == Loads.GATHERED) | (variant.loads == Loads.TRANSPOSED)


def _generalise(format: Format, isa: InstructionSet, variant: DirectVariant) -> None:
    general, rows, across = general_kernel(format, isa), variant.rows, variant.across
    variant.update(prefetches_a=0, prefetches_c=0)
    with when((variant.ways == 1) & ~((variant.loads == Loads.STREAMED) & (rows == 1))):  # Of the others there are few.
        with either(_is_by_columns(variant)) as (gathers, loads_vectors):
            with gathers:
                variant.update(rows=4, across=1)
            with loads_vectors:
                is_tall, is_wide = (across == 1) & (variant.dots == 0) & (rows > 4), (rows <= 2) & (across > 2)
                variant.rows = select(is_tall, 8 // format.parts, select(is_wide, 2, general.rows))
                variant.across = select(across == 1, 1, select(is_wide, 2 * general.across, general.across))
                variant.update(lanes=general.lanes, unroll=1)


def _portable_variants(format: Format, isa: InstructionSet) -> Iterator[dict[str, int]]:
    """One for each order of summing and each way of loading B."""
    general = general_kernel(format, isa)
    for dots, every_ways, every_loads in (
        (
            0,
            [ways for ways in (1, 2, 4, 8) if ways * format.parts <= 8],
            (Loads.IN_PLACE, Loads.PACKED, Loads.GATHERED),
        ),
        (1, (1, 2, 4), (Loads.IN_PLACE, Loads.PACKED)),
    ):
        for ways in every_ways:
            for loads in every_loads:
                across = general.across if ways == 1 and loads is not Loads.GATHERED else 1
                tile = {"rows": min(general.rows, 8 // (ways * format.parts)), "across": across, "lanes": general.lanes}
                yield dict.fromkeys(_FIELDS, 0) | tile | {"dots": dots, "ways": ways, "loads": loads, "unroll": 1}


def _make_portable(format: Format, isa: InstructionSet, variant: DirectVariant) -> None:
    def kind(dots: Any, ways: Any, loads: Any) -> Any:
        return (ways * 2 + dots) * len(Loads) + loads

    loads = select(variant.loads == Loads.STREAMED, Loads.IN_PLACE, variant.loads)
    loads = select(_is_by_columns(variant), Loads.GATHERED, loads)
    wanted, rows, across = kind(variant.dots, variant.ways, loads), constant(0), constant(0)
    for portable in _portable_variants(format, isa):
        is_it = wanted == kind(portable["dots"], portable["ways"], portable["loads"])
        rows, across = select(is_it, portable["rows"], rows), select(is_it, portable["across"], across)
    variant.update(rows=rows, across=across, loads=loads, lanes=general_kernel(format, isa).lanes)
    variant.update(unroll=1, prefetches_a=0, prefetches_b=0, prefetches_c=0)


def _interleave_if_useful(format: Format, isa: InstructionSet, outline: Outline, method: Method, pieces: Value) -> None:
    """A C of a few rows whose columns follow each other is written in place by one tile that holds all those rows."""
    shape, variant = outline.shape, method.variant
    is_dense = (shape.c.order(format.size) == Order.COLUMNS) & (shape.c.column_step == shape.m * format.size)
    is_useful = is_dense & (variant.dots == 0) & (pieces == 1) & (outline.triangle == WHOLE)
    with when(is_useful & can_interleave(format, shape, method)):
        across = minimum(variant.across, most_accumulators(format, isa) // shape.m)
        variant.update(rows=shape.m, across=across, interleaves=1, prefetches_c=0)


@quickly_compiled
def lay_out(
    format: Format,
    isa: InstructionSet,
    request: Request,
    outline: Outline,
    whole_shape: Shape,
    method: Method,
    threads: Value,
    plan: DirectPlan,
) -> None:
    """Fill in the plan. If the outline is only a staged block of the product, the edges are those of `whole_shape`."""
    shape, grid, variant, columns = outline.shape, plan.grid, method.variant, method.nr
    outline.update(triangle=WHOLE)  # Staging leaves the other triangle alone.
    most_rows = _MOST_WORK_IN_A_CALL // (method.kc * minimum(shape.n, maximum(method.most_columns, columns)))
    share_out(format, outline, method, most_rows, threads, grid)
    packs = variant.loads == Loads.PACKED
    grid.launch.task = TASK.find(request, packs)
    plan.update(variant=variant, kernel=method.stack_kernel, chunk=method.chunk, ahead=method.ahead)
    plan.update(a_sign=sign_of(outline.conjugates_a), b_sign=sign_of(outline.conjugates_b))
    is_one_block = (grid.launch.tasks == 1) & (grid.kc >= shape.k) & (grid.nc >= shape.n)
    plan.is_brief = is_one_block & ~packs & (shape.count * method.cycles < _BRIEF_CYCLES)

    width = select(variant.dots != 0, 1, columns)  # of a panel of B
    panel_bytes = round_up(method.kc * width * format.size, CACHE_LINE)
    with when(packs):
        plan.update(panel_step=panel_bytes)
        plan.packed_b.update(
            row_step=width * format.size, column_step=select(variant.dots != 0, panel_bytes, format.size)
        )
        grid.workspace = ceil_div(grid.nc, width) * panel_bytes
    with when(method.wants_exact_kernel != 0):
        request.ask_python(specialised.offer_exact_kernel, whole_shape, plan)
    with when(plan.kernel.address == 0):
        widens = (grid.is_staged != 0) & (format is not format.exact)
        plan.kernel = KERNEL.find(request, widens, *(getattr(variant, name) for name in _FIELDS))
    with when(packs & (plan.pack_b.address == 0)):
        order = order_of(shape.b.column_step, shape.b.row_step, format.size)
        divided_width = (select(variant.dots != 0, 1, x) for x in (variant.across, variant.lanes // format.parts))
        plan.pack_b = PACK.find(request, *divided_width, select(variant.dots != 0, Order.SCATTERED, order))


@Family
def TASK(format: Format, isa: InstructionSet, packs: int) -> Variant:
    return sweep_region, bool(packs)


@Family
def KERNEL(format: Format, isa: InstructionSet, widens: int, *variant: int) -> Variant:
    return specialised.variant_of(specialised.kernel_for(format, isa, bool(widens), DirectVariant.layout(*variant)))


@Family
def PACK(format: Format, isa: InstructionSet, vectors: int, elements: int, order: int) -> Variant:
    return pack, Panel(isa, format.size, vectors * elements, Content.INTEGER), Order(order)


def portable_kernels(format: Format, isa: InstructionSet) -> Iterator[tuple[Any, ...]]:
    """Each family and numbers that `lay_out` can ask for in a context without a compile hook."""
    yield from ((TASK, 0), (TASK, 1), (PACK, 1, 1, Order.SCATTERED))
    for variant in _portable_variants(format, isa):
        yield from ((KERNEL, widens, *variant.values()) for widens in {0, int(format is not format.exact)})
        if variant["loads"] is Loads.PACKED and not variant["dots"]:
            yield from ((PACK, variant["across"], variant["lanes"] // format.parts, order) for order in Order)
