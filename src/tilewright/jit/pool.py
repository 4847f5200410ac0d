"""A native thread pool. `run_tasks` shares independent tasks out, and `run_team` starts threads that work in step.

- The caller, which may be any thread, is member 0. Each member invites four more, so 128 wake in four steps.
- Each member owns a run of neighbouring tasks, the same in every call, which keeps data in one core's cache
  and on one NUMA node. A member that runs out takes from the others, so nobody waits for a late starter.
- Workers start when first needed, spin briefly after a job, and then sleep.
- One job has the pool at a time. A second caller, or a task that has tasks of its own, works alone until the
  pool is free.
- Workers adopt the caller's rounding mode, and hand back the floating-point flags that they raise.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.jit.flow import either, loop, repeat, return_, when
from tilewright.jit.outcome import Outcome
from tilewright.jit.records import Record
from tilewright.jit.routines import call, quickly_compiled, routine
from tilewright.jit.symbols import shared_memory
from tilewright.jit.system import FLOAT_STATE_WORDS, c_call, nanoseconds, pause, raised_float_flags
from tilewright.jit.values import (
    BIT,
    BYTE,
    INDEX,
    INT,
    Pointer,
    Value,
    Variable,
    constant,
    minimum,
    select,
    stack_array,
)
from tilewright.machine import affinity
from tilewright.settings import MAX_THREADS

_FAN_OUT = 4
_SPIN_NANOSECONDS = 300_000  # several times what a wake-up costs, and too short to matter to other programs
_PATIENT_SPINS = 256  # after these, a waiting thread offers its core: the one it waits for may need it
_IDLE, _ASLEEP, _WORKING = range(3)  # a mailbox holds one of these, or the address of a job


class _Job(Record):
    task: Pointer
    team: Pointer  # null unless all the members must run at once
    argument: Pointer
    outcome: Pointer
    first: Value
    stop: Value
    members: Value
    float_state: Pointer
    float_flags: Value


class Team(Record):
    """Threads that all run at once."""

    size: Value
    outcome: Pointer
    arrived: Value  # at the present barrier
    passed: Value  # twice the barriers that they have passed, plus 1 if the work had failed by the last


class _Pool(Record):
    taken: Value
    workers: Value


class _Member:
    """One member's mailbox, semaphore and count of claimed tasks, far enough apart not to share a cache line."""

    WORDS = 32

    def __init__(self, number: Value) -> None:
        self.mailbox = _MEMBERS.pointer.to(INDEX) + number * self.WORDS
        self.semaphore = self.mailbox + 1
        self.claimed = self.mailbox + self.WORDS // 2


_pool = _Pool.layout()
_members = (ctypes.c_int64 * (_Member.WORDS * MAX_THREADS))()
_POOL, _MEMBERS = shared_memory("pool", _pool), shared_memory("pool_members", _members)
PLACES = shared_memory("openmp_places", affinity.native_mask)


def _forget_workers() -> None:
    """Threads do not survive a fork. The child starts its own when it needs them."""
    ctypes.memset(_members, 0, 8 * _Member.WORDS * (_pool.workers + 1))
    _pool.taken = _pool.workers = 0


os.register_at_fork(after_in_child=_forget_workers)


@quickly_compiled
def forget_workers() -> None:
    """The same for a library without Python."""
    pool = _Pool.over(_POOL)
    c_call("memset", _MEMBERS.pointer, 0, 8 * _Member.WORDS * (pool.workers + 1))
    pool.clear()


def wait_a_little(spins: Variable) -> None:
    spins.add(1)
    pause()
    with when(spins > _PATIENT_SPINS):
        c_call("sched_yield")


def _do_tasks(job: _Job, me: Value) -> None:
    """Do this member's tasks and then the others', until none is left."""
    outcome, tasks = Outcome(job.outcome), job.stop - job.first
    with loop(job.members) as distance:
        owner = (me + distance) % job.members
        first, stop = (job.first + tasks * bound // job.members for bound in (owner, owner + 1))
        claimed = _Member(owner).claimed
        with repeat(lambda: (first + claimed.atomic_load() < stop) & outcome.running()):
            task = first + claimed.atomic("add", 1)
            with when(task < stop):
                call(job.task, job.argument, task)
                outcome.poll()


@quickly_compiled
def _take_part(job: _Job, me: Value) -> None:
    """Invite this member's helpers, work, and wait for the helpers that came."""
    first, stop = me * _FAN_OUT + 1, minimum((me + 1) * _FAN_OUT + 1, job.members)
    with loop(stop, first) as number, when(_Member(number).mailbox.atomic("xchg", job.pointer.address) == _ASLEEP):
        c_call("sem_post", _Member(number).semaphore)
    is_team = job.team.address != 0
    with either(is_team) as (team, tasks):
        with team:
            call(job.task, job.argument, job.team, me)
        with tasks:
            _do_tasks(job, me)
    with when(me != 0):
        job.place("float_flags").atomic("or", raised_float_flags())
    with loop(stop, first) as number:
        mailbox, spins = _Member(number).mailbox, Variable(0)
        with when(~is_team):
            mailbox.replace(job.pointer.address, _IDLE)  # This withdraws an invitation that was not taken up.
        with repeat(lambda: mailbox.atomic_load() >= _WORKING):
            wait_a_little(spins)
            Outcome(job.outcome).poll()


def _move_to_all_cores() -> None:
    """The thread that started this one may be pinned, and so may the process's first thread, by OpenMP."""
    size, places = affinity.MASK_BYTES, PLACES.pointer
    with when(c_call("sched_setaffinity", 0, size, places, returns=INT) != 0):  # An empty mask is refused.
        cores = stack_array(BYTE, size)
        with when(c_call("sched_getaffinity", c_call("getpid", returns=INT), size, cores, returns=INT) == 0):
            c_call("sched_setaffinity", 0, size, cores)


@quickly_compiled
def _serve(me: Value) -> None:
    """The life of a worker: wait for an invitation, take part, and again."""
    member = _Member(me)
    _move_to_all_cores()
    with repeat(lambda: constant(1, BIT)):
        bedtime, spins = nanoseconds() + _SPIN_NANOSECONDS, Variable(0)
        with repeat(lambda: (member.mailbox.atomic_load() == _IDLE) & (nanoseconds() < bedtime)):
            wait_a_little(spins)
        with when(member.mailbox.replace(_IDLE, _ASLEEP)):
            with repeat(lambda: c_call("sem_wait", member.semaphore, returns=INT) != 0):
                pause()  # a signal interrupted the wait
        message = member.mailbox.atomic_load()
        with when(message > _WORKING), when(member.mailbox.replace(message, _WORKING)):
            job = _Job(Pointer.at(message))
            c_call("fesetenv", job.float_state)
            _take_part(job, me)
            member.mailbox.atomic("xchg", _IDLE)


def _start_workers(pool: _Pool, wanted: Value) -> None:
    """Grow the pool to `wanted` workers, or as far as the system allows."""
    thread, failed = stack_array(INDEX, 1), Variable(0)
    with repeat(lambda: (pool.workers < wanted) & (failed == 0)):
        number = pool.workers + 1
        c_call("sem_init", _Member(number).semaphore, 0, 0)
        failed.set(c_call("pthread_create", thread, 0, _serve.pointer(), number, returns=INT).convert(INDEX))
        with when(failed == 0):
            pool.workers = number


@contextmanager
def _job_on_pool(members: Value, outcome: Outcome) -> Iterator[_Job]:
    """If the pool is free, let the block fill in a job, run that on up to `members` threads, and return."""
    pool = _Pool.over(_POOL)
    with when(members > 1), when(pool.place("taken").replace(0, 1)):
        _start_workers(pool, members - 1)
        job = _Job.local(outcome=outcome.pointer, members=minimum(members, pool.workers + 1), float_flags=0)
        job.float_state = stack_array(INDEX, FLOAT_STATE_WORDS)
        c_call("fegetenv", job.float_state)
        yield job
        _take_part(job, constant(0))
        pool.place("taken").atomic("xchg", 0)
        c_call("feraiseexcept", job.float_flags & ~raised_float_flags())
        return_()


@routine
def run_tasks(task: Pointer, argument: Pointer, tasks: Value, threads: Value, outcome: Outcome) -> None:
    """Call `task(argument, i)` for each i below `tasks`, on up to `threads` threads, unless the outcome fails first."""
    with loop(tasks, only_while=outcome.running) as done:
        with _job_on_pool(minimum(tasks - done, threads, MAX_THREADS), outcome) as job:
            job.update(task=task, team=Pointer.at(0), argument=argument, first=done, stop=tasks)
            with loop(job.members) as number:
                _Member(number).claimed[0] = 0
        call(task, argument, done)
        outcome.poll()


@routine
def run_team(work: Pointer, argument: Pointer, threads: Value, outcome: Outcome) -> None:
    """Call `work(argument, team, member)` on each of up to `threads` threads, which may wait for each other.

    The team is smaller if the system grants fewer threads, and is the caller alone if the pool is busy. So the work
    must be divided by `team.size`.
    """
    team = Team.local(size=1, outcome=outcome.pointer, arrived=0, passed=0)
    with _job_on_pool(minimum(threads, MAX_THREADS), outcome) as job:
        job.update(task=work, team=team.pointer, argument=argument)
        team.size = job.members
    call(work, argument, team, 0)


@routine
def barrier(team: Team) -> Value:
    """Wait for the whole team. All get the same answer: 1 to go on, or 0 if the work has failed or been cancelled."""
    outcome, passed, spins = Outcome(team.outcome), team.place("passed"), Variable(0)
    outcome.poll()
    before = passed.atomic_load()
    with when(team.place("arrived").atomic("add", 1) == team.size - 1):
        team.place("arrived").atomic("xchg", 0)
        passed.atomic("xchg", (before & ~1) + select(outcome.running(), 2, 3))
    with repeat(lambda: passed.atomic_load() == before):
        wait_a_little(spins)
        outcome.poll()
    return ~passed.atomic_load() & 1
