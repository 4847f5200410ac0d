"""Time one product over all the ranks, and verify it. Every rank calls these together, and gets the same answer."""

import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright import distributed, settings
from tilewright.bench import on_cpu
from tilewright.bench.trials import Case
from tilewright.distributed import transfers
from tilewright.distributed.groups import world
from tilewright.distributed.products import local
from tilewright.machine import cores
from tilewright.measure.timing import time_rounds
from tilewright.measure.verification import verify

ROUNDS = 3
_LEAST_SECONDS, _MOST_ROUNDS = 0.2, 100  # a quick product gets more rounds


@dataclass(frozen=True)
class Rank:
    """One rank's part in a product. What is left of the time went on packing, posting and planning."""

    host: str
    device: str
    threads: int
    compute_seconds: float  # medians
    waiting_seconds: float


@dataclass(frozen=True)
class Result:
    case: Case
    operands: str  # "root", and then the time includes every transfer, or "resident"
    arithmetic: str
    samples: tuple[float, ...]  # of the slowest rank
    seconds: float  # the median
    spread: float
    gflops: float
    effective: bool
    ranks: tuple[Rank, ...]
    verified: bool


def machine_summary() -> dict[str, Any]:
    """Rank 0's machine, and the job."""
    summary = world.agree("bench", on_cpu.machine_summary)[0]
    return summary | {"transport": world.transport.name, "ranks": world.size}


def measure(case: Case) -> list[Result]:
    """The case from the root and on distributed arrays, under each rank's current settings."""
    whole: list[Any] = [None, None]

    def draw() -> None:
        if world.rank == 0:
            whole[:] = case.operands()

    world.agree("bench", draw)
    from_the_root = _measure(case, "root", whole, lambda: distributed.matmul(*whole), lambda c: c)
    a, b = map(distributed.scatter, whole)
    return [from_the_root, _measure(case, "resident", whole, lambda: a @ b, lambda c: c.gather())]


def _measure(
    case: Case, operands: str, whole: list[Any], run: Callable[[], Any], on_root: Callable[[Any], Any]
) -> Result:
    c = None

    def one_round() -> dict[str, float]:
        nonlocal c
        c = None  # so that two results are never held
        before = _clocks()
        c = run()
        elapsed, computing, waiting = zip(*world.share((_clocks() - before).tolist()), strict=True)
        samples = {"slowest": max(elapsed)}
        for rank in range(world.size):
            samples |= {f"computing {rank}": computing[rank], f"waiting {rank}": waiting[rank]}
        return samples

    run()  # compiles, and starts threads
    timings = time_rounds(one_round, ROUNDS, seconds=_LEAST_SECONDS, most_rounds=_MOST_ROUNDS, paced_by="slowest")
    c, chosen = on_root(c), settings.current()
    verified = world.agree("bench", lambda: world.rank > 0 or verify(whole[0], whole[1], c))[0]
    places = world.share((socket.gethostname(), chosen.device, cores.threads_for(chosen)))
    timing = timings["slowest"]
    ranks = (
        Rank(*place, timings[f"computing {rank}"].median, timings[f"waiting {rank}"].median)
        for rank, place in enumerate(places)
    )
    return Result(
        case=case,
        operands=operands,
        arithmetic=chosen.arithmetic,
        samples=timing.samples,
        seconds=timing.median,
        spread=timing.spread,
        gflops=case.gflops(timing.median),
        effective=chosen.arithmetic != "classical",
        ranks=tuple(ranks),
        verified=verified,
    )


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), local.clock.computed, transfers.traffic.waited])
