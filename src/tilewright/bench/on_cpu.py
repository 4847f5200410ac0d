"""Time one product beside NumPy and the FMA peak, and verify it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import threadpoolctl

from tilewright import settings
from tilewright.backends.cpu.packed.tile_counts import counting_paths
from tilewright.backends.cpu.peak import peak_workload
from tilewright.bench.trials import Case, Trial
from tilewright.machine import cores, processor
from tilewright.machine.blas import numpy_blas
from tilewright.measure.originals import originals
from tilewright.measure.timing import time_in_turns

ROUNDS = 7
STANDARD_CASES = (Case(175, 150, 225, "float64"), Case(2048, 2048, 2048, "float64"), Case(8192, 8192, 8192, "float32"))


@dataclass(frozen=True)
class Result:
    case: Case
    threads: int
    arithmetic: str
    samples: tuple[float, ...]
    seconds: float  # the median
    spread: float
    gflops: float
    effective: bool  # whether the rate counts operations that a faster scheme may have saved
    peak_gflops: float
    share_of_peak: float
    numpy_gflops: float
    numpy_threads: int | None
    ratio_to_numpy: float
    paths: dict[str, float]  # the share of the tiles that took each
    verified: bool


def machine_summary() -> dict[str, str]:
    """What every figure should be quoted with."""
    blas = numpy_blas()
    return {
        "cpu": processor.description(),
        "isa": processor.this_processor().instruction_set(settings.current().isa).name,
        "numpy": np.__version__,
        "numpy_blas": blas["library"],
        "numpy_kernel": blas["kernel"],
    }


def measure(case: Case, after_round: Callable[[], object] = lambda: None) -> Result:
    """Run the case under the current settings, with NumPy on as many threads."""
    chosen = settings.current()
    threads, isa = cores.threads_for(chosen), processor.this_processor().instruction_set(chosen.isa)
    a, b, c = trial = Trial.of(*case.operands())
    theirs = c.copy()
    spin, spin_operations, *_ = peak_workload(isa, a.dtype, threads)
    rivals = {"ours": trial.run, "numpy": originals()(lambda: a.dot(b, theirs)), "peak": spin}
    with threadpoolctl.threadpool_limits(threads), settings.config(threads=threads), counting_paths() as paths:
        timings = time_in_turns(rivals, ROUNDS, after_round)
        numpy_threads = numpy_blas()["threads"]
    rate, peak = case.gflops(timings["ours"].median), spin_operations / min(timings["peak"].samples) / 1e9
    return Result(
        case=case,
        threads=threads,
        arithmetic=chosen.arithmetic,
        samples=timings["ours"].samples,
        seconds=timings["ours"].median,
        spread=timings["ours"].spread,
        gflops=rate,
        effective=chosen.arithmetic != "classical",
        peak_gflops=peak,
        share_of_peak=rate / peak,
        numpy_gflops=case.gflops(timings["numpy"].median),
        numpy_threads=numpy_threads,
        ratio_to_numpy=timings["numpy"].median / timings["ours"].median,
        paths=paths,
        verified=trial.is_right(c),
    )
