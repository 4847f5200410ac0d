"""A check under a launcher. The first rank of each host leads it: it checks the host and keeps its record.

The ranks then measure their links themselves, with no child between them and a hang. So a thread of each keeps watch,
and ends the rank, with its record written, when a step is overdue.
"""

import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from tilewright.check.results.record import Result, Run
from tilewright.check.results.verdict import Verdict, verdict, worst
from tilewright.check.schema import ON_RANKS, Suite
from tilewright.check.session import POLL_SECONDS, Request, Session, is_healthy
from tilewright.machine import cores
from tilewright.settings import MAX_THREADS

_HOST_SHARE = 0.6  # of the time; the rest is the ranks'
_LEAST_JOINING_SECONDS = 60
_GRACE_SECONDS = 1  # for the others to write their records, since a launcher kills them all when one rank ends


class _Watchdog:
    def __init__(self, session: Session, show: Callable[[Session], object]) -> None:
        self.leads = True
        self._session, self._show, self._lock = session, show, threading.Lock()
        self._step: tuple[str, float, float, list[Result]] | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    @contextmanager
    def over(self, name: str, timeout: float, results: list[Result] | None = None) -> Iterator[None]:
        """The record is the watchdog's inside this block."""
        self._step = name, timeout, time.monotonic(), results or []
        try:
            yield
        finally:
            with self._lock:
                self._step = None

    def _watch(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self._lock:
                if not self._step:
                    continue
                name, timeout, began, results = self._step
                record = self._session.record
                if not record.stopped_by and time.monotonic() - began > timeout:
                    record.stopped_by = f"{name} hung for {timeout:g} s"
                    for result in results:
                        result.runs.append(Run("failed", f"hung: no answer in {timeout:g} s"))
                if record.stopped_by:
                    self._end()

    def _end(self) -> None:
        try:
            if self.leads:
                self._session.path.parent.mkdir(parents=True, exist_ok=True)  # if it never joined
                self._session.finish()
                self._show(self._session)
            # A leader may first have to end its children.
            time.sleep(_GRACE_SECONDS * (1 if self.leads else 4))
        finally:
            os._exit(worst([verdict(self._session.record), Verdict.UNDECIDED]).value)


def run(
    request: Request, load: Callable[[], Suite], say: Callable[[str], object], show: Callable[[Session], object]
) -> Verdict:
    """Returns the worst of the hosts' verdicts on every rank. Bad input on any host is raised on all."""
    refusal = None
    try:
        request.suite = load()
    except (ValueError, OSError) as error:
        refusal = error
    session = Session(request, lambda text: say(f"{socket.gethostname()}: {text}"))
    watchdog, timeout = _Watchdog(session, show), max(request.suite.timeout, _LEAST_JOINING_SECONDS)
    # MPI_Init holds the GIL, which stops this watchdog. The job's own limit then ends it, though with no record.
    os.environ.setdefault("TILEWRIGHT_JOIN_SECONDS", str(math.ceil(min(timeout, 1e6)) + 10))
    with watchdog.over("joining the job", timeout):
        try:
            from tilewright.distributed import placement
            from tilewright.distributed.groups import world
        except RuntimeError as error:  # the wrong launcher
            raise ValueError(error) from error
        if first := next(filter(None, world.share(refusal)), None):
            raise first
        places = world.share(placement.here()._replace(host=session.record.host))
    leaders = {place.host: rank for rank, place in reversed(list(enumerate(places)))}
    host, first_ranks = places[world.rank].host, sorted(leaders.values())
    fellows = [rank for rank, place in enumerate(places) if place.host == host]
    watchdog.leads = leads = world.rank == fellows[0]
    session.record.job_hosts = [places[rank].host for rank in first_ranks]
    request.inject_fault &= world.rank == 0

    with session.hearing_signals():
        with _all_cores(frozenset().union(*(places[rank].cores for rank in fellows))):
            _in_turn(session, watchdog, fellows, lambda: session.prepare(world.size), "the start", 2 * timeout)
            if leads:
                session.say(f"checking for {len(fellows)} of {world.size} ranks")
            lateness = request.suite.timeout * len({result.kind for result in session.record.results})
            _in_turn(session, watchdog, fellows, lambda: session.measure(_HOST_SHARE), "other hosts", lateness)
        cores.share_with_ranks(placement.core_share(places, world.rank))
        members = first_ranks if len(first_ranks) > 1 else [0, 1]
        _between_ranks(session, watchdog, members, [place.host for place in places])
        if leads:
            session.finish()
            show(session)
        watchdog.leads = False
        with watchdog.over("the end", timeout):
            return worst(world.share(verdict(session.record) if leads else Verdict.PASSED))


@contextmanager
def _all_cores(of_the_host: frozenset[int]) -> Iterator[None]:
    """A launcher binds each rank to a few of the cores. The children inherit these instead."""
    own = os.sched_getaffinity(0)
    # Open MPI may leave most of the job's cores to no rank. Its daemon has them all.
    spare = os.sched_getaffinity(os.getppid()) if "OMPI_COMM_WORLD_SIZE" in os.environ else set()
    os.sched_setaffinity(0, of_the_host | spare)
    cores.share_with_ranks(MAX_THREADS)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)


def _in_turn(
    session: Session, watchdog: _Watchdog, fellows: list[int], work: Callable[[], None], awaited: str, timeout: float
) -> None:
    """Each leader works while its fellows sleep, and then all meet. An error of one is raised on all."""
    from tilewright.distributed import transfers
    from tilewright.distributed.group import Deferred
    from tilewright.distributed.groups import world

    deferred, token = Deferred(), np.zeros(1)
    if world.rank == fellows[0]:
        deferred.run(work)
        with watchdog.over(f"the wait for {awaited}", timeout + session.elapsed):
            transfers.wait([world.send(token, rank) for rank in fellows[1:]])
            world.agree("check", deferred.outcome)
        return
    with watchdog.over("", math.inf):
        call = world.receive(token, fellows[0])
        # A hundred ranks that polled as often as they usually do would be a load on the host.
        transfers.wait_until(lambda: call.done or bool(time.sleep(POLL_SECONDS)))  # type: ignore[func-returns-value]
        world.agree("check", deferred.outcome)


def _between_ranks(session: Session, watchdog: _Watchdog, members: list[int], hosts: list[str]) -> None:
    from tilewright.check import on_ranks
    from tilewright.distributed.groups import world

    timeout, leads = session.suite.timeout, watchdog.leads
    results = [result for result in session.record.results if result.kind in ON_RANKS]
    with watchdog.over("the start of the ranks' workloads", timeout):
        plans = world.share(results)
    results = results if leads else plans[hosts.index(hosts[world.rank])]
    for result in results if leads else ():
        result.parameters["transport"] = world.transport.name
        if result.kind != "distributed":
            result.peer = hosts[members[(members.index(world.rank) + 1) % len(members)]]
            result.parameters["within_host"] = result.peer == hosts[world.rank]

    def all_agree(is_due: bool) -> bool:
        with watchdog.over("the start of a round", timeout):
            return all(world.share(is_due or not leads))

    for number in session.rounds(results, agree=all_agree):
        if world.rank == 0:
            session.say(f"round {number} between ranks, at {session.elapsed:.0f} s")
        for kind in ON_RANKS:
            if not (these := [result for result in results if result.kind == kind]):
                continue
            order = session.order(these[0])
            with watchdog.over(kind, timeout, these):
                runs = on_ranks.products(order) if kind == "distributed" else [on_ranks.ring(order, members)]
            for result, made in zip(these, runs, strict=True):
                if leads and made and is_healthy(result):
                    session.add(result, made)
