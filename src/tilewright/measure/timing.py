"""The timer that `bench`, `check` and the benchmarks share.

`time_rounds` gathers samples from any clock: the host's, a device's, or the slowest rank's. `time_in_turns` builds on
it to time rivals fairly: each warmed up, and none while another's threads still spin.
"""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

Value = TypeVar("Value")

_SAMPLE_SECONDS = 0.02  # a sample of a short call is the mean of many
_LONG_CALL_SECONDS = 0.2  # beside which a cold start is nothing


@dataclass(frozen=True)
class Timing:
    samples: tuple[float, ...]  # seconds for one call

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range, as a share of the median."""
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / self.median


def wait_for_quiet(timeout: float = 1.0) -> None:
    """Return once this process's other threads are idle. OpenBLAS's spin for about 0.1 s after each call."""
    deadline = time.perf_counter() + timeout
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(0.012)  # longer than a scheduler tick, at which other threads' time is booked
        if time.process_time() - before < 0.002:
            return


def timed(work: Callable[[], Value]) -> tuple[float, Value]:
    """The seconds that one call takes by the host's clock, and what it returned."""
    start = time.perf_counter()
    value = work()
    return time.perf_counter() - start, value


def mean_seconds(run: Callable[[], object], least: float = _SAMPLE_SECONDS) -> float:
    """Of as many calls as fill `least` seconds."""
    calls, start = 0, time.perf_counter()
    while True:
        run()
        calls += 1
        if (elapsed := time.perf_counter() - start) >= least:
            return elapsed / calls


def time_rounds(
    one_round: Callable[[], Mapping[str, float]],
    rounds: int = 1,
    after_round: Callable[[], object] = lambda: None,
    *,
    seconds: float = 0,
    most_rounds: float = math.inf,
    paced_by: str | None = None,
) -> dict[str, Timing]:
    """Repeat a round, which returns one sample for each name, `rounds` times and until `seconds` have been spent.

    Time in `after_round` is not counted. With `paced_by`, only the samples of that name are: ranks that share their
    samples then all stop after the same round.
    """
    found: list[Mapping[str, float]] = []
    spent = 0.0
    while len(found) < rounds or (len(found) < most_rounds and spent < seconds):
        elapsed, samples = timed(one_round)
        found.append(samples)
        spent += samples[paced_by] if paced_by else elapsed
        after_round()
    return {name: Timing(tuple(samples[name] for samples in found)) for name in found[0]}


def time_in_turns(
    rivals: Mapping[str, Callable[[], object]],
    rounds: int,
    after_round: Callable[[], object] = lambda: None,
    inside: Mapping[str, Callable[[], AbstractContextManager[object]]] | None = None,
) -> dict[str, Timing]:
    """One sample of each rival in each round, so that a drift in the machine's speed touches all alike.

    `inside` may give a rival a `with` block to run in, whose own cost is not timed.
    """
    blocks = {name: (inside or {}).get(name, nullcontext) for name in rivals}
    for name, run in rivals.items():
        with blocks[name]():
            run()  # compiles, starts threads and touches memory

    def sample(name: str) -> float:
        wait_for_quiet()
        with blocks[name]():
            seconds = mean_seconds(rivals[name])
            return seconds if seconds > _LONG_CALL_SECONDS else mean_seconds(rivals[name])

    return time_rounds(lambda: {name: sample(name) for name in rivals}, rounds, after_round)
