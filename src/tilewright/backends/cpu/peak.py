"""The FMA peak: multiply-adds on registers alone, which no classical product can pass."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilewright.backends.cpu.tiles import Panel
from tilewright.jit import Pointer, Record, Value, Variable, loop, routine
from tilewright.jit.outcome import Outcome
from tilewright.jit.pool import Team, barrier, run_team
from tilewright.machine.instruction_sets import InstructionSet

_ROUNDS = 250_000  # about a millisecond


def _chains(isa: InstructionSet) -> int:
    """Enough independent sums to hide the latency of every pipe, and few enough for the registers."""
    return isa.registers * 3 // 4


class _Spin(Record):
    numbers: Pointer
    threads: Value


@routine
def _spin(panel: Panel, job: _Spin, team: Team, member: Value) -> None:
    """All start together, so that no thread has the chip's power to itself. A team that is too small takes turns."""
    threads, numbers = job.threads, panel.elements(job.numbers)
    vectors, chains = panel.registers, range(_chains(panel.isa))
    factor = vectors.load(numbers)
    barrier(team)
    with loop(threads, member, team.size) as share:
        totals = [Variable(vectors.load(numbers + (1 + chain) * vectors.lanes)) for chain in chains]
        with loop(_ROUNDS):
            for total in totals:
                total.add_product(total, factor)
        vectors.store(numbers + (len(chains) + 1 + share) * vectors.lanes, sum(totals[1:], start=totals[0]))


@routine
def _spin_all(panel: Panel, numbers: Pointer, threads: Value) -> None:
    job = _Spin.local(numbers=numbers, threads=threads)
    run_team(_spin.pointer(panel), job.pointer, threads, Outcome.local().clear())


class Peak(NamedTuple):
    spin: Callable[[], object]
    operations: int  # in one call
    totals: np.ndarray  # where a call leaves each thread's sums
    expected: np.ndarray  # a row of those, in closed form

    def is_right(self, totals: np.ndarray) -> bool:
        is_close = np.allclose(totals, self.expected, rtol=_ROUNDS * np.finfo(totals.dtype).eps, atol=0)
        return is_close and bool((totals == totals[0]).all())


def peak_workload(isa: InstructionSet, dtype: np.dtype, threads: int) -> Peak:
    """A call that keeps the FMA pipes of `threads` threads full. Each round multiplies each chain by 1 + factor."""
    lanes = isa.vector_bytes // dtype.itemsize
    # Random mantissas draw the power, and so get the clock, that real data does.
    numbers = np.random.default_rng(0).uniform(1e-5, 2e-5, (_chains(isa) + 1 + threads, lanes)).astype(dtype)
    address = _spin_all.address(Panel(isa, dtype.itemsize, lanes))
    spin = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address)
    factor, starts = numbers[0].astype(float), numbers[1:-threads].astype(float)
    return Peak(
        spin=lambda: spin(numbers.ctypes.data, threads),
        operations=2 * starts.size * _ROUNDS * threads,
        totals=numbers[-threads:],
        expected=starts.sum(axis=0) * np.exp(_ROUNDS * np.log1p(factor)),
    )
