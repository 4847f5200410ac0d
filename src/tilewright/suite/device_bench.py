"""Time one product of host arrays on a GPU, phase by phase and beside cuBLAS, and verify it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilewright import settings
from tilewright.cuda import phases
from tilewright.measure.timing import Timing
from tilewright.measure.verification import verify
from tilewright.suite.bench import ROUNDS, Case


@dataclass(frozen=True)
class DeviceResult:
    case: Case
    device: str
    arithmetic: str
    path: str  # "split" or "cuBLAS"
    samples: dict[str, tuple[float, ...]]
    copy_in_seconds: float  # medians
    kernel_seconds: float
    copy_out_seconds: float
    spread: float  # of the kernel's samples
    gflops: float
    gflops_with_copies: float
    effective: bool
    cublas_gflops: float
    ratio_to_cublas: float
    verified: bool


def machine_summary() -> dict[str, str]:
    return phases.summary(settings.current())


def measure(case: Case, after_round: Callable[[], object] = lambda: None) -> DeviceResult:
    """Run the case on the device of the current settings."""
    chosen = settings.current()
    a, b = case.operands()
    c = np.empty((case.m, case.n), case.dtype)
    _, split = phases.time_phases(a, b, c, chosen)  # compiles, and touches memory
    c.fill(np.nan)
    rounds = []
    for _ in range(ROUNDS):
        rounds.append(phases.time_phases(a, b, c, chosen)[0])
        after_round()
    timings = {name: Timing(tuple(seconds[name] for seconds in rounds)) for name in rounds[0]}
    copy_in, kernel, copy_out, cublas = (timings[name].median for name in ("copy_in", "kernel", "copy_out", "cublas"))
    return DeviceResult(
        case=case,
        device=chosen.device,
        arithmetic=chosen.arithmetic,
        path="split" if split else "cuBLAS",
        samples={name: timing.samples for name, timing in timings.items()},
        copy_in_seconds=copy_in,
        kernel_seconds=kernel,
        copy_out_seconds=copy_out,
        spread=timings["kernel"].spread,
        gflops=case.operations / kernel / 1e9,
        gflops_with_copies=case.operations / (copy_in + kernel + copy_out) / 1e9,
        effective=chosen.arithmetic != "classical",
        cublas_gflops=case.operations / cublas / 1e9,
        ratio_to_cublas=cublas / kernel,
        verified=verify(a, b, c),
    )
