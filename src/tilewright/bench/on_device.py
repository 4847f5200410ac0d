"""Time one product of host arrays on a device, phase by phase and beside a peer, and verify it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright import settings
from tilewright.backends import registry
from tilewright.bench.on_cpu import ROUNDS
from tilewright.bench.trials import Case, Trial
from tilewright.measure.timing import time_rounds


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
    peer_gflops: float  # of the library that the back end names as its `PEER`
    ratio_to_peer: float

    def as_json(self) -> dict[str, Any]:
        """The keys name the peer, as "cublas_gflops" does."""
        peer = registry.named(self.device).measuring.PEER.lower()
        return {name.replace("peer", peer): value for name, value in vars(self).items()}


def machine_summary() -> dict[str, str]:
    return registry.choose().measuring.summary(settings.current())


def measure(case: Case, after_round: Callable[[], object] = lambda: None) -> DeviceResult:
    """Run the case on the device of the current settings."""
    chosen, backend = settings.current(), registry.choose()
    measuring, peer = backend.measuring, backend.measuring.PEER.lower()
    arithmetic = "classical" if "arithmetic" in backend.ignored_settings else chosen.arithmetic
    a, b, c = trial = Trial.of(*case.operands())
    _, path = measuring.time_phases(a, b, c, chosen)  # compiles, and touches memory
    c.fill(np.nan)
    timings = time_rounds(lambda: measuring.time_phases(a, b, c, chosen)[0], ROUNDS, after_round)
    copy_in, kernel, copy_out, theirs = (timings[name].median for name in ("copy_in", "kernel", "copy_out", peer))
    return DeviceResult(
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
        peer_gflops=case.gflops(theirs),
        ratio_to_peer=theirs / kernel,
    )
