"""The workloads between ranks. Every rank calls these together, and those that lead a host get its runs."""

import time

import numpy as np

from tilewright import settings
from tilewright.bench import on_ranks
from tilewright.bench.trials import BEYOND_ROUNDING, Case
from tilewright.check.results.record import Run
from tilewright.check.sampling import Order, WrongResult, failure
from tilewright.distributed import transfers
from tilewright.distributed.groups import world

_SAMPLES = 8
_TRIPS = {"latency": 50, "link": 1}  # in a sample


def ring(order: Order, members: list[int]) -> Run | None:
    """Each member sends to the next, which echoes. Pairs with no member in common go at once."""
    run, last = None, len(members) - 1
    for turn in range(3):
        for place, sender in enumerate(members):
            echoer = members[(place + 1) % len(members)]
            if turn == (2 if place == last else place % 2):
                if world.rank == sender:
                    run = _ping(order, echoer)
                elif world.rank == echoer:
                    _echo(order, sender)
        world.share(None)
    return run


def _ping(order: Order, peer: int) -> Run:
    """A sample is the time one way. Each has new data, so that an old echo cannot pass."""
    trips, run = _TRIPS[order.result.kind], Run("verified")
    sent = np.random.default_rng().random(order.result.parameters["bytes"] // 8)
    back = np.empty((trips, len(sent)))

    def is_echo(echoes: np.ndarray) -> bool:
        return bool((echoes == sent).all())

    for _ in range(1 + _SAMPLES):
        sent += 1
        began = time.perf_counter()
        for landing in back:
            transfers.wait([world.send(sent, peer), world.receive(landing, peer)])
        run.samples.append((time.perf_counter() - began) / trips / 2)
        try:
            order.verify(back, is_echo, "the data came back changed")
        except WrongResult as error:  # The peer awaits the other trips.
            run = failure(error)
    del run.samples[:1]  # which made the connection
    return run


def _echo(order: Order, peer: int) -> None:
    block = np.empty(order.result.parameters["bytes"] // 8)
    for _ in range((1 + _SAMPLES) * _TRIPS[order.result.kind]):
        transfers.wait([world.receive(block, peer)])
        transfers.wait([world.send(block, peer)])


def products(order: Order) -> list[Run]:
    """From the root, and resident. The phases are this rank's medians."""
    side, dtype, isa = (order.result.parameters[key] for key in ("size", "dtype", "isa"))
    try:
        with settings.config(device="cpu", arithmetic="classical", isa=isa):
            measured = on_ranks.measure(Case(side, side, side, dtype))
    except Exception as error:  # The group raises it on every rank.
        return [failure(error), failure(error)]
    runs = []
    for each in measured:
        mine = each.ranks[world.rank]
        phases = {"compute": [mine.compute_seconds], "waiting": [mine.waiting_seconds]}
        verified = Run("verified", samples=list(each.samples), phases=phases)
        runs.append(verified if each.verified else Run("wrong", BEYOND_ROUNDING))
    return runs
