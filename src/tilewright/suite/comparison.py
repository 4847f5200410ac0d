"""Compare two checks: each workload's ratio of speeds with a confidence interval, and what changed in the machine.

The samples of one run share a process and a moment, so only runs count as independent. Their logarithms go into
Welch's interval, widened by Bonferroni's rule so that all the intervals of one comparison hold together.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from scipy.special import stdtrit

from tilewright.suite.results.folders import Fleet
from tilewright.suite.results.record import Record, Result
from tilewright.suite.results.verdict import Verdict, too_busy, worst

CONFIDENCE = 0.95
# A machine drifts between two checks in ways that neither can see, so a whole interval must lie this far from 1.
TOLERANCE = 0.05
# A hypervisor moves cores between memory links, and neighbours use them. One virtual Zen 5 gave 55 to 107 GB/s.
VIRTUAL_BANDWIDTH_TOLERANCE = 0.5
EACH_CORE = "each core"
_PASSING = {"advice", "scheduler", "memory.available_bytes", "suite.floors"}  # which differ, but explain no speed


@dataclass
class Change:
    """Of one workload. `ratio` is the new speed over the old."""

    name: str
    unit: str
    old: float
    new: float
    ratio: float
    low: float | None  # with fewer than two runs a side, there is no interval
    high: float | None
    call: Literal["faster", "slower", "undecided"]


@dataclass
class Comparison:
    hosts: int
    changes: list[Change]
    overall: float | None  # the geometric mean of the ratios, if both sides completed the same workloads
    broken: list[str]  # workloads that were verified, and now are wrong or fail
    doubts: list[str]  # why the absence of a regression would prove nothing
    machine: list[str]

    @property
    def verdict(self) -> Verdict:
        regressed = self.broken or any(change.call == "slower" for change in self.changes)
        return worst([Verdict.FAILED] * bool(regressed) + [Verdict.UNDECIDED] * bool(self.doubts))


@dataclass
class _Measured:
    """A workload on one host."""

    result: Result  # without its runs
    logs: list[float]  # of each run's figure


@dataclass
class Check:
    """As much of a record as a comparison needs."""

    host: str
    started: datetime
    job_hosts: list[str]
    complete: bool
    was_disturbed: bool
    measured: dict[str, _Measured]
    verified: list[str]  # the names of the results that have a sound run
    failed: set[str]  # and of those that have another
    facts: dict[str, Any]  # of the machine and the suite, by dotted name


def condense(record: Record) -> Check:
    found = [_Measured(replace(x, runs=[]), list(map(math.log, x.figures))) for x in record.results]
    found = [each for each in found if each.logs]
    return Check(
        host=record.host,
        started=record.started,
        job_hosts=record.job_hosts,
        complete=record.complete,
        was_disturbed=bool(too_busy(record)),
        measured=_by_workload(found),
        verified=[each.result.name for each in found],
        failed={result.name for result in record.results if not all(map(result.is_sound, result.runs))},
        facts=dict(_leaves(record.machine | {"suite": record.suite})),
    )


def compare(old: Fleet[Check], new: Fleet[Check], tolerance: float = TOLERANCE) -> Comparison:
    """Two single hosts are compared whatever their names. Otherwise each host is compared with itself."""
    if not 0 <= tolerance < 1:
        raise ValueError(f"the tolerance is a share from 0 to 1, such as {TOLERANCE}, not {tolerance}")
    pairs, doubts = _pairs(old, new)
    matched: defaultdict[str, list[tuple[_Measured, _Measured]]] = defaultdict(list)
    broken, same_sets, disturbed = [], not doubts, False
    for before, after in pairs:
        where = f"{after.host}: " if len(pairs) > 1 else ""
        olds, news = before.measured, after.measured
        broken += [where + name for name in before.verified if name in after.failed]
        if unsound := sorted(after.failed.difference(before.verified)):
            doubts.append(f"{where}wrong or failing, and not verified before: {', '.join(unsound)}")
        alike = [name for name in olds if name in news and _terms(olds[name]) == _terms(news[name])]
        for name in alike:
            matched[name].append((olds[name], news[name]))
        if missing := [name for name in olds if name not in alike]:
            doubts.append(f"{where}not measured again in the same way: {', '.join(missing)}")
        same_sets &= len(alike) == len(olds) == len(news) and not after.failed and before.complete and after.complete
        for side, check in (("old", before), ("new", after)):
            doubts += [f"{where}the {side} check is incomplete"] * (not check.complete)
            if check.was_disturbed:
                doubts.append(f"{where}other processes were busy during the {side} check")
                disturbed = True
    risk = (1 - CONFIDENCE) / max(len(matched), 1)
    tolerance = 1 if disturbed else tolerance
    is_virtual = any(check.facts.get("cpu.virtual") is True for pair in pairs for check in pair)
    wider = {"bandwidth": max(tolerance, VIRTUAL_BANDWIDTH_TOLERANCE)} if is_virtual else {}
    changes = [
        _change(name, hosts, risk, wider.get(hosts[0][1].result.kind, tolerance)) for name, hosts in matched.items()
    ]
    if all(change.low is None for change in changes):
        doubts.append("no workload has two verified runs on each side")
    elif all(change.call == "undecided" and (change.low or 0) < 0.5 for change in changes):
        doubts.append("the runs scatter so widely that every workload might have halved in speed: raise repeats")
    overall = statistics.geometric_mean(change.ratio for change in changes) if same_sets and changes else None
    return Comparison(len(pairs), changes, overall, broken, doubts, _machine_changes(pairs))


def _pairs(old: Fleet[Check], new: Fleet[Check]) -> tuple[list[tuple[Check, Check]], list[str]]:
    for side, fleet in (("old", old), ("new", new)):
        if not fleet.records:
            raise ValueError("; ".join([f"the {side} side holds no record of a check", *fleet.unreadable[:1]]))
    doubts = [*old.unreadable, *new.unreadable]
    if len(old.records) == len(new.records) == 1:
        return [(old.records[0], new.records[0])], doubts
    later = {check.host: check for check in new.records}
    if gone := [check.host for check in old.records if check.host not in later]:
        doubts.append(f"no new record from {', '.join(gone)}")
    return [(check, later[check.host]) for check in old.records if check.host in later], doubts


def _by_workload(found: list[_Measured]) -> dict[str, _Measured]:
    """The cores were tested in the same rounds, so together they are one workload."""
    named = {each.result.name: each for each in found if each.result.core is None}
    if cores := [each for each in found if each.result.core is not None]:
        rounds = zip(*(each.logs for each in cores), strict=False)
        named[EACH_CORE] = _Measured(cores[0].result, list(map(statistics.fmean, rounds)))
    return named


def _terms(measured: _Measured) -> tuple[Any, ...]:
    return measured.result.unit, measured.result.parameters


def _change(name: str, hosts: Sequence[tuple[_Measured, _Measured]], risk: float, tolerance: float) -> Change:
    result = hosts[0][1].result
    old, new = (math.exp(statistics.fmean(statistics.fmean(x.logs) for x in side)) for side in zip(*hosts, strict=True))
    ratio, groups = result.speed_over(new, old), [measured.logs for pair in hosts for measured in pair]
    if min(map(len, groups)) < 2:
        return Change(name, result.unit, old, new, ratio, None, None, "undecided")
    variances = [statistics.variance(logs) / len(logs) for logs in groups]
    spread = sum(variance**2 / (len(logs) - 1) for variance, logs in zip(variances, groups, strict=True))
    freedom = sum(variances) ** 2 / spread if spread else 1
    margin = math.exp(min(stdtrit(freedom, 1 - risk / 2) * math.sqrt(sum(variances)) / len(hosts), 99))
    change = Change(name, result.unit, old, new, ratio, ratio / margin, ratio * margin, "undecided")
    if ratio * margin < 1 - tolerance:
        change.call = "slower"
    elif margin / ratio < 1 - tolerance:
        change.call = "faster"
    return change


def _machine_changes(pairs: Sequence[tuple[Check, Check]]) -> list[str]:
    counts: Counter[str] = Counter()
    for pair in pairs:
        before, after = (check.facts for check in pair)
        names = (name for name in before | after if before.get(name) != after.get(name))
        counts.update(f"{name}: {before.get(name, 'none')} -> {after.get(name, 'none')}" for name in names)
    return [text if len(pairs) == 1 else f"{text} ({count} of {len(pairs)} hosts)" for text, count in counts.items()]


def _leaves(data: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if path in _PASSING or data is None:
        return
    if isinstance(data, list) and any(isinstance(each, dict) for each in data):
        data = dict(enumerate(data))
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _leaves(value, f"{path}.{key}" if path else str(key))
    elif data != []:
        yield path, data
