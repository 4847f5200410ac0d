"""Run one call of a gufunc's inner loop: find its programs, run them on the pool, and report what went wrong."""

import ctypes

from tilewright import settings
from tilewright.backends.cpu.direct import methods as direct_methods
from tilewright.backends.cpu.direct.tiling import Work
from tilewright.backends.cpu.formats import FORMATS
from tilewright.backends.cpu.planning import methods
from tilewright.backends.cpu.planning.programs import CLASSICAL, Key, epoch, find_program
from tilewright.backends.cpu.records import Job, Shape
from tilewright.jit import (
    INDEX,
    Number,
    Pointer,
    Record,
    Value,
    Variable,
    call,
    either,
    repeat,
    return_,
    routine,
    select,
    stack_array,
    when,
)
from tilewright.jit.compiler import immortal
from tilewright.jit.interpreter import GAVE_UP, OUT_OF_MEMORY, RUNNING, Outcome, gil_released, holding_gil, poll_signals
from tilewright.jit.pool import run_tasks
from tilewright.jit.stopwatch import kernel_phase
from tilewright.jit.system import FLOAT_STATE_WORDS, c_call

_BRIEF_WORK = 50_000  # multiply-adds that end sooner than handing over the GIL would


class _Failure(Record):
    thread: Value  # one whose last call left an exception pending


class _Tiny(Record):
    """The kernel for tiny products of one format outside any `tw.config` block. They need no program."""

    epoch: Value
    kernel: Value
    tile_step: Value


_failure, _tiny = _Failure.layout(), (_Tiny.layout * len(FORMATS))()


def _scoped_settings() -> Value:
    found = stack_array(INDEX, 1)
    found[0] = 0
    with when(Pointer.at(ctypes.addressof(immortal(settings.live_blocks))).atomic_load() != 0), holding_gil():
        c_call("PyContextVar_Get", id(immortal(settings.scoped)), 0, found)
        c_call("Py_DecRef", found[0])
    return found[0]


def _call_kernel(kernel: Pointer, shape: Shape, job: Job, tile_step: Value, chunk: Number) -> None:
    work = Work.local(shape=shape, tile_step=tile_step, chunk=chunk, ahead=0, alpha=job.alpha, beta=job.beta)
    for name in "abc":
        getattr(work.shape, name).offset += getattr(job, name).address
    call(kernel, work)


def _multiply_tiny(key: Key, job: Job) -> None:
    tiny, usual = _Tiny.local(), _Tiny.over(_tiny, key.format)
    with either((key.settings == 0) & (usual.place("epoch").atomic_load() == key.epoch)) as (known, unknown):
        with known:
            tiny.copy_of(usual)
        with unknown:
            find_program(key, job)
            tiny.update(kernel=job.program.kernels.whole.address, tile_step=job.program.b.tile_step)
            with when(job.outcome.running() & (key.settings == 0)):
                usual.update(kernel=tiny.kernel, tile_step=tiny.tile_step).place("epoch").atomic("xchg", key.epoch)
    with when(job.outcome.running()), kernel_phase(1, 1):
        _call_kernel(Pointer.at(tiny.kernel), key.shape, job, tiny.tile_step, methods.SHALLOW)


def _multiply_in_parts(key: Key, job: Job) -> None:
    a, b, beta, program, outcome, shape = job.a.address, job.b.address, job.beta, job.program, job.outcome, key.shape
    more, float_state = Variable(1), stack_array(INDEX, FLOAT_STATE_WORDS)
    with repeat(lambda: more != 0):
        find_program(key, job)
        with when(outcome.running()):
            job.a, job.b = (Pointer.at(select(program.swapped != 0, *pair)) for pair in ((b, a), (a, b)))
            job.beta = select(program.accumulates != 0, 1, beta)
            with when(program.steps > 1):
                c_call("fegetenv", float_state)
            with kernel_phase(program.tasks, program.threads), either(program.brief != 0) as (brief, longer):
                with brief:
                    _call_kernel(program.kernels.whole, program.shape, job, program.b.tile_step, program.chunk)
                with longer, gil_released(shape.count * shape.m * shape.n * shape.k > _BRIEF_WORK):
                    run_tasks(program.task, job.pointer, program.tasks, program.threads, outcome)
        with either(outcome.status == GAVE_UP) as (not_finite, otherwise):
            with not_finite:
                c_call("fesetenv", float_state)
                key.update(part=CLASSICAL)
                outcome.update(status=RUNNING)
            with otherwise:
                key.part = program.then
                more.set(select(outcome.running(), program.then, 0))


@routine
def multiply(key: Key, job: Job, size: Value) -> None:
    """The caller gives the key's shape and format, the job's operands and factors, and the size of an element."""
    failure, shape = _Failure.over(_failure), key.shape
    # NumPy goes on calling the loop for the rest of a stack after an exception.
    with when(failure.thread != 0), when(failure.thread == c_call("pthread_self", returns=INDEX)):
        with holding_gil():
            pending = c_call("PyErr_Occurred", returns=INDEX) != 0
        with when(pending):
            return_()
        failure.update(thread=0)
    with when((shape.count == 0) | (shape.m == 0) | (shape.n == 0)):
        return_()

    key.update(reads_c=(job.beta != 0).convert(INDEX), same_data=(job.a.address == job.b.address).convert(INDEX))
    key.update(settings=_scoped_settings(), epoch=epoch(), part=0)
    outcome = Outcome.local(status=RUNNING)
    job.shared_outcome = outcome.pointer
    with either(direct_methods.is_tiny(shape, size)) as (tiny, otherwise):
        with tiny:
            _multiply_tiny(key, job)
        with otherwise:
            _multiply_in_parts(key, job)
    poll_signals(outcome)  # a stack may be many brief calls

    with when(~outcome.running()):
        failure.thread = c_call("pthread_self", returns=INDEX)
        c_call("feclearexcept", -1)  # NumPy must not warn about them over our exception
        with when(outcome.status == OUT_OF_MEMORY), holding_gil():
            c_call("PyErr_NoMemory")
