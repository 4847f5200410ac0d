"""Finish a symmetric product by copying its upper triangle onto the lower, which makes the symmetry exact."""

from tilewright.backends.cpu.cost_model import threads_for
from tilewright.backends.cpu.counting import ceil_div
from tilewright.backends.cpu.plans import Plan
from tilewright.backends.cpu.records import Context, Problem, Stack
from tilewright.backends.cpu.tiles import Panel
from tilewright.jit import Pointer, Record, Value, Vectors, interleave, loop, minimum, routine, select, when
from tilewright.jit.outcome import Outcome
from tilewright.jit.pool import run_tasks
from tilewright.jit.stopwatch import kernel_phase

STRIP = 64  # rows of the upper triangle, which become a few cache lines in each row of the lower


class _Result(Record):
    data: Pointer
    stack: Stack
    side: Value


@routine
def mirror_upper_triangle(panel: Panel, context: Context, problem: Problem, plan: Plan, outcome: Outcome) -> None:
    """A plan's epilogue. The triangle is the upper one of the product as it ran, which may be transposed."""
    shape = problem.shape
    result = _Result.local(data=problem.operands.c, stack=shape.c, side=shape.n)
    with when(plan.swapped != 0):
        result.stack = shape.c.transposed()
    tasks, threads = (
        shape.count * ceil_div(shape.n, STRIP),
        threads_for(shape.count * shape.n * shape.n, context.threads),
    )
    with kernel_phase(0, 0):
        run_tasks(_mirror_strip.pointer(panel), result.pointer, tasks, threads, outcome)


@routine
def _mirror_strip(panel: Panel, result: _Result, task: Value) -> None:
    """The pool's task: a strip of rows. Squares of it are transposed in registers."""
    n, single, vectors, side = result.side, Vectors(panel.size, 1, integer=True), panel.vectors, panel.vectors.lanes
    c, top = result.stack.matrix(result.data, task // ceil_div(n, STRIP)), task % ceil_div(n, STRIP) * STRIP
    bottom = minimum(top + STRIP, n)
    by_rows = c.column_step == panel.size
    apart = select(by_rows, c.row_step, c.column_step)
    squared = select(by_rows | (c.row_step == panel.size), n - (n - bottom) % side, bottom)
    with loop(squared, bottom, step=side) as j, loop(bottom, top, step=side) as i:
        lines = interleave([vectors.load(c.at(i, j) + apart * line) for line in range(side)])
        for line, values in enumerate(lines):
            vectors.store(c.at(j, i) + apart * line, values)
    for start, stop in ((top, bottom), (squared, n)):
        with loop(stop, start) as j, loop(minimum(bottom, j), top) as i:
            single.store(c.at(j, i), single.load(c.at(i, j)))
