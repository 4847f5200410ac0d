"""The inner loops of the gufuncs in `calls`, which choose a kernel and share a stack out among the threads.

As NumPy's do, they report a matrix that is singular or not positive definite by the floating-point flag "invalid".
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from tilewright.backends.cpu import loops
from tilewright.backends.cpu.cost_model import threads_for
from tilewright.backends.cpu.counting import ceil_div, round_up
from tilewright.backends.cpu.formats import FORMATS, Format
from tilewright.backends.cpu.kernels import Family, Request, Variant
from tilewright.backends.cpu.linalg.calls import GUFUNCS, LANE_SIDE, Call
from tilewright.backends.cpu.records import Context
from tilewright.jit import (
    INDEX,
    Number,
    Pointer,
    Value,
    constant,
    gufunc,
    maximum,
    minimum,
    pick,
    routine,
    select,
    when,
)
from tilewright.jit.outcome import OK, Outcome
from tilewright.jit.pool import run_tasks
from tilewright.jit.stopwatch import kernel_phase
from tilewright.jit.system import INVALID, OVERFLOW, c_call, float_flags_dropped
from tilewright.machine.instruction_sets import InstructionSet

KERNELS = tuple(dict.fromkeys(each.kernel for each in GUFUNCS.values()))
UNROLLED_SIDES = range(2, 5)
ANY_SMALL_SHAPE, BLOCKED = 0, 255  # in place of a side

_TASK_CYCLES, _MOST_LANES = 20_000, 16
# A matrix that takes fewer cycles gains little from a second thread. One that takes more than the second number uses
# all the threads well, and too much memory to be copied by each.
_SERIAL_CYCLES, _PARALLEL_CYCLES = 4_000_000, 100_000_000


@Family
def KERNEL(format: Format, isa: InstructionSet, number: int, method: int) -> Variant:
    if method == BLOCKED:
        from tilewright.backends.cpu.linalg import blocked

        return blocked.run_task, blocked.Kernel(format, isa, KERNELS[number])
    from tilewright.backends.cpu.linalg import lanes

    return lanes.run_task, lanes.Kernel(format, isa, KERNELS[number], method)


class Schedule(NamedTuple):
    method: Any  # one of `UNROLLED_SIDES`, ANY_SMALL_SHAPE or BLOCKED
    share: Any  # the matrices in a task
    tasks: Any
    threads: Any  # that take tasks; if it is 1, each matrix may use all the threads


def schedule(count: Any, rows: Any, columns: Any, other_columns: Any, threads: Any) -> Schedule:
    """For Python's integers and run-time values alike. The method depends on the shape of one matrix alone."""
    widest = maximum(columns, other_columns)
    is_small = maximum(rows, widest) <= LANE_SIDE
    is_unrolled = (rows == columns) & (rows >= UNROLLED_SIDES.start) & (rows < UNROLLED_SIDES.stop)
    method = select(is_small, select(is_unrolled, rows, ANY_SMALL_SHAPE), BLOCKED)
    cycles = rows * widest * (minimum(rows, columns) + 16) // 8 + select(is_small, 4, 2000)
    share = round_up(_TASK_CYCLES // cycles, select(is_small, _MOST_LANES, 1))
    is_shared = cycles < select(count >= 2 * threads, _PARALLEL_CYCLES, _SERIAL_CYCLES)
    sharing = select(is_shared, threads_for(minimum(count, 1 << 30) * cycles, minimum(threads, count)), 1)
    return Schedule(method, share, ceil_div(count, share), sharing)


def read_call(name: str, operands: Pointer, dimensions: Pointer, steps: Pointer, size: Number) -> Call:
    """`size` is that of an element."""
    cores = GUFUNCS[name].inputs + GUFUNCS[name].outputs
    call = Call.local(count=dimensions.to(INDEX)[0], has_trouble=0)
    found = gufunc.read_operands(cores, operands, dimensions, steps)
    for operand, (data, step, axes) in zip((call.a, call.b, call.c), (*found[:2], found[-1]), strict=True):
        (rows, row_step), (columns, column_step) = (*axes, (1, size), (1, size))[:2]
        if name == "cholesky_lo":  # The lower factor is the transpose of the transpose's upper one.
            row_step, column_step = column_step, row_step
        operand.update(step=step).first.update(rows=rows, columns=columns, is_conjugated=0)
        operand.first.matrix.update(data=data, row_step=row_step, column_step=column_step)
        with when(operand.first.columns == 1):  # NumPy may give any step for an axis of length 1.
            operand.first.matrix.update(column_step=size)
    return call


@routine
def serve(call: Call, kernel: Value, format: Value) -> None:
    """Run one of `KERNELS` under this thread's settings."""
    a = call.a.first
    sides = a.rows, a.columns, maximum(call.b.first.columns, call.c.first.columns)

    def run(context: Context) -> Value:
        method, call.share, tasks, threads = schedule(call.count, *sides, context.threads)
        outcome = Outcome.local(status=OK, cancel_hook=context.cancel_hook)
        for_a_task = context.private().update(threads=select(threads > 1, 1, context.threads))
        call.request = Request.local(context=for_a_task.pointer, shared_outcome=outcome.pointer, format=format)
        task = KERNEL.find(call.request, kernel, method)
        with float_flags_dropped(), kernel_phase(tasks, threads):
            run_tasks(task, call.pointer, tasks, threads, outcome)
        with when(outcome.running() & (call.has_trouble != 0)):
            c_call("feraiseexcept", select(kernel == KERNELS.index("det"), OVERFLOW, INVALID))
        return outcome.status

    # The blocked kernels may compile on the pool's threads, so they never keep the GIL.
    loops.run_for_python(run, is_long=(call.count > _MOST_LANES) | (maximum(*sides) > LANE_SIDE))


@routine
def _loop(name: str, operands: Pointer, dimensions: Pointer, steps: Pointer, format: Value) -> None:
    call = read_call(name, operands, dimensions, steps, pick(format, [each.size for each in FORMATS]))
    serve(call, constant(KERNELS.index(GUFUNCS[name].kernel)), format)


def types(name: str, character: str) -> str:
    """The characters of all the operands' dtypes, given that of the first."""
    _, _, inputs, outputs = GUFUNCS[name]
    return character * (len(inputs + outputs) - 1) + (character.lower() if name == "slogdet" else character)


@functools.cache
def gufunc_for(name: str, character: str) -> np.ufunc:
    """It has one loop, so that it casts its operands to that dtype."""
    _, _, inputs, outputs = GUFUNCS[name]
    signature = "->".join(",".join(f"({','.join(axes)})" for axes in cores) for cores in (inputs, outputs))
    return gufunc.new_gufunc(name, signature, {types(name, character): loops.loops(name, _loop, character)[character]})
