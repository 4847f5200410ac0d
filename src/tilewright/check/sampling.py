"""Time a call again and again, and hold every sample's result to the first, which is verified in full."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.bench.trials import Case, Trial
from tilewright.check.results.record import INJECTED, Result, Run
from tilewright.measure.timing import mean_seconds, time_rounds

_SAMPLES = 8  # in a run, if its calls are short enough


class WrongResult(Exception):
    pass


def failure(error: Exception) -> Run:
    text = " ".join(str(error).split())[:500]
    return Run("wrong", text) if isinstance(error, WrongResult) else Run("failed", f"{type(error).__name__}: {text}")


@functools.lru_cache(1)
def _operands(side: int, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    return Case(side, side, side, dtype).operands()


@dataclass
class Order:
    """One run, as a child is asked for it."""

    result: Result
    seconds: float
    inject_fault: bool = False

    def trial(self) -> Trial:
        """For a result that is a product."""
        return Trial.of(*_operands(self.result.parameters["size"], self.result.parameters["dtype"]))

    def verify(self, values: np.ndarray, is_right: Callable[[np.ndarray], Any], cause: str) -> None:
        if self.inject_fault:
            values.flat[0] += 1000 + abs(values.flat[0])
        if not is_right(values):
            raise WrongResult(f"{cause} {INJECTED}" if self.inject_fault else cause)


def expect_same(values: np.ndarray, verified: np.ndarray) -> None:
    """Every workload gives the same bits each time, so even one that flips is seen."""
    if count := np.count_nonzero(values != verified):
        raise WrongResult(f"{count} of {values.size} values differ from those of an earlier, verified call")


def samples(order: Order, call: Callable[[], object], after_each: Callable[[], object] = lambda: None) -> list[float]:
    """At least one. A sample of a short call is the mean of many."""

    def one_round() -> dict[str, float]:
        return {"call": mean_seconds(call, order.seconds / _SAMPLES)}

    return list(time_rounds(one_round, after_round=after_each, seconds=order.seconds)["call"].samples)


def repeat(
    order: Order,
    call: Callable[[], object],
    take: Callable[[], np.ndarray],
    is_right: Callable[[np.ndarray], Any],
    cause: str,
) -> Run:
    """`take` gives the result of the last call, and sees to it that a call which does nothing cannot give it again."""
    call()  # compiles, starts threads and touches memory
    order.verify(verified := take(), is_right, cause)
    return Run("verified", samples=samples(order, call, lambda: expect_same(take(), verified)))


def copy_and_erase(values: np.ndarray) -> np.ndarray:
    copy = values.copy()
    values.fill(np.nan)
    return copy
