"""The loops round the engine that contract two tensors.

Every axis is cut into pieces, and one piece of each makes a *box*, which is a stack of matrix products. The engine
reads a tensor's part of the box where it lies if its strides make it a stack of matrices. If they do not, that part is
packed into a buffer that stays in the cache, so no tensor is ever copied as a whole.

    for each box of C, as a task:
        for each box along the summed axes:   pack A and B if they need it, multiply, and add to C or its buffer
        unpack C if it needs it

The boxes do not depend on the number of threads, so neither does any bit of the result.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from tilewright.backends.cpu import contexts
from tilewright.backends.cpu.cost_model import THREAD_CYCLES, threads_for
from tilewright.backends.cpu.counting import round_up
from tilewright.backends.cpu.engine import gemm
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.records import Context, Problem
from tilewright.backends.cpu.tensors.copying import COPY, KERNEL_LEVELS, Level, merge
from tilewright.jit import (
    INDEX,
    Pointer,
    Record,
    Value,
    Variable,
    call,
    either,
    loop,
    minimum,
    pick,
    quickly_compiled,
    return_,
    routine,
    select,
    stack_array,
    when,
)
from tilewright.jit.arrays import Array
from tilewright.jit.interpreter import gil_released
from tilewright.jit.outcome import OK, OUT_OF_MEMORY, Outcome
from tilewright.jit.pool import run_tasks
from tilewright.jit.scratch import scratch
from tilewright.jit.stopwatch import kernel_phase
from tilewright.jit.system import c_call, raised_float_flags

STACK, M, K, N = range(4)  # the groups of axes, in the order of the lengths in a `Shape`
SIDES = ((M, K), (K, N), (M, N))  # the groups along the rows and the columns of A, B and C
IN_PLACE = -1
_MOST_AXES = 64  # Each has a length of 2 or more, so more of them could never be finished.

# The C library's floating-point flags, and one more bit for work that has stopped.
_INVALID, _OVERFLOW, UNDERFLOW = (1, 8, 16) if os.uname().machine == "x86_64" else (1, 4, 8)
_STOPPED = 1 << 30
FAILED = _INVALID | _OVERFLOW | _STOPPED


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
    tasks: Value
    boxes_in_task: Value
    cycles: Value


class _Job(Record):
    contraction: Pointer
    tensors: Triple
    context: Context  # whose threads are those that work on one box
    copy: Pointer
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
def _copy(job: _Job, levels: Pointer, source: Pointer, target: Pointer) -> None:
    count, threads = merge(levels, Contraction(job.contraction).axis_count), job.context.threads
    with kernel_phase(1, 1), either((threads > 1) & (count > KERNEL_LEVELS)) as (shared, alone):
        with shared:
            copy = _Copy.local(kernel=job.copy, levels=levels, count=count, source=source, target=target)
            slices = Level.element(levels, count - 1).length
            run_tasks(_copy_slice.pointer(), copy.pointer, slices, threads, Outcome(job.shared_outcome))
        with alone:
            call(job.copy, levels, count, source, target)


def _locate(job: _Job, box: Value, problem: Problem, levels: list[Pointer]) -> list[Pointer]:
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
def _multiply_boxes(job: _Job, task: Value) -> None:
    """The pool's task: one box of C."""
    plan, outcome = Contraction(job.contraction), Outcome(job.shared_outcome)
    problem, count = plan.problem.private(), plan.boxes_in_task
    levels = [stack_array(INDEX, Level.words * _MOST_AXES) for _ in range(3)]
    with scratch(plan.workspace, outcome) as workspace, loop(count, only_while=outcome.running) as box:
        corners = _locate(job, task * count + box, problem, levels)
        is_packed = [plan.buffers[tensor] != IN_PLACE for tensor in range(3)]
        a, b, c = places = [
            Pointer.at(select(is_packed[tensor], workspace.address + plan.buffers[tensor], corners[tensor].address))
            for tensor in range(3)
        ]
        for tensor in range(2):
            with when(is_packed[tensor]):
                _copy(job, levels[tensor], corners[tensor], places[tensor])
        problem.operands.update(a=a, b=b, c=c, beta=select(box > 0, 1.0, 0.0))
        with when((status := gemm(job.context, problem)) != OK):
            outcome.fail(status)
        with when(is_packed[2] & (box == count - 1)):
            _copy(job, levels[2], c, corners[2])


@quickly_compiled
def _contract(plan: Contraction, arrays: Pointer) -> Value:
    """The caller holds the GIL. Any thread of the pool may take it meanwhile, to compile a kernel."""
    with when((address := contexts.current()) == -1):
        return_(_STOPPED)
    context, items = Context(Pointer.at(address)), arrays + tuple.__basicsize__
    outcome = Outcome.local(status=OK, cancel_hook=context.cancel_hook)
    job = _Job.local(contraction=plan.pointer, context=context, shared_outcome=outcome.pointer)
    job.tensors.update(**{name: Array.item(items, number).data for number, name in enumerate("abc")})
    with when(plan.workspace > 0):
        request = Request.local(context=context.pointer, shared_outcome=outcome.pointer, format=plan.problem.format)
        job.copy = COPY.find(request)
    # The threads share out the tasks, unless that would leave many idle and one box has enough work for them all.
    threads = threads_for(plan.cycles, context.threads)
    is_uneven = 5 * plan.tasks < 4 * round_up(plan.tasks, threads)
    shares_boxes = is_uneven & (plan.cycles // (plan.tasks * plan.boxes_in_task) >= threads * THREAD_CYCLES)
    shares_boxes |= plan.tasks == 1
    job.context.threads, outer = select(shares_boxes, context.threads, 1), select(shares_boxes, 1, threads)
    c_call("feclearexcept", -1)
    with gil_released(plan.cycles >= THREAD_CYCLES):
        run_tasks(_multiply_boxes.pointer(), job.pointer, plan.tasks, outer, outcome)
    with kernel_phase(plan.tasks, outer), when(outcome.status == OUT_OF_MEMORY):
        c_call("PyErr_NoMemory")
    return select(outcome.running(), raised_float_flags(), _STOPPED)


@functools.cache
def entry() -> Callable[[int, tuple[Any, Any, Any]], int]:
    """A function of the address of a `Contraction` and of the arrays (a, b, c), which returns the flags above."""
    return ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(_contract.address())
