"""Call the engine's `gemm` as native code would."""

import ctypes

from tilewright import jit
from tilewright.backends.cpu.engine import gemm
from tilewright.backends.cpu.formats import FORMATS, format_of
from tilewright.backends.cpu.records import WHOLE, Context, Problem
from tilewright.jit import INDEX, Pointer, Record, Value, routine
from tilewright.jit.outcome import Outcome
from tilewright.jit.pool import run_tasks
from tilewright.jit.system import c_call


def problem_of(a, b, c, alpha=1, beta=0, triangle=WHOLE, conjugates=(False, False)):
    """For stacks with three axes."""
    shape = (len(c), *a.shape[1:], b.shape[2], a.strides, b.strides, c.strides)
    factors = alpha.real, beta.real, alpha.imag, beta.imag
    operands = a.ctypes.data, b.ctypes.data, c.ctypes.data, *factors
    return Problem.layout(FORMATS.index(format_of(c.dtype.char)), shape, triangle, *conjugates, operands)


class Call(Record):
    context: Context
    problem: Problem
    status: Value


@routine
def _make(calls: Pointer, number: Value) -> None:
    call = Call.element(calls, number)
    call.status = gemm(call.context, call.problem)


@routine
def _make_first(calls: Pointer) -> None:
    _make(calls, 0)


@routine
def _here(calls: Pointer, count: Value) -> None:
    run_tasks(_make.pointer(), calls, count, 1, Outcome.local().clear())


@routine
def _as_pool_tasks(calls: Pointer, count: Value) -> None:
    run_tasks(_make.pointer(), calls, count, count, Outcome.local().clear())


@routine
def _on_new_threads(calls: Pointer, count: Value) -> None:
    threads = jit.stack_array(INDEX, 16)
    with jit.loop(count) as number:
        c_call("pthread_create", threads + number, 0, _make_first.pointer(), Call.element(calls, number))
    with jit.loop(count) as number:
        c_call("pthread_join", threads[number], 0)


WAYS = {"here": _here, "as pool tasks": _as_pool_tasks, "on new threads": _on_new_threads}


def multiply(context, problems, way="here"):
    """The status of each problem. The calling thread holds the GIL throughout."""
    calls = (Call.layout * len(problems))(*((context, problem, -1) for problem in problems))
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(WAYS[way].address())(calls, len(problems))
    return [call.status for call in calls]
