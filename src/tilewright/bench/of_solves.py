"""Time `tw.linalg.solve` beside NumPy's, and verify it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import threadpoolctl

from tilewright import linalg, settings
from tilewright.bench.on_cpu import ROUNDS, machine_summary
from tilewright.machine import cores
from tilewright.machine.memory_budget import require_memory
from tilewright.measure.originals import originals
from tilewright.measure.residuals import backward_error
from tilewright.measure.timing import time_in_turns
from tilewright.measure.workloads import solver_operations

__all__ = ["Case", "Result", "machine_summary", "measure"]

_MOST_ERROR = 16  # in roundings; random matrices give about 1


@dataclass(frozen=True)
class Case:
    """One system with one right-hand side."""

    side: int
    dtype: str

    def __post_init__(self) -> None:
        if self.side < 1:
            raise ValueError(f"--solve takes a positive side, not {self.side}")

    def __str__(self) -> str:
        return f"solve {self.side}x{self.side} {self.dtype}"


@dataclass(frozen=True)
class Result:
    case: Case
    threads: int
    samples: tuple[float, ...]
    seconds: float  # the median
    spread: float
    gflops: float
    numpy_gflops: float
    ratio_to_numpy: float
    backward_error: float  # in roundings of the dtype
    verified: bool


def measure(case: Case, after_round: Callable[[], object] = lambda: None) -> Result:
    """Run the case under the current settings, with NumPy on as many threads."""
    require_memory(case.side**2 * (np.dtype(case.dtype).itemsize + 16), case)  # NumPy makes two copies in float64.
    random, threads = np.random.default_rng(), cores.threads_for(settings.current())
    a, b = (random.standard_normal((case.side,) * axes, np.dtype(case.dtype)) for axes in (2, 1))
    rivals = {"ours": lambda: linalg.solve(a, b), "numpy": originals()(lambda: np.linalg.solve(a, b))}
    with threadpoolctl.threadpool_limits(threads), settings.config(threads=threads):
        ours, numpys = time_in_turns(rivals, ROUNDS, after_round).values()
        error = float(backward_error("solve", (a, b), linalg.solve(a, b)))
    operations = solver_operations("solve1", a.shape, b.shape) / 1e9
    return Result(
        case=case,
        threads=threads,
        samples=ours.samples,
        seconds=ours.median,
        spread=ours.spread,
        gflops=operations / ours.median,
        numpy_gflops=operations / numpys.median,
        ratio_to_numpy=numpys.median / ours.median,
        backward_error=error,
        verified=error <= _MOST_ERROR,
    )
