"""Time one product of host arrays on a device, phase by phase and beside a peer, and verify it."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright import settings
from tilewright.bench.on_cpu import ROUNDS
from tilewright.bench.trials import Case, Trial
from tilewright.measure.timing import Timing


@dataclass(frozen=True)
class DeviceResult:
    case: Case
    device: str
    arithmetic: str
    path: str  # on CUDA "split" or "cuBLAS"; on OpenCL "packed", "shared" or "dots"
    samples: dict[str, tuple[float, ...]]
    copy_in_seconds: float  # medians
    kernel_seconds: float
    copy_out_seconds: float
    spread: float  # of the kernel's samples
    gflops: float
    gflops_with_copies: float
    effective: bool
    verified: bool


@dataclass(frozen=True)
class CudaResult(DeviceResult):
    cublas_gflops: float
    ratio_to_cublas: float


@dataclass(frozen=True)
class OpenclResult(DeviceResult):
    numpy_gflops: float  # on the host
    ratio_to_numpy: float


def _phases() -> Any:
    """The module that times the current device, which loads the device's libraries."""
    return importlib.import_module(f"tilewright.backends.{settings.current().device.partition(':')[0]}.phases")


def machine_summary() -> dict[str, str]:
    summary: dict[str, str] = _phases().summary(settings.current())
    return summary


def measure(case: Case, after_round: Callable[[], object] = lambda: None) -> DeviceResult:
    """Run the case on the device of the current settings."""
    chosen, phases = settings.current(), _phases()
    on_cuda = chosen.device.startswith("cuda")
    kind, peer = (CudaResult, "cublas") if on_cuda else (OpenclResult, "numpy")
    arithmetic = chosen.arithmetic if on_cuda else "classical"
    a, b, c = trial = Trial.of(*case.operands())
    _, path = phases.time_phases(a, b, c, chosen)  # compiles, and touches memory
    c.fill(np.nan)
    rounds = []
    for _ in range(ROUNDS):
        rounds.append(phases.time_phases(a, b, c, chosen)[0])
        after_round()
    timings = {name: Timing(tuple(seconds[name] for seconds in rounds)) for name in rounds[0]}
    copy_in, kernel, copy_out, theirs = (timings[name].median for name in ("copy_in", "kernel", "copy_out", peer))
    return kind(
        case=case,
        device=chosen.device,
        arithmetic=arithmetic,
        path=path,
        samples={name: timing.samples for name, timing in timings.items()},
        copy_in_seconds=copy_in,
        kernel_seconds=kernel,
        copy_out_seconds=copy_out,
        spread=timings["kernel"].spread,
        gflops=case.gflops(kernel),
        gflops_with_copies=case.gflops(copy_in + kernel + copy_out),
        effective=arithmetic != "classical",
        verified=trial.is_right(c),
        **{f"{peer}_gflops": case.gflops(theirs), f"ratio_to_{peer}": theirs / kernel},
    )
