"""Run a product into a buffer first, a block of C at a time, and then add the buffer into C.

That serves a C whose strides the kernels cannot write, and float16, which must be rounded only once. It also serves
deep products: pieces of k go into buffers of their own, as a stack that the threads share out, and are then summed
in a fixed order, in float64.
"""

from tilewright.backends.cpu.formats import Lanes, Output
from tilewright.backends.cpu.records import Job, Matrix
from tilewright.jit import Pointer, Record, Value, Variable, Vectors, constant, loop, minimum, routine, spans, when
from tilewright.jit.pool import run_tasks
from tilewright.jit.scratch import scratch
from tilewright.jit.stopwatch import note_launch
from tilewright.jit.system import c_call

_ROWS_AT_ONCE = 16  # whose entries of a column-major C share cache lines


class _Buffers(Record):
    inner: Job  # whose C they are
    c: Matrix
    job: Pointer


@routine
def finish(lanes: Lanes, buffers: _Buffers, task: Value) -> None:
    """The pool's task: a few rows. With more than one element in `lanes`, the rows of C must be runs."""
    job, shape, c = Job(buffers.job), buffers.inner.program.shape.private(), buffers.c.private()
    format, count = lanes.format, shape.count
    staged, output = Lanes(lanes.isa, format.exact, lanes.count), Output(lanes, job.alpha, job.beta)
    wide = lanes.sums if format.integer else Vectors(8, lanes.count)
    first, elements = shape.c.matrix(buffers.inner.c, constant(0)), lanes.count // format.parts
    with spans(shape.n, elements) as (j, columns):
        mask = lanes.sums.first(columns * format.parts) if elements > 1 else None
        with loop(minimum((task + 1) * _ROWS_AT_ONCE, shape.m), task * _ROWS_AT_ONCE) as i:
            total = Variable(staged.load(first.at(i, j), mask).convert(wide.type))
            with loop(count, 1) as piece:
                total.set(lanes.add(total, staged.load(first.at(i, j) + piece * shape.c.step, mask).convert(wide.type)))
            output.write([(c.at(i, j), total.convert(lanes.sums.type), mask)])


@routine
def multiply_staged(job: Job, number: Value) -> None:
    """The pool's task: one product of the stack. The program's own shape is that of a block's pieces."""
    nest, outer, outcome = job.program.nest, job.program.nest.shape, job.outcome
    a, b, c = outer.matrices(job, number)
    buffers = _Buffers.local(inner=job, job=job.pointer)
    inner = buffers.inner
    block, shape = job.program.shape, inner.program.shape
    with scratch(block.count * block.c.step, outcome) as memory:
        with spans(outer.m, block.m, outcome.running) as (i, rows), spans(outer.n, block.n) as (j, columns):
            with when(job.program.symmetric != 0):
                c_call("memset", memory, 0, block.count * block.c.step)  # tiles below the diagonal are skipped
            inner.update(a=a.at(i, 0), b=b.at(0, j), c=memory, alpha=1, beta=0)
            shape.update(m=rows, n=columns)
            note_launch(nest.tasks, nest.threads)
            run_tasks(nest.task, inner.pointer, nest.tasks, nest.threads, outcome)
            buffers.c = c.starting_at(i, j)
            tasks = (rows + (_ROWS_AT_ONCE - 1)) // _ROWS_AT_ONCE
            run_tasks(nest.finish, buffers.pointer, tasks, nest.finish_threads, outcome)
