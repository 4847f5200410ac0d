"""Run a chain of contractions, in which the results of some steps are the operands of later ones.

Where all the large tensors share an axis, such as the elements of a mesh, the whole chain runs on one *slice* of that
axis after another. The slices are then the pool's tasks, and the results between the steps never leave the cache.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from tilewright.backends.cpu import contexts
from tilewright.backends.cpu.cost_model import THREAD_CYCLES, threads_for
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.records import Context
from tilewright.backends.cpu.tensors.copying import COPY
from tilewright.backends.cpu.tensors.driver import Contraction, Job, contract
from tilewright.backends.cpu.tensors.interleaved import INTERLEAVED
from tilewright.jit import Pointer, Record, Value, constant, loop, minimum, quickly_compiled, return_, select, when
from tilewright.jit.arrays import Array, items_of
from tilewright.jit.interpreter import gil_released
from tilewright.jit.outcome import OK, OUT_OF_MEMORY, Outcome
from tilewright.jit.pool import run_tasks
from tilewright.jit.scratch import scratch
from tilewright.jit.stopwatch import kernel_phase
from tilewright.jit.system import INVALID, OVERFLOW, c_call, raised_float_flags

_STOPPED = 1 << 30  # beside the C library's floating-point flags, for work that has stopped
FAILED = INVALID | OVERFLOW | _STOPPED


class Place(Record):
    """Where a tensor starts."""

    item: Value  # among the arrays of the call
    offset: Value
    slice_step: Value


class Step(Record):
    contraction: Pointer
    a: Place
    b: Place
    c: Place


class Chain(Record):
    steps: Pointer
    count: Value
    length: Value  # of the axis that is sliced, or 1
    extent: Value  # of a slice
    workspace_item: Value
    workspace: Value  # the bytes of scratch memory that stand in for that item, or 0
    cycles: Value


class _Call(Record):
    chain: Pointer
    arrays: Pointer
    job: Job


@quickly_compiled
def _run_slice(call: _Call, task: Value) -> None:
    """A last slice that would be short overlaps the one before it instead."""
    chain, job, outcome = Chain(call.chain), call.job.private(), Outcome(call.job.shared_outcome)
    start = minimum(task * chain.extent, chain.length - chain.extent)
    with scratch(chain.workspace, outcome) as workspace, loop(chain.count, only_while=outcome.running) as number:
        step = Step.element(chain.steps, number)
        for name, place in (("a", step.a), ("b", step.b), ("c", step.c)):
            is_scratch = (place.item == chain.workspace_item) & (chain.workspace > 0)
            data = select(is_scratch, workspace.address, Array.item(call.arrays, place.item).data.address)
            job.tensors.update(**{name: data + place.offset + start * place.slice_step})
        contract(job.update(contraction=step.contraction))


@quickly_compiled
def _run(chain: Chain, arrays: Pointer) -> Value:
    """The caller holds the GIL. Any thread of the pool may take it meanwhile, to compile a kernel."""
    with when((address := contexts.current()) == -1):
        return_(_STOPPED)
    context = Context(Pointer.at(address))
    outcome = Outcome.local(status=OK, cancel_hook=context.cancel_hook)
    call = _Call.local(chain=chain.pointer, arrays=items_of(arrays))
    call.job.update(context=context, shared_outcome=outcome.pointer)
    with loop(chain.count) as number:
        plan = Contraction(Step.element(chain.steps, number).contraction)
        request = Request.local(context=context.pointer, shared_outcome=outcome.pointer, format=plan.problem.format)
        with when(plan.workspace > 0):
            call.job.copy = COPY.find(request)
        with when(plan.is_interleaved != 0):
            call.job.interleaved = INTERLEAVED.find(request)
    slices, threads = chain.length // chain.extent, threads_for(chain.cycles, context.threads)
    with when(slices > 1):
        call.job.context.threads = constant(1)
    c_call("feclearexcept", -1)
    with gil_released(chain.cycles >= THREAD_CYCLES):
        run_tasks(_run_slice.pointer(), call.pointer, slices, threads, outcome)
        with when(slices * chain.extent < chain.length):
            _run_slice(call, slices)
    with kernel_phase(slices, threads), when(outcome.status == OUT_OF_MEMORY):
        c_call("PyErr_NoMemory")
    return select(outcome.running(), raised_float_flags(), _STOPPED)


@functools.cache
def entry() -> Callable[[int, tuple[Any, ...]], int]:
    """A function of the address of a `Chain` and of its arrays, which returns the flags that it raised."""
    return ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)(_run.address())
