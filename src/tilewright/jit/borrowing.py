"""Run a job on OpenBLAS's threads while they spin.

They spin for 0.1 s after each threaded call and never yield, so between the `numpy.linalg` calls of a program,
workers of our own would get no core. Borrowing keeps them spinning, so we borrow only when exactly one copy of
OpenBLAS spins. To keep one awake while the program uses another would slow that one a hundredfold.
"""

import ctypes
import operator
import os
import sys
import threading
from functools import partial
from itertools import repeat

from tilewright import interrupts
from tilewright.jit.compiler import immortal
from tilewright.jit.flow import loop, when
from tilewright.jit.interpreter import Outcome, call_python, holding_gil
from tilewright.jit.records import Record
from tilewright.jit.routines import call
from tilewright.jit.system import c_call, float_flags_dropped
from tilewright.jit.values import BIT, INDEX, INT, Pointer, Value, Variable, constant, stack_array
from tilewright.machine import openblas
from tilewright.settings import MAX_THREADS

_MOST_LENDERS = 8


class _Lender(Record):
    """An `openblas.Pool`."""

    run: Pointer
    size: Pointer
    state: Pointer


class Seat(Record):
    """What a borrowed thread is given."""

    job: Pointer
    number: Value  # 0 is the caller


class _State(Record):
    lenders: Value
    modules: Value  # how many were imported when we last looked for lenders
    borrower: Value  # the thread whose job is on borrowed threads


_lenders, _state = (_Lender.layout * _MOST_LENDERS)(), _State.layout()
_forks: list[None] = []  # one item for each that is under way: a list counts without code that Ctrl-C could stop


def _find_lenders() -> None:
    """Only the caller that has our pool comes here, so nobody is reading the table."""
    modules, pools = len(sys.modules), openblas.pools()[:_MOST_LENDERS]
    for index, pool in enumerate(pools):
        _lenders[index] = _Lender.layout(pool.run, pool.size, pool.state)
    _state.lenders, _state.modules = len(pools), modules


# OpenBLAS stops its threads for a fork, and hangs if they are at work. So a fork is counted, and then waits until the
# borrower is nobody or its own thread.
_borrowers = iter(partial(getattr, _state, "borrower"), None)
interrupts.before_forks_await(map(operator.contains, zip(repeat(0), iter(threading.get_ident, None)), _borrowers))
os.register_at_fork(before=partial(_forks.append, None), after_in_parent=_forks.pop, after_in_child=_forks.clear)
os.register_at_fork(after_in_child=partial(setattr, _state, "borrower", 0))


def run_borrowed(function: int, job: Pointer, members: Value, outcome: Outcome) -> Value:
    """Call `function(seat)` on each of `members` threads and wait, if there are some to borrow. Says whether it did."""
    state, ran = _State.over(_state), Variable(constant(0, BIT))
    # Libraries arrive with imports. To read a dictionary's size needs no GIL.
    with when(c_call("PyDict_Size", id(immortal(sys.modules)), returns=INDEX) != state.modules):
        with float_flags_dropped(), holding_gil():
            call_python(outcome, _find_lenders)

    spinning, last = Variable(0), Variable(0)
    with loop(state.lenders) as index:
        queue, status = (_Lender.over(_lenders, index).state.to(INDEX) + word for word in range(2))
        with when((queue.atomic_load() == openblas.SPINNING[0]) & (status.atomic_load() == openblas.SPINNING[1])):
            spinning.add(1)
            last.set(index)
    lender = _Lender.over(_lenders, last)
    with when(spinning == 1), when(lender.size.to(INT)[0].convert(INDEX) >= members):
        state.place("borrower").atomic("xchg", c_call("pthread_self", returns=INDEX))
        with when(c_call("PyList_Size", id(immortal(_forks)), returns=INDEX) == 0):
            seats = stack_array(INDEX, Seat.words * MAX_THREADS)
            with loop(members) as number:
                Seat(seats + number * Seat.words).update(job=job, number=number)
            call(lender.run, members, function, seats, ctypes.sizeof(Seat.layout))
            ran.set(1)
        state.place("borrower").atomic("xchg", 0)
    return ran
