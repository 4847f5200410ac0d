"""One host's check: describe it, plan, and make the runs in rounds, with the record on disk all the while.

A round gives every workload one run in a fresh process. So the spread between a workload's runs holds the machine's
drift and the luck of each start, and `compare` may take them as independent.
"""

import itertools
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from multiprocessing.connection import wait
from pathlib import Path

from tilewright import info
from tilewright.backends import registry
from tilewright.check import hosts, load, plan
from tilewright.check.children import STOP_SIGNALS, Child
from tilewright.check.results import anomalies, folders, record
from tilewright.check.results.record import Load, Reading, Record, Result, Run, Usage
from tilewright.check.results.verdict import LEAST_REPORTABLE_RUNS, too_busy
from tilewright.check.sampling import Order
from tilewright.check.schema import ON_RANKS, Suite
from tilewright.machine import cores, storage

SECONDS, QUICK_SECONDS = 165, 15  # by which the last round should end, with some to spare for a slow one
RUN_SECONDS, QUICK_RUN_SECONDS = 0.2, 0.08
POLL_SECONDS = 0.1
_MOST_ROUNDS = 30  # unless more are asked for: they would tell little
_PEAK_RETRIES = 3
_SWEEP_RUNS = 24  # All the cores together are timed for at most as long as so many runs.
_SAVE_SECONDS = 1  # Single cores and readings may come by the hundred a second.


@dataclass
class Request:
    suite: Suite
    folder: Path
    describe: Path | None = None
    inject_fault: bool = False
    host: str = ""  # the name to record, if not the host's own


class Session:
    def __init__(self, request: Request, say: Callable[[str], object]) -> None:
        self.request, self.suite, self.say = request, request.suite, say
        self.record = Record(
            host=request.host or socket.gethostname(),
            started=datetime.now(UTC),
            command=list(sys.argv),
            suite=self.suite.data(),
            reportable=self.suite.reportable,
            cores=cores.usable_cores(),
            machine={},
            load=Load(0),
            results=[],
        )
        self.path = folders.path_for(request.folder, self.record)
        self.victim: Result | None = None  # of --inject-fault
        self._began, self._saved = time.monotonic(), 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def prepare(self, ranks: int = 0) -> None:
        """Write the first record. Raises ValueError or OSError for bad input."""
        with storage.naming(self.request.folder):
            self.request.folder.mkdir(parents=True, exist_ok=True)
        made = self.record
        made.cores, made.machine = cores.usable_cores(), info.describe()
        if self.request.describe:
            from tilewright.check import site

            made.site = site.describe(self.request.describe, made.machine)
        if not made.stopped_by:  # The signal may have ended a probe too, which would pass for a broken GPU.
            made.results = plan.make(self.suite, hosts.survey(self.suite, made.machine, ranks))
        if self.request.inject_fault and made.results:
            self.victim = _victim(made.results)
        made.load = load.watch()
        record.write(made, self.path)
        if busy := too_busy(made):
            self.say(busy)

    @contextmanager
    def hearing_signals(self) -> Iterator[None]:
        """A signal only leaves word, so that it never finds the record half written or a child half started."""

        def hear(number: int, frame: object) -> None:
            self.record.stopped_by = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name

        with ExitStack() as block:
            for number in STOP_SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    block.callback(signal.signal, number, signal.signal(number, hear))
            yield

    def measure(self, share: float = 1) -> None:
        """All but the workloads of ranks, in this share of the time."""
        results = [result for result in self.record.results if result.kind not in (*ON_RANKS, "burn-in")]
        for number in self.rounds(results, share):
            self.say(f"round {number}, at {self.elapsed:.0f} s")
            for _, family in itertools.groupby(filter(is_healthy, results), _family):
                self._run_family(list(family))
        self._measure_peaks_again()
        self._burn([result for result in self.record.results if result.kind == "burn-in"])

    def rounds(self, results: list[Result], share: float = 1, agree: Callable[[bool], bool] = bool) -> Iterator[int]:
        """As many as the suite asks for, or else as fit. Before a burn-in, one is enough."""
        least = self.suite.repeats or (LEAST_REPORTABLE_RUNS if self.suite.reportable else 1)
        is_open = not self.suite.repeats and not self.suite.burn_seconds
        limit, longest = share * (QUICK_SECONDS if self.suite.quick else SECONDS), 0.0
        for number in itertools.count(1):
            is_due = number <= least or (is_open and number <= _MOST_ROUNDS and self.elapsed + longest < limit)
            if not agree(is_due and any(map(is_healthy, results)) and not self.record.stopped_by):
                return
            for result in filter(is_healthy, results):
                result.planned_runs = max(number, least)
            began = self.elapsed
            yield number
            longest = max(longest, self.elapsed - began)

    def order(self, result: Result, fellows: int = 1) -> Order:
        seconds = self.suite.run_seconds or (QUICK_RUN_SECONDS if self.suite.quick else RUN_SECONDS)
        seconds *= min(1, _SWEEP_RUNS / fellows) if result.kind == "core" else 1
        return Order(result, result.parameters.get("seconds", seconds), result is self.victim)

    def add(self, result: Result, run: Run) -> None:
        result.runs.append(run)
        if run.status != "verified":
            self.say(f"{result.name}: {run.status}: {run.reason}")
        self.save(if_due=result.kind == "core" and run.status == "verified")

    def finish(self) -> None:
        self.record.complete = not self.record.stopped_by
        self.save()

    def save(self, if_due: bool = False) -> None:
        """If that fails, the check stops, and the last record that was written stands."""
        if if_due and self.elapsed - self._saved < _SAVE_SECONDS:
            return
        own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        seconds = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
        self.record.usage = Usage(self.elapsed, seconds, 1024 * (own.ru_maxrss + children.ru_maxrss))
        try:
            record.write(self.record, self.path)
        except OSError as error:
            self.record.complete, self.record.stopped_by = False, f"it could not be saved: {error}"
        self._saved = self.elapsed

    def _run_family(self, family: list[Result]) -> None:
        """One child serves until a run goes wrong, after which it is not to be trusted."""
        waiting = family[::-1]
        while waiting and not self.record.stopped_by:
            with ExitStack() as block:
                block.callback((child := Child(self.suite.timeout)).end)
                while waiting and not self.record.stopped_by:
                    child.start(self.order(result := waiting.pop(), len(family)))
                    for _, run in self._news([child]):
                        assert isinstance(run, Run)
                        self.add(result, run)
                    if not is_healthy(result):
                        break

    def _measure_peaks_again(self) -> None:
        """A peak that a product has passed was probably disturbed, and more runs correct its median."""
        for _ in range(_PEAK_RETRIES):
            peaks = [found.result for found in anomalies.peaks_below_products(self.record) if is_healthy(found.result)]
            if not peaks or self.record.stopped_by:
                return
            self.say("a product passed the peak, so the peak is measured again")
            for peak in peaks:
                peak.planned_runs += 1
            self._run_family(peaks)

    def _burn(self, results: list[Result]) -> None:
        """All at once, for the most heat. Each run is in the record from its first reading."""
        if not results or self.record.stopped_by:
            return
        self.say(f"burn-in for {self.suite.burn_seconds:g} s")
        with ExitStack() as block:
            children = []
            for result in results:
                children.append(child := Child(self.suite.timeout))
                block.callback(child.end)
                child.start(self.order(result))
            for result, news in self._news(children):
                run = result.runs.pop() if result.runs else Run("verified")
                if isinstance(news, Reading):
                    run.readings.append(news)
                    run.samples.append(result.work / news.figure)
                    result.runs.append(run)
                    self.save(if_due=True)
                else:
                    run.status, run.reason = news.status, news.reason
                    run.other_cores = news.other_cores if len(results) == 1 else None  # Each would count the others.
                    self.add(result, run)

    def _news(self, children: list[Child]) -> Iterator[tuple[Result, Run | Reading]]:
        """Until each has ended its run, or the check is stopped."""
        busy = list(children)
        while busy and not self.record.stopped_by:
            wait([child.connection for child in busy], POLL_SECONDS)
            for child in list(busy):
                if news := child.news():
                    yield child.order.result, news
                if isinstance(news, Run):
                    busy.remove(child)


def is_healthy(result: Result) -> bool:
    """One that is not is run no more: it has failed the check, and another hang would only use up the time."""
    return all(run.status == "verified" for run in result.runs)


def _family(result: Result) -> str:
    return result.kind if result.device == "cpu" else registry.named(result.device).name


def _victim(results: list[Result]) -> Result:
    candidates = [result for result in results if result.kind != "distributed" and not result.runs]
    if not candidates:
        raise ValueError("--inject-fault needs a workload other than the distributed product")
    return max(candidates, key=lambda result: result.kind == "product")


def run(request: Request, say: Callable[[str], object]) -> Session:
    """Check this host, without a launcher."""
    session = Session(request, say)
    with session.hearing_signals():
        session.prepare()
        session.measure()
        session.finish()
    return session
