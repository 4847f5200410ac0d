"""One host's record, judged and boiled down to what a report shows."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from tilewright.check.results import verdict
from tilewright.check.results.record import Record, Result
from tilewright.check.results.verdict import Finding, Verdict
from tilewright.info.sections import accelerators, facts

Fact = TypeVar("Fact")


@dataclass(slots=True)
class Measure:
    result: Result  # without its runs
    conditions: bytes  # equal where figures may be compared
    figures: list[float]  # of the sound runs, worst first
    figure: float | None
    phases: dict[str, float]  # the median seconds of each
    readings: np.ndarray | None  # a row for each moment: seconds, figure, MHz, Celsius and watts, or NaN
    is_earlier: bool = False  # whether it comes from a check before the host's newest


@dataclass
class Host:
    name: str
    started: datetime
    job_hosts: list[str]
    file: Path
    record: Record  # without its results
    measures: list[Measure]
    findings: list[Finding]
    score: float | None
    wrong: list[str]  # the names of the results that were
    miscalculated: bool
    tuning: str
    notes: list[str] = field(default_factory=list)  # worth knowing, though they leave the verdict alone

    @property
    def verdict(self) -> Verdict:
        return verdict.worst(finding.verdict for finding in self.findings)

    @property
    def hardware(self) -> str:
        """Memory and settings are left out: a host that has lost a module must be compared with those that have not."""
        cpu, cards = facts(self.record.machine, "cpu"), self.gpus
        sockets = f"{cpu['sockets']} x " if cpu.get("sockets") not in (None, 1) else ""
        cores = f", {cpu['cores']} cores" if cpu.get("cores") else ""
        gpus = "".join(f", {cards.count(name)} x {name}" for name in sorted(set(cards)))
        return f"{sockets}{cpu.get('model') or 'Unknown CPU'}{cores}{gpus}"

    @property
    def gpus(self) -> list[str]:
        machine = self.record.machine
        return [str(each.get("name")) for each in accelerators(machine, "cuda") or accelerators(machine, "opencl")]


def holders(hosts: Iterable[Host], facts_of: Callable[[Host], Iterable[Fact]]) -> dict[Fact, list[str]]:
    """Each fact once, with the names of the hosts that have it. The commonest comes first."""
    names = defaultdict(list)
    for host in hosts:
        for fact in facts_of(host):
            names[fact].append(host.name)
    return dict(sorted(names.items(), key=lambda pair: -len(pair[1])))


def scores(hosts: Iterable[Host]) -> dict[str, list[tuple[float, str]]]:
    """By tuning, the commonest first: each score with its host's name, the lowest first."""
    found = defaultdict(list)
    for host in hosts:
        if host.score:
            found[host.tuning].append((host.score, host.name))
    return {tuning: sorted(found[tuning]) for tuning in sorted(found, key=lambda tuning: -len(found[tuning]))}


def condense(record: Record, file: Path) -> Host:
    findings = verdict.findings(record)
    score = None if findings else verdict.score_once_passed(record)
    faulty = {finding.result for finding in findings}
    suspects = (result for result in record.results if result.name in faulty)
    wrong = [result.name for result in suspects if any(run.status == "wrong" for run in result.runs)]
    measures = [_measure(result) for result in record.results]
    heading = replace(record, results=[])
    judged = findings, score, wrong, bool(wrong) and record.miscalculated, record.tuning
    return Host(record.host, record.started, record.job_hosts, file, heading, measures, *judged)


def _measure(result: Result) -> Measure:
    figures = sorted(result.figures, reverse=result.speed_over(1, 2) > 1)
    phases: dict[str, list[float]] = {}
    readings: list[tuple[Any, ...]] = []
    for run in result.runs:
        if run.phases and result.is_sound(run):
            for phase, seconds in run.phases.items():
                phases.setdefault(phase, []).extend(seconds)
        if run.readings:
            # Each run has a clock of its own, and the runs are laid end to end.
            begun = readings[-1][0] if readings else 0
            readings += [(begun + at.seconds, at.figure, at.mhz, at.celsius, at.watts) for at in run.readings]
    conditions = (result.unit, result.device, result.threads, result.parameters)
    return Measure(
        replace(result, runs=[]),
        msgspec.json.encode(conditions, order="sorted"),
        figures,
        statistics.median(figures) if figures else None,
        {phase: statistics.median(seconds) for phase, seconds in phases.items() if seconds},
        np.array(readings, dtype=float) if readings else None,
    )
