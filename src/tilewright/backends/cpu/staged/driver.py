"""Run a product into a buffer first, a block of C at a time, and then add the buffer into C.

That serves whatever the kernels cannot write: a C with awkward strides, a direct kernel's complex factors or triangle,
and float16 or whole numbers, which must be rounded only once. It also serves deep products: pieces of k go into
buffers of their own, as a stack that the threads share out, and are then summed in a fixed order, in float64.
"""

from tilewright.backends.cpu.counting import ceil_div
from tilewright.backends.cpu.formats import Format, Lanes, Output
from tilewright.backends.cpu.plans import StagedPlan
from tilewright.backends.cpu.records import LOWER, UPPER, Job, Matrix, Operands, Shape, columns_in
from tilewright.jit import (
    Pointer,
    Record,
    Value,
    Variable,
    Vectors,
    loop,
    maximum,
    minimum,
    routine,
    select,
    spans,
    when,
)
from tilewright.jit.pool import run_tasks
from tilewright.jit.scratch import scratch

_ROWS_AT_ONCE = 16  # whose entries of a column-major C share cache lines


class _Block(Record):
    """One block of C, and the buffers that hold its pieces."""

    shape: Shape  # whose C is the buffers
    buffers: Pointer
    c: Matrix
    top: Value
    left: Value
    triangle: Value
    factors: Operands


@routine
def finish(lanes: Lanes, buffered: Format, block: _Block, task: Value) -> None:
    """The pool's task: a few rows. With more than one element in `lanes`, the rows of C must be runs."""
    block = block.private()
    shape, c, factors, format, parts = block.shape, block.c, block.factors, lanes.format, lanes.format.parts
    staged, wide = (
        Lanes(lanes.isa, buffered, lanes.count),
        lanes.sums if format.integer else Vectors(8, lanes.count),
    )
    imaginary = (factors.alpha_imaginary, factors.beta_imaginary) if format.kind == "c" else None
    output = Output(lanes, factors.alpha, factors.beta, imaginary)
    first, elements = shape.c.matrix(block.buffers, 0), lanes.count // parts
    with spans(shape.n, elements) as (j, columns):
        # Only the rows in which these columns meet the triangle.
        diagonal, top, bottom = (
            block.left + j - block.top,
            task * _ROWS_AT_ONCE,
            minimum((task + 1) * _ROWS_AT_ONCE, shape.m),
        )
        top = select(block.triangle == LOWER, maximum(top, diagonal), top)
        with loop(select(block.triangle == UPPER, minimum(bottom, diagonal + columns), bottom), top) as i:
            mask = None
            if elements > 1:
                start, stop = columns_in(block.triangle, block.top + i, (block.left + j) * parts, parts)
                mask = lanes.sums.first(minimum(stop, columns * parts)) & ~lanes.sums.first(start)
            total = Variable(staged.load(first.at(i, j), mask).convert(wide.type))
            with loop(shape.count, 1) as piece:
                total.set(lanes.add(total, staged.load(first.at(i, j) + piece * shape.c.step, mask).convert(wide.type)))
            output.write([(c.at(i, j), total.convert(lanes.sums.type), mask)])


@routine
def multiply_staged(job: Job, number: Value) -> None:
    """The pool's task: one product of the stack."""
    plan, outcome = StagedPlan(job.plan), job.outcome
    a, b, c = plan.shape.matrices(job.operands, number)
    largest, inner_plan = plan.inner.grid.shape, plan.inner.private()
    inner, shape = job.for_plan(inner_plan), inner_plan.grid.shape
    with scratch(largest.count * largest.c.step, outcome) as buffers:
        with (
            spans(plan.shape.m, largest.m, outcome.running) as (i, rows),
            spans(plan.shape.n, largest.n) as (j, columns),
            when(((plan.triangle != UPPER) | (j + columns > i)) & ((plan.triangle != LOWER) | (i + rows > j))),
        ):
            inner.operands.update(
                a=a.at(i, 0), b=b.at(0, j), c=buffers, alpha=1, beta=0, alpha_imaginary=0, beta_imaginary=0
            )
            shape.update(m=rows, n=columns)  # A smaller block leaves some of the tasks empty.
            inner_plan.grid.launch.run(inner)
            block = _Block.local(shape=shape, buffers=buffers, c=c.starting_at(i, j), top=i, left=j)
            block.update(triangle=plan.triangle, factors=job.operands)
            run_tasks(plan.finish, block.pointer, ceil_div(rows, _ROWS_AT_ONCE), plan.finish_threads, outcome)
