"""Plan a staged product: the block of C that its buffers hold, and the inner method's plan for that block."""

from collections.abc import Iterator
from typing import Any

from tilewright.backends.cpu.cost_model import Method, Outline, real, threads_for, total_cycles, whole
from tilewright.backends.cpu.counting import ceil_div, even_size, round_up
from tilewright.backends.cpu.formats import FLOAT64, Format, Lanes
from tilewright.backends.cpu.kernels import Family, Request, Variant
from tilewright.backends.cpu.plans import Algorithm, Plan
from tilewright.backends.cpu.records import WHOLE
from tilewright.backends.cpu.staged.driver import finish, multiply_staged
from tilewright.backends.cpu.tiles import Order
from tilewright.jit import Pointer, Value, call, maximum, minimum, quickly_compiled, select
from tilewright.jit.mathematics import exact
from tilewright.jit.system import CACHE_LINE
from tilewright.machine.instruction_sets import InstructionSet

_STAGING_BYTES = 16 << 20


@quickly_compiled
def plan_staged(
    format: Format,
    isa: InstructionSet,
    request: Request,
    outline: Outline,
    method: Method,
    pieces: Value,
    lay_out: Pointer,
    plan: Plan,
) -> None:
    """`lay_out` is the routine that fills in the method's own record, and k is cut into at most `pieces`."""
    shape, staged, threads = outline.shape, plan.main.staged, request.settings.threads
    size = select(outline.needs_float64_sums != 0, FLOAT64.size, format.exact.size)
    count, m, k, n = shape.count, shape.m, shape.k, shape.n
    # Each thread of a stack has its own buffer. One shared by all may be as large as several of those.
    outer = select(count >= 4 * threads, threads_for(total_cycles(format, shape, method, count), threads), 1)
    entries = _STAGING_BYTES * select(outer > 1, 1, minimum(threads, 16)) // (size * pieces)
    stays_in_cache = (method.algorithm != Algorithm.PACKED) & (pieces == 1)
    entries = select(stays_in_cache, minimum(entries, request.tuning.l2_bytes * threads // size), entries)
    columns = minimum(n, even_size(n, maximum(entries // m, whole(exact("sqrt", real(entries)))), method.nr))
    rows = minimum(m, even_size(m, entries // columns, method.mr))
    depth = select(pieces == 1, k, round_up(ceil_div(k, pieces), 16))

    block = outline.private().update(triangle=select((rows == m) & (columns == n), outline.triangle, WHOLE))
    block.shape.update(count=select(k > 0, ceil_div(k, maximum(depth, 1)), 1), m=rows, k=depth, n=columns)
    block.shape.a.step, block.shape.b.step = depth * shape.a.column_step, depth * shape.b.row_step
    block.shape.c.update(step=round_up(rows * columns * size, CACHE_LINE), row_step=columns * size, column_step=size)
    method.cycles = method.cycles * rows * columns / (real(m) * n * pieces)
    inner_threads, grid = select(outer == 1, threads, 1), staged.inner.grid
    grid.update(is_staged=1, whole_depth=k)
    call(lay_out, request, block, shape, method, inner_threads, staged.inner)
    request.stop_if_failed()
    # One call of a kernel takes products of one depth, and the last piece may be short.
    regions = ceil_div(rows, grid.region_rows) * ceil_div(columns, grid.region_columns)
    grid.update(batch=1).launch.tasks = regions * block.shape.count

    staged.launch.update(algorithm=Algorithm.STAGED, task=multiply_staged.pointer(), tasks=count, threads=outer)
    staged.update(
        shape=shape, triangle=outline.triangle, finish_threads=threads_for(rows * columns * pieces // 2, inner_threads)
    )
    staged.finish = FINISH.find(
        request, (shape.c.order(format.size) == Order.ROWS) & (n > 1), outline.needs_float64_sums
    )
    plan.busiest.update(tasks=select(outer > 1, count, grid.launch.tasks), threads=maximum(outer, grid.launch.threads))


@Family
def FINISH(format: Format, isa: InstructionSet, has_runs: int, from_float64: int) -> Variant:
    lanes = Lanes(isa, format, isa.vector_bytes // format.sum_size if has_runs else format.parts)
    return finish, lanes, FLOAT64 if from_float64 else format.exact


def every_kernel() -> Iterator[tuple[Any, ...]]:
    yield from ((FINISH, 0, 0), (FINISH, 1, 0))
