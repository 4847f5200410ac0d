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
from tilewright.measure.timing import Timing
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
    run()  # compiles, and starts threads
    rounds: list[list[list[float]]] = []
    while len(rounds) < ROUNDS or (len(rounds) < _MOST_ROUNDS and sum(r[0][0] for r in rounds) < _LEAST_SECONDS):
        c = None  # so that two results are never held
        before = _clocks()
        c = run()
        rounds.append(world.share((_clocks() - before).tolist()))
    c, chosen = on_root(c), settings.current()
    verified = world.agree("bench", lambda: world.rank > 0 or verify(whole[0], whole[1], c))[0]
    places = world.share((socket.gethostname(), chosen.device, cores.threads_for(chosen)))
    timing, medians = Timing(tuple(np.max(rounds, axis=1)[:, 0].tolist())), np.median(rounds, axis=0).tolist()
    return Result(
        case=case,
        operands=operands,
        arithmetic=chosen.arithmetic,
        samples=timing.samples,
        seconds=timing.median,
        spread=timing.spread,
        gflops=case.gflops(timing.median),
        effective=chosen.arithmetic != "classical",
        ranks=tuple(Rank(*place, *times[1:]) for place, times in zip(places, medians, strict=True)),
        verified=verified,
    )


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), local.clock.computed, transfers.traffic.waited])
