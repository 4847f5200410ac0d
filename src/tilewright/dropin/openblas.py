"""Run OpenBLAS's threaded calls on our pool, through its public callback, so that two pools do not fight for the cores.

OpenBLAS hands over a list of jobs that may wait for each other, so each gets a thread of its own. Each also needs a
thread number, by which OpenBLAS finds a buffer. No two running jobs may share one, and OpenBLAS's own threads, which
its LU factorisation still uses, have the lowest. So jobs borrow theirs from the top of the range.
"""

import ctypes
import os
import re

from tilewright.dropin.libraries import Library
from tilewright.jit import (
    INDEX,
    Pointer,
    Record,
    Value,
    Variable,
    call,
    loop,
    maximum,
    quickly_compiled,
    repeat,
    stack_array,
    when,
)
from tilewright.jit.outcome import Outcome
from tilewright.jit.pool import Team, run_team
from tilewright.jit.symbols import shared_memory
from tilewright.jit.system import c_call, float_flags_dropped
from tilewright.jit.values import INT

_NUMBERS = 64  # OpenBLAS must have been built for at least so many threads.
_MOST_CORES = _NUMBERS // 3  # That leaves numbers for its own threads, for one call, and for a call from inside a job.
_OLDEST = [0, 3, 30]  # An older one has no buffer for a number beyond those of its own threads.
_HAS_OWN_THREADS = 1  # as `openblas_get_parallel` says it; a build for OpenMP shares that library's pool
_NAP_MICROSECONDS = 50

_borrowed = ctypes.c_int64()  # a bit for each number, counting down from the top
_BORROWED = shared_memory("openblas_numbers", _borrowed)
os.register_at_fork(after_in_child=lambda: setattr(_borrowed, "value", 0))


def function(library: Library, name: str) -> int:
    """One of OpenBLAS's own functions, under any of the names that its builds give them, or 0."""
    names = (f"{prefix}openblas_{name}{suffix}".encode() for prefix in ("", "scipy_") for suffix in ("", "64_"))
    return next(filter(None, map(library.function, names)), 0)


def configuration(library: Library) -> bytes:
    """Empty for a BLAS that is not OpenBLAS."""
    address = function(library, "get_config")
    return bytes(ctypes.PYFUNCTYPE(ctypes.c_char_p)(address)()) if address else b""


def lend_pool(library: Library, on: bool) -> None:
    """Nothing happens for another BLAS, for an OpenBLAS before 0.3.30, or on a machine with too many cores."""
    if not (set_callback := function(library, "set_threads_callback_function")):
        return
    threading, threads = (
        ctypes.PYFUNCTYPE(ctypes.c_int)(function(library, x))() for x in ("get_parallel", "get_num_threads")
    )
    built = re.match(rb"OpenBLAS (\d+)\.(\d+)\.(\d+).*MAX_THREADS=(\d+)", configuration(library))
    *version, most_threads = map(int, built.groups()) if built else (0,)
    is_safe = (
        version >= _OLDEST and most_threads >= _NUMBERS and max(threads, len(os.sched_getaffinity(0))) <= _MOST_CORES
    )
    if threading == _HAS_OWN_THREADS and (is_safe or not on):
        ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(set_callback)(_run_jobs.address() if on else None)


class _Job(Record):
    work: Pointer  # a function of the thread number, the job's data and one more argument
    data: Pointer
    argument: Value
    bit: Value
    thread: Value


class _Jobs(Record):
    first: Pointer
    count: Value


@quickly_compiled
def _do(job: _Job) -> None:
    call(job.work, _NUMBERS - 1 - job.bit, job.data, job.argument)
    _BORROWED.pointer.atomic("and", ~(1 << job.bit))


@quickly_compiled
def _take_part(jobs: _Jobs, team: Team, me: Value) -> None:
    """If the pool is busy or small, the caller starts a thread for each job that is left over."""
    first_left_over = Variable(jobs.count)
    with when(me == 0):
        first_left_over.set(team.size)
    with loop(jobs.count, first_left_over) as number:
        job = _Job.element(jobs.first, number)
        with repeat(lambda: c_call("pthread_create", job.place("thread"), 0, _do.pointer(), job, returns=INT) != 0):
            c_call("usleep", _NAP_MICROSECONDS)
    with float_flags_dropped(me != 0):  # as OpenBLAS's own threads drop them
        _do(_Job.element(jobs.first, me))
    with loop(jobs.count, first_left_over) as number:
        c_call("pthread_join", _Job.element(jobs.first, number).thread, 0)


@quickly_compiled
def _run_jobs(waits: Value, work: Pointer, count: Value, job_bytes: Value, data: Pointer, argument: Value) -> None:
    """The callback. It borrows all its numbers at once, so that no two calls hold half of what each needs."""
    jobs = _Jobs.local(first=stack_array(INDEX, _NUMBERS * _Job.words), count=count.convert(INT).convert(INDEX))
    borrowed, is_done = _BORROWED.pointer, Variable(0)
    with repeat(lambda: is_done == 0):
        before = borrowed.atomic_load()
        after, found = Variable(before), Variable(0)
        # Only a program that asks OpenBLAS for far more threads than cores reaches the numbers of its own.
        with loop(maximum(_NUMBERS - _MOST_CORES, jobs.count), only_while=lambda: found < jobs.count) as bit:
            with when(before >> bit & 1 == 0):
                _Job.element(jobs.first, found).update(
                    work=work, data=data + found * job_bytes, argument=argument, bit=bit
                )
                after.set(after | 1 << bit)
                found.add(1)
        with when(found == jobs.count):
            is_done.set(borrowed.replace(before, after).convert(INDEX))
        with when(found < jobs.count):
            c_call("usleep", _NAP_MICROSECONDS)
    run_team(_take_part.pointer(), jobs.pointer, jobs.count, Outcome.local().clear())
