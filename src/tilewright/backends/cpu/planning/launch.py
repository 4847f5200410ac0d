"""Turn a plan into the record that generated code runs, compiling the kernels that it needs and no others."""

from dataclasses import replace
from typing import Any

from tilewright.backends.cpu.direct.dots import multiply_dots
from tilewright.backends.cpu.direct.driver import sweep_region
from tilewright.backends.cpu.direct.rows import multiply_rows
from tilewright.backends.cpu.direct.stacks import StackKernel, multiply_stack
from tilewright.backends.cpu.direct.tiling import DirectKernel, Loads
from tilewright.backends.cpu.formats import Lanes
from tilewright.backends.cpu.packed import guard, panel_statistics
from tilewright.backends.cpu.packed.classical import multiply_panels
from tilewright.backends.cpu.packed.conversion import Side, needs_conversion, pack_converted
from tilewright.backends.cpu.packed.driver import multiply_region
from tilewright.backends.cpu.packed.mirror import STRIP, mirror
from tilewright.backends.cpu.packed.update import update
from tilewright.backends.cpu.packing import pack, pack_exact
from tilewright.backends.cpu.planning.methods import Method
from tilewright.backends.cpu.planning.problem import Problem, Steps, ceil_div, first_and_last, round_up
from tilewright.backends.cpu.planning.tasks import Plan, Staging
from tilewright.backends.cpu.records import Packing, Program
from tilewright.backends.cpu.staged.driver import finish, multiply_staged
from tilewright.backends.cpu.strassen.recursion import multiply_strassen
from tilewright.backends.cpu.tiles import Content, Order, Panel, Tile
from tilewright.backends.cpu.tuning import Pairing
from tilewright.jit import Routine
from tilewright.jit.system import CACHE_LINE
from tilewright.machine.instruction_sets import InstructionSet

_BRIEF_CYCLES = 20_000  # too few to hand over the GIL for, or to look for Ctrl-C midway
_MOST_EXACT_KERNELS = 1024  # of some 10 kB each, which are never freed

_exact_kernels: set[tuple[DirectKernel, int, int]] = set()


def program(plan: Plan) -> Any:
    """A `Program.layout` for the plan."""
    record = Program.layout(
        shape=_shape(plan.problem),
        swapped=plan.swapped,
        accumulates=plan.accumulates,
        patience=plan.patience,
        tasks=plan.tasks,
        threads=plan.threads,
        batch=plan.batch,
        region_rows=plan.region_rows,
        region_columns=plan.region_columns,
    )
    if plan.method is None:
        assert plan.isa
        record.task = mirror.address(Panel(plan.isa, plan.problem.format.size, STRIP, Content.INTEGER))
        return record
    record.kc, record.nc, kernel = plan.method.kc, plan.nc, plan.method.kernel
    if isinstance(kernel, Tile):
        _describe_packed(record, plan, plan.method, kernel)
    elif isinstance(kernel, StackKernel):
        record.task, record.kernels.whole = sweep_region.address(False), _address(kernel)
    else:
        _describe_direct(record, plan, plan.method, kernel)
    if plan.staging:
        _describe_staging(record, plan.staging, kernel.isa)
    if plan.divided:
        _describe_strassen(record, plan.divided, plan.levels, kernel.isa)
    return record


def main_kernel(
    kernel: Tile | DirectKernel | StackKernel, form: Pairing | None = None
) -> tuple[Routine[..., Any], *tuple[Any, ...]]:
    """The routine that does the arithmetic away from the edges, and then its variant."""
    if isinstance(kernel, Tile):
        return (guard.multiply_guarded, kernel, form) if form else (multiply_panels, kernel, kernel)
    if isinstance(kernel, StackKernel):
        return multiply_stack, kernel
    return multiply_dots if kernel.dots else multiply_rows, kernel


def _address(kernel: Tile | DirectKernel | StackKernel, form: Pairing | None = None) -> int:
    routine, *variant = main_kernel(kernel, form)
    return routine.address(*variant)


def _shape(problem: Problem) -> tuple[Any, ...]:
    return problem.count, problem.m, problem.k, problem.n, problem.a, problem.b, problem.c


def _claim_room(sweep: DirectKernel, b: Steps) -> bool:
    """Count an exact kernel, with its packing of such a B, against the limit. False if that is reached."""
    if len(_exact_kernels) < _MOST_EXACT_KERNELS:
        _exact_kernels.add((sweep, b.row, b.column))
    return (sweep, b.row, b.column) in _exact_kernels


def _describe_direct(record: Any, plan: Plan, method: Method, sweep: DirectKernel) -> None:
    b, size, packs = plan.problem.b, sweep.format.size, sweep.loads is Loads.PACKED
    record.task, record.chunk = sweep_region.address(packs), method.chunk
    exact = sweep.exact if sweep.exact and _claim_room(sweep, b) else None
    record.kernels.whole = _address(replace(sweep, exact=exact))
    record.b.tile_step, record.b.ahead = sweep.columns * b.column, method.ahead
    one_block = plan.tasks == 1 and method.kc >= plan.problem.k and plan.nc >= plan.problem.n and not plan.staging
    record.brief = one_block and not packs and plan.problem.count * method.cycles < _BRIEF_CYCLES
    if packs:
        width, step, (row_step, column_step) = sweep.panels(method.kc)
        panel, order = Panel(sweep.isa, size, width, Content.INTEGER), b.transposed.order(size)
        order = Order.SCATTERED if sweep.dots else order
        if exact and exact.depth:
            copy = pack_exact.address(panel, order, exact.depth, (b.column, b.row))
        else:
            copy = pack.address(panel, order, False)
        record.b = Packing.layout(
            copy=copy,
            panel_step=step,
            tile_step=step * sweep.columns // width,
            row_step=row_step,
            column_step=column_step,
        )
        record.workspace = ceil_div(plan.nc, width) * step


def _packing(plan: Plan, method: Method, panel: Panel, side: Side, lines: Steps) -> Any:
    format, order = plan.problem.format, lines.order(plan.problem.format.size)
    header = panel_statistics.header_bytes(panel) if method.form else CACHE_LINE
    steps = method.kc * format.parts // panel.content.fold
    converts = needs_conversion(format, side, order)
    return Packing.layout(
        copy=pack_converted.address(panel, format, side, order) if converts else pack.address(panel, order, False),
        add=pack.address(panel, order, True) if plan.levels else None,
        panel_step=header + round_up(steps * panel.width * panel.size, CACHE_LINE),
        header=header,
    )


def _micro_kernel(method: Method, tile: Tile, rows: int, columns: int) -> int:
    part = tile.covering(rows, columns)
    if part == tile:
        return _address(tile, method.form)
    if not method.form:
        return multiply_panels.address(tile, part)
    return guard.multiply_unpaired.address(tile, part)  # half a tile is too few accumulators to pair


def _describe_packed(record: Any, plan: Plan, method: Method, tile: Tile) -> None:
    problem, format = plan.problem, plan.problem.format
    whole, output = (plan.staging.problem, format.exact) if plan.staging else (problem, format)
    order = problem.c.order(output.size)
    record.task = multiply_region.address(tile, output, order)
    record.update_tile = update.address(tile, output, order, plan.levels > 0)
    record.symmetric = problem.symmetric
    m, n = whole.m, whole.n * format.parts
    heights, widths = first_and_last(m, tile.mr), first_and_last(n, tile.nr)
    record.kernels = tuple(_micro_kernel(method, tile, rows, columns) for rows in heights for columns in widths)

    record.a = _packing(plan, method, tile.a, "a", problem.a)
    record.b = _packing(plan, method, tile.b, "b", problem.b.transposed)
    # Neighbouring rows of a column-major A share cache lines and pages, so more of them are packed together.
    record.rows_at_once = tile.mr if problem.a.order(format.size) is Order.ROWS else 256 // tile.size
    record.b_offset = tile.bytes
    record.a_offset = record.b_offset + plan.nc * format.parts // tile.nr * record.b.panel_step
    packed_rows = plan.region_rows if plan.region_columns > plan.nc else record.rows_at_once
    record.workspace = record.a_offset + packed_rows // tile.mr * record.a.panel_step


def _describe_staging(record: Any, staging: Staging, isa: InstructionSet) -> None:
    problem, format = staging.problem, staging.problem.format
    runs = problem.c.order(format.size) is Order.ROWS and problem.n > 1
    lanes = Lanes(isa, format, isa.vector_bytes // format.sum_size if runs else format.parts)
    inner = record.task, record.tasks, record.threads
    record.nest = (_shape(problem), *inner, finish.address(lanes), staging.finish_threads)
    record.task, record.tasks, record.threads = multiply_staged.address(), problem.count, staging.threads


def _describe_strassen(record: Any, problem: Problem, levels: int, isa: InstructionSet) -> None:
    lanes = Lanes(isa, problem.format, isa.vector_bytes // problem.format.size)
    record.nest = (_shape(problem), record.task, record.tasks, record.threads)
    record.task, record.tasks, record.steps = multiply_strassen.address(lanes, levels), 1, 7**levels
