"""Time rivals fairly: in turns, each warmed up, and none while another's threads still spin."""

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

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


def wait_for_quiet(patience: float = 1.0) -> None:
    """Return once this process's other threads are idle. OpenBLAS's spin for about 0.1 s after each call."""
    deadline = time.perf_counter() + patience
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(0.012)  # longer than a scheduler tick, at which other threads' time is booked
        if time.process_time() - before < 0.002:
            return


def mean_seconds(run: Callable[[], object], least: float = _SAMPLE_SECONDS) -> float:
    """Of as many calls as fill `least` seconds."""
    calls, start = 0, time.perf_counter()
    while True:
        run()
        calls += 1
        if (elapsed := time.perf_counter() - start) >= least:
            return elapsed / calls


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
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, run in rivals.items():
            wait_for_quiet()
            with blocks[name]():
                seconds = mean_seconds(run)
                samples[name].append(seconds if seconds > _LONG_CALL_SECONDS else mean_seconds(run))
        after_round()
    return {name: Timing(tuple(seconds)) for name, seconds in samples.items()}
