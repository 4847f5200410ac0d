"""`tw.matmul`'s gufunc with a listener in its loop, which so sees a product as it is after NumPy has had it.

NumPy may have cast or copied an operand, made a vector a matrix, and cut a stack into many calls of one shape.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright.backends.cpu import loops
from tilewright.backends.cpu.packed import verdicts
from tilewright.backends.cpu.planning.summary import PlanSummary, summarise
from tilewright.backends.cpu.plans import Plan
from tilewright.backends.cpu.records import Problem
from tilewright.jit import Pointer, Value, routine, when
from tilewright.jit.interpreter import call_python
from tilewright.jit.outcome import CANCELLED, Outcome
from tilewright.jit.symbols import callback


@dataclass
class Loop:
    """What the calls of the inner loop did."""

    calls: int = 0
    problem: Any = None  # the last call's `Problem.layout`
    # Those that the last call ran, in order. A tiny product has none.
    plans: list[PlanSummary] = field(default_factory=list)
    verdicts: np.ndarray = field(default_factory=lambda: np.zeros(verdicts.COUNT, np.int64))  # of all calls


_loop: ContextVar[Loop] = ContextVar("tilewright.dry_run")


@callback
def _note_call(problem: int) -> int:
    """Returns where to count the guard's verdicts."""
    heard = _loop.get()
    heard.calls += 1
    heard.problem, heard.plans = Problem.layout.from_buffer_copy(Problem.layout.from_address(problem)), []
    return heard.verdicts.ctypes.data


@callback
def _note_plan(plan: int) -> int:
    _loop.get().plans.append(summarise(plan))
    return 0


@routine
def _plan_hook(plan: Plan, outcome: Outcome) -> None:
    with when(call_python(_note_plan.pointer, plan.pointer.address) == -1):
        outcome.fail(CANCELLED)


@routine
def _listening_loop(name: str, operands: Pointer, dimensions: Pointer, steps: Pointer, format: Value) -> None:
    problem = loops.read_call(name, operands, dimensions, steps, format)
    with when((counts := call_python(_note_call.pointer, problem.pointer.address)) != -1):
        loops.multiply(problem, plan_hook=_plan_hook.pointer(), verdicts=Pointer.at(counts))


def gufunc() -> np.ufunc:
    """To be called only while `listening`."""
    return loops.matmul_gufunc(_listening_loop)


@contextmanager
def listening() -> Iterator[Loop]:
    token = _loop.set(heard := Loop())
    try:
        yield heard
    finally:
        _loop.reset(token)
