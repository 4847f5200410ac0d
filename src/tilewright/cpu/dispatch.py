"""Find the program for a product, run it on the pool, and report what went wrong.

Programs wait in a native cache, so only the first product of each shape runs any Python.
"""

import ctypes
from dataclasses import replace

from tilewright import settings
from tilewright.cpu import launch, plan
from tilewright.cpu.records import Job, Program, Shape
from tilewright.jit import (
    INDEX,
    Pointer,
    Record,
    Value,
    Variable,
    either,
    give,
    loop,
    repeat,
    routine,
    select,
    when,
)
from tilewright.jit.compiler import immortal
from tilewright.jit.interpreter import (
    GAVE_UP,
    OUT_OF_MEMORY,
    RUNNING,
    call_python,
    gil_released,
    holding_gil,
)
from tilewright.jit.pool import run_tasks
from tilewright.jit.system import FLOAT_STATE_WORDS, c_call, float_flags_dropped
from tilewright.jit.values import INT, stack_array
from tilewright.machine import cores
from tilewright.machine.processor import this_processor

_CACHE_BITS = 10
_BRIEF_WORK = 50_000  # multiply-adds that end sooner than handing over the GIL would
_CLASSICAL = -1  # in place of a part's number: the whole product again, classically


class Key(Record):
    """All that a program depends on."""

    shape: Shape
    size: Value
    reads_c: Value
    settings: Value  # the address of the `tw.config` block's settings, or 0
    epoch: Value
    part: Value


class _Entry(Record):
    taken: Value  # nobody waits for this lock: to find it taken is a miss
    key: Key
    program: Program


class _State(Record):
    epoch: Value
    failed_thread: Value  # one whose last call left an exception pending


_cache, _state = (_Entry.layout * 2**_CACHE_BITS)(), _State.layout()


def forget_programs() -> None:
    """Make every product plan afresh."""
    _state.epoch += 1


cores.on_change.append(forget_programs)


def _write_program(key_address: int, program_address: int) -> None:
    """The cache's miss, which generated code calls with the GIL held."""
    key, chosen = Key.layout.from_address(key_address), settings.current()
    shape = key.shape
    a, b, c = [plan.Steps(0, stack.step, stack.row_step, stack.column_step) for stack in (shape.a, shape.b, shape.c)]
    problem = plan.Problem(key.size, shape.count, shape.m, shape.k, shape.n, a, b, c, reads_c=bool(key.reads_c))
    arithmetic = "classical" if key.part == _CLASSICAL else chosen.arithmetic
    chosen = replace(chosen, threads=chosen.threads or cores.default_threads(), arithmetic=arithmetic)
    plans, part = plan.choose(problem, chosen, this_processor()), max(key.part, 0)
    program = launch.program(plans[part])
    program.then = (part + 1) % len(plans)
    ctypes.memmove(program_address, ctypes.byref(program), ctypes.sizeof(program))


def _copy(target: Record, source: Record) -> None:
    c_call("memcpy", target, source, 8 * source.words)


def _find_program(key: Key, job: Job) -> None:
    digest = Variable(0)
    with loop(Key.words) as word:
        digest.set((digest ^ (digest >> 32) ^ key.pointer.to(INDEX)[word]) * 0x2545F4914F6CDD1D)
    entry, found = _Entry.over(_cache, digest >> (64 - _CACHE_BITS)), Variable(0)
    with when(entry.place("taken").replace(0, 1)):
        with when(c_call("memcmp", entry.key, key, 8 * Key.words, returns=INT) == 0):
            _copy(job.program, entry.program)
            found.set(1)
        entry.place("taken").atomic("xchg", 0)
    with when(found == 0), float_flags_dropped(), holding_gil():
        call_python(job.outcome, _write_program, key, job.program)
        with when(job.outcome.running()), when(entry.place("taken").replace(0, 1)):
            _copy(entry.key, key)
            _copy(entry.program, job.program)
            entry.place("taken").atomic("xchg", 0)


def _scoped_settings() -> Value:
    found = stack_array(INDEX, 1)
    found[0] = 0
    with when(Pointer.at(ctypes.addressof(immortal(settings.live_blocks))).atomic_load() != 0), holding_gil():
        c_call("PyContextVar_Get", id(immortal(settings.scoped)), 0, found)
        c_call("Py_DecRef", found[0])
    return found[0]


@routine
def multiply(key: Key, job: Job) -> None:
    """Run each part of the product that `key` describes on the job's operands."""
    state, me, shape = _State.over(_state), c_call("pthread_self", returns=INDEX), key.shape
    # NumPy goes on calling the loop for the rest of a stack after an exception.
    with when(state.failed_thread == me):
        with holding_gil(), when(c_call("PyErr_Occurred", returns=INDEX) == 0):
            state.update(failed_thread=0)
        with when(state.failed_thread == me):
            give()
    with when((shape.count == 0) | (shape.m == 0) | (shape.n == 0)):
        give()

    key.update(settings=_scoped_settings(), epoch=state.epoch, part=0)
    a, b, beta, program, outcome = job.a.address, job.b.address, job.beta, job.program, job.outcome
    outcome.update(status=RUNNING)
    more = Variable(1)
    float_state = stack_array(INDEX, FLOAT_STATE_WORDS)
    with repeat(lambda: more != 0):
        _find_program(key, job)
        with when(outcome.running()):
            job.a, job.b = (Pointer.at(select(program.swapped != 0, *pair)) for pair in ((b, a), (a, b)))
            job.beta = select(program.accumulates != 0, 1, beta)
            with when(program.steps > 1):
                c_call("fegetenv", float_state)
            with gil_released(shape.count * shape.m * shape.n * shape.k > _BRIEF_WORK):
                run_tasks(program.task, job.pointer, program.tasks, program.threads, outcome)
        with either(outcome.status == GAVE_UP) as (not_finite, otherwise):
            with not_finite:
                c_call("fesetenv", float_state)
                key.update(part=_CLASSICAL)
                outcome.update(status=RUNNING)
            with otherwise:
                key.part = program.then
                more.set(select(outcome.running(), program.then, 0))

    with when(~outcome.running()):
        state.failed_thread = me
        c_call("feclearexcept", -1)  # NumPy must not warn about them over our exception
        with when(outcome.status == OUT_OF_MEMORY), holding_gil():
            c_call("PyErr_NoMemory")
