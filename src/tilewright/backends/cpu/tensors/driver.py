"""The loops round the engine that contract two tensors.

Every axis is cut into pieces, and one piece of each makes a *box*, which is a stack of matrix products. The engine
reads a tensor's part of the box where it lies if its strides make it a stack of matrices. If they do not, that part is
packed into a buffer that stays in the cache, so no tensor is ever copied as a whole.

    for each box of C, as a task:
        for each box along the summed axes:   pack A and B if they need it, multiply, and add to C or its buffer
        unpack C if it needs it

The boxes do not depend on the number of threads, so neither does any bit of the result.
"""

from tilewright.backends.cpu.cost_model import THREAD_CYCLES, threads_for
from tilewright.backends.cpu.counting import round_up
from tilewright.backends.cpu.engine import gemm
from tilewright.backends.cpu.records import Context, Problem
from tilewright.backends.cpu.tensors.copying import KERNEL_LEVELS, Level, merge
from tilewright.jit import (
    INDEX,
    Pointer,
    Record,
    Value,
    Variable,
    call,
    constant,
    either,
    loop,
    minimum,
    pick,
    quickly_compiled,
    routine,
    select,
    stack_array,
    when,
)
from tilewright.jit.outcome import OK, Outcome
from tilewright.jit.pool import run_tasks
from tilewright.jit.scratch import scratch
from tilewright.jit.stopwatch import kernel_phase

STACK, M, K, N = range(4)  # the groups of axes, in the order of the lengths in a `Shape`
SIDES = ((M, K), (K, N), (M, N))  # the groups along the rows and the columns of A, B and C
IN_PLACE = -1
_MOST_AXES = 64  # Each has a length of 2 or more, so more of them could never be finished.


class Triple(Record):
    """One number for each tensor."""

    a: Value
    b: Value
    c: Value

    def __getitem__(self, tensor: int) -> Value:
        return self.pointer.to(INDEX)[tensor]


class Axis(Record):
    length: Value
    extent: Value  # in one box
    pieces: Value
    period: Value  # how many boxes go by before the next piece
    group: Value
    steps: Triple
    levels: Triple  # its place among the loops that copy each tensor


class Contraction(Record):
    problem: Problem  # with the steps that the engine sees, in a tensor or in its buffer
    axes: Pointer  # Those of one group are listed from the innermost outwards.
    axis_count: Value
    buffers: Triple  # where each starts in the workspace, or IN_PLACE
    workspace: Value
    is_interleaved: Value  # whether the kernel of `interleaved` takes the place of the engine
    tasks: Value  # the boxes of C
    summed_boxes: Value  # for each box of C
    parts: Value  # Those are cut into this many parts, each of which is summed into a C of its own.
    part_step: Value
    cycles: Value


class Job(Record):
    contraction: Pointer
    tensors: Triple
    context: Context
    copy: Pointer  # These two kernels are found only if a step needs them.
    interleaved: Pointer
    shared_outcome: Pointer


class _Copy(Record):
    kernel: Pointer
    levels: Pointer
    count: Value
    source: Pointer
    target: Pointer


@quickly_compiled
def _copy_slice(copy: _Copy, task: Value) -> None:
    last = Level.element(copy.levels, copy.count - 1)
    call(copy.kernel, copy.levels, copy.count - 1, *last.at(task, copy.source, copy.target))


@routine
def _copy(job: Job, levels: Pointer, source: Pointer, target: Pointer) -> None:
    count, threads = merge(levels, Contraction(job.contraction).axis_count), job.context.threads
    with kernel_phase(1, 1), either((threads > 1) & (count > KERNEL_LEVELS)) as (shared, alone):
        with shared:
            copy = _Copy.local(kernel=job.copy, levels=levels, count=count, source=source, target=target)
            slices = Level.element(levels, count - 1).length
            run_tasks(_copy_slice.pointer(), copy.pointer, slices, threads, Outcome(job.shared_outcome))
        with alone:
            call(job.copy, levels, count, source, target)


def _locate(job: Job, box: Value, problem: Problem, levels: list[Pointer]) -> list[Pointer]:
    """Fill in the sides of one box and the levels that would copy it, and return its corner in each tensor."""
    plan, shape = Contraction(job.contraction), problem.shape
    sides, corners = shape.place("count"), [Variable(job.tensors[tensor]) for tensor in range(3)]
    shape.update(count=1, m=1, k=1, n=1)
    with loop(plan.axis_count) as number:
        axis = Axis.element(plan.axes, number)
        start = box // axis.period % axis.pieces * axis.extent
        extent = minimum(axis.length - start, axis.extent)
        for tensor, stack in enumerate((shape.a, shape.b, shape.c)):
            corners[tensor].add(start * axis.steps[tensor])
            along = {STACK: stack.step, SIDES[tensor][0]: stack.row_step, SIDES[tensor][1]: stack.column_step}
            buffer_step = sides[axis.group] * pick(axis.group, [along.get(group, 0) for group in range(4)])
            source, target = (axis.steps[tensor], buffer_step)[:: -1 if tensor == 2 else 1]
            level = Level.element(levels[tensor], axis.levels[tensor])
            level.update(length=select(buffer_step == 0, 1, extent), source_step=source, target_step=target)
        sides[axis.group] *= extent
    return [Pointer.at(corner) for corner in corners]


@routine
def _multiply_boxes(job: Job, task: Value) -> None:
    """The pool's task: one box of C."""
    plan, outcome = Contraction(job.contraction), Outcome(job.shared_outcome)
    problem, part = plan.problem.private(), task // plan.tasks
    first, stop = (plan.summed_boxes * bound // plan.parts for bound in (part, part + 1))
    levels = [stack_array(INDEX, Level.words * _MOST_AXES) for _ in range(3)]
    with scratch(plan.workspace, outcome) as workspace, loop(stop, first, only_while=outcome.running) as box:
        corners = _locate(job, task % plan.tasks * plan.summed_boxes + box, problem, levels)
        corners[2] += part * plan.part_step
        is_packed = [plan.buffers[tensor] != IN_PLACE for tensor in range(3)]
        a, b, c = places = [
            Pointer.at(select(is_packed[tensor], workspace.address + plan.buffers[tensor], corners[tensor].address))
            for tensor in range(3)
        ]
        for tensor in range(2):
            with when(is_packed[tensor]):
                _copy(job, levels[tensor], corners[tensor], places[tensor])
        problem.operands.update(a=a, b=b, c=c, beta=select(box > first, 1.0, 0.0))
        with either(plan.is_interleaved != 0) as (interleaved, stacked):
            with interleaved, kernel_phase(1, 1):
                call(job.interleaved, problem)
                outcome.poll()
            with stacked, when((status := gemm(job.context, problem)) != OK):
                outcome.fail(status)
        with when(is_packed[2] & (box == stop - 1)):
            _copy(job, levels[2], c, corners[2])


@routine
def contract(job: Job) -> None:
    """The threads share out the tasks, unless that would leave many idle and one box has enough work for them all."""
    plan, job = Contraction(job.contraction), job.private()
    threads, tasks = threads_for(plan.cycles, job.context.threads), plan.tasks * plan.parts
    is_uneven = 5 * tasks < 4 * round_up(tasks, threads)
    shares_boxes = is_uneven & (plan.cycles // (plan.tasks * plan.summed_boxes) >= threads * THREAD_CYCLES)
    shares_boxes &= plan.is_interleaved == 0
    with when(~shares_boxes & (tasks > 1)):
        job.context.threads = constant(1)
    outer = select(shares_boxes, 1, threads)
    run_tasks(_multiply_boxes.pointer(), job.pointer, tasks, outer, Outcome(job.shared_outcome))
    with kernel_phase(tasks, outer):  # The boxes have timed themselves.
        pass
