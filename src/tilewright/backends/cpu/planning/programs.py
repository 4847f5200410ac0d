"""Programs wait in a native cache, so only the first product of each shape runs any Python."""

import ctypes
import mmap
import random
from dataclasses import replace
from typing import Any

from tilewright import settings
from tilewright.backends.cpu.direct import methods
from tilewright.backends.cpu.direct.rows import multiply_rows
from tilewright.backends.cpu.direct.tiling import DirectKernel
from tilewright.backends.cpu.formats import FORMATS
from tilewright.backends.cpu.planning import launch, plan
from tilewright.backends.cpu.planning.problem import Problem, Steps
from tilewright.backends.cpu.planning.tasks import Plan
from tilewright.backends.cpu.records import Job, Packing, Program, Shape
from tilewright.jit import INDEX, Record, Value, Variable, constant, loop, return_, routine, when
from tilewright.jit.interpreter import call_python, holding_gil
from tilewright.jit.system import c_call, float_flags_dropped
from tilewright.jit.values import INT
from tilewright.machine import cores
from tilewright.machine.processor import this_processor
from tilewright.measure.events import phase

CLASSICAL = -1  # in place of a part's number: the whole product again, classically
_SET_BITS, _WAYS = 10, 4
_UNSEEN = 2**62  # the patience of a shape that is not in the cache


class Key(Record):
    """All that a program depends on."""

    shape: Shape
    format: Value  # its place in FORMATS
    reads_c: Value
    same_data: Value  # whether A and B start at one address
    settings: Value  # the address of the `tw.config` block's settings, or 0
    epoch: Value
    part: Value


class _Entry(Record):
    taken: Value  # nobody waits for this lock: to find it taken is a miss
    digest: Value
    team: Value
    key: Key
    program: Program


class _Counters(Record):
    epoch: Value
    team: Value  # changes with the default number of threads
    misses: Value


_counters = _Counters.layout(epoch=1)
_entries = mmap.mmap(-1, ctypes.sizeof(_Entry.layout) * _WAYS << _SET_BITS, mmap.MAP_PRIVATE)  # untouched until used
_cache = ctypes.c_char.from_buffer(_entries)


def epoch() -> Value:
    """Whatever was planned in another epoch is stale."""
    return _Counters.over(_counters).epoch


def forget() -> None:
    """Make every product plan afresh."""
    _counters.epoch += 1


def _note_new_team() -> None:
    """Each product plans afresh, but keeps the credit for its calls: some libraries set a limit round every few."""
    _counters.team += 1


cores.on_change.append(_note_new_team)


def tiny_sweep(key: Any) -> DirectKernel | None:
    """The kernel for a `Key.layout` that needs no plan, under the current settings."""
    format, isa = FORMATS[key.format], this_processor().instruction_set(settings.current().isa)
    return methods.general_sweep(format, isa) if methods.is_tiny(key.shape, format.size) else None


def plans_for(key: Any, hot: bool) -> list[Plan]:
    """The plans for any other, likewise."""
    shape, format, chosen = key.shape, FORMATS[key.format], settings.current()
    a, b, c = (Steps(0, stack.step, stack.row_step, stack.column_step) for stack in (shape.a, shape.b, shape.c))
    symmetric = bool(key.same_data) and shape.m == shape.n and a == b.transposed and not key.reads_c
    problem = Problem(format, shape.count, shape.m, shape.k, shape.n, a, b, c, bool(key.reads_c), symmetric)
    arithmetic = "classical" if key.part == CLASSICAL else chosen.arithmetic
    chosen = replace(chosen, threads=cores.threads_for(chosen), arithmetic=arithmetic)
    return plan.choose(problem, chosen, this_processor(), hot)


@phase("compile")
def _write_program(key_address: int, program_address: int) -> None:
    """The cache's miss, which generated code calls with the GIL held."""
    key = Key.layout.from_address(key_address)
    if sweep := tiny_sweep(key):
        program = Program.layout(
            kernels=(multiply_rows.address(sweep),), b=Packing.layout(tile_step=sweep.columns * sweep.format.size)
        )
    else:
        calls_left = Program.layout.from_address(program_address).patience - 1
        plans, part = plans_for(key, calls_left <= 0), max(key.part, 0)
        program = launch.program(plans[part])
        program.then, program.patience = (part + 1) % len(plans), min(program.patience, max(calls_left, 0))
    ctypes.memmove(program_address, ctypes.byref(program), ctypes.sizeof(program))


def _copy(target: Record, source: Record) -> None:
    c_call("memcpy", target, source, 8 * source.words)


@routine
def find_program(key: Key, job: Job) -> None:
    """Fill in the job's program, or fail its outcome."""
    counters = _Counters.over(_counters)
    factors = [random.Random(word).getrandbits(63) | 1 for word in range(Key.words)]
    digest = sum((key.pointer.to(INDEX)[word] * factor for word, factor in enumerate(factors)), start=constant(0))
    first = (digest >> (64 - _SET_BITS)) * _WAYS
    slot = Variable(first + (counters.misses * factors[0] >> 32) % _WAYS)  # for a new program: any of the set
    team = counters.team
    job.program.update(patience=_UNSEEN)
    with loop(first + _WAYS, first) as index:
        entry = _Entry.over(_cache, index)
        with when(entry.digest == digest), when(entry.place("taken").replace(0, 1)):
            found = c_call("memcmp", entry.key, key, 8 * Key.words, returns=INT) == 0
            is_current = entry.team == team
            with when(found):
                _copy(job.program, entry.program)
                entry.program.patience -= 1
                slot.set(index)
            entry.place("taken").atomic("xchg", 0)
            with when(found & is_current & (job.program.patience != 1)):
                return_()
    with float_flags_dropped(), holding_gil():
        call_python(job.outcome, _write_program, key, job.program)
        counters.misses += 1
        entry = _Entry.over(_cache, slot)
        with when(job.outcome.running()), when(entry.place("taken").replace(0, 1)):
            entry.update(digest=digest, team=team)
            _copy(entry.key, key)
            _copy(entry.program, job.program)
            entry.place("taken").atomic("xchg", 0)
