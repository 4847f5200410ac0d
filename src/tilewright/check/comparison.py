"""Compare two checks: each workload's ratio of speeds with a confidence interval, and what changed in the machine.

The samples of one run share a process and a moment, so only runs count as independent. Their logarithms go into
Welch's interval, widened by Bonferroni's rule so that all the intervals of one comparison hold together.

A mean over a fleet would hide one slow host, so each host is also tested alone.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

from scipy.special import stdtrit

from tilewright.check.report.wording import some
from tilewright.check.results.anomalies import spread_of_faster_half, stretches
from tilewright.check.results.folders import Fleet
from tilewright.check.results.record import Record, Result
from tilewright.check.results.verdict import Verdict, findings, too_busy, worst

CONFIDENCE = 0.95
# A machine drifts between two checks in ways that neither can see, so a whole interval must lie this far from 1.
TOLERANCE = 0.05
# A hypervisor moves cores between memory links, and neighbours use them. One virtual Zen 5 gave 55 to 107 GB/s.
VIRTUAL_BANDWIDTH_TOLERANCE = 0.5
LARGEST_HIDDEN_LOSS = 0.2  # A noisy machine can seldom show that it lost less than the tolerance, but can show this.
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
    call: Literal["faster", "slower", "same", "undecided"]
    host: str | None = None  # if this is the change on one host of a fleet

    @property
    def label(self) -> str:
        return self.name if self.host is None else f"{self.name} on {self.host}"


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


class _Pair(NamedTuple):
    """A workload on one host, before and after."""

    host: str
    old: _Measured
    new: _Measured
    drift: float  # the share by which its speed may move with no change to the machine

    @property
    def ratio(self) -> float:
        old, new = (math.exp(statistics.fmean(side.logs)) for side in (self.old, self.new))
        return self.new.result.speed_over(new, old)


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
    findings: dict[str, str]  # what the check itself found, by the name of the result
    facts: dict[str, Any]  # of the machine and the suite, by dotted name


def condense(record: Record) -> Check:
    """A burn-in is one long run, so its tenths stand in for runs."""
    found = [_Measured(replace(x, runs=[]), list(map(math.log, stretches(x) or x.figures))) for x in record.results]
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
        findings={finding.result: finding.text for finding in findings(record) if finding.result},
        facts=dict(_leaves(record.machine | {"suite": record.suite})),
    )


def compare(old: Fleet[Check], new: Fleet[Check], tolerance: float = TOLERANCE) -> Comparison:
    """Two single hosts are compared whatever their names. Otherwise each host is compared with itself."""
    if not 0 <= tolerance < 1:
        raise ValueError(f"the tolerance is a share from 0 to 1, such as {TOLERANCE}, not {tolerance}")
    pairs, doubts = _pairs(old, new)
    matched: defaultdict[str, list[_Pair]] = defaultdict(list)
    broken, same_sets = [], not doubts
    for before, after in pairs:
        where = f"{after.host}: " if len(pairs) > 1 else ""
        olds, news = before.measured, after.measured
        broken += [where + name for name in before.verified if name in after.failed]
        if unsound := sorted(after.failed.difference(before.verified)):
            doubts.append(f"{where}wrong or failing, and not verified before: {', '.join(unsound)}")
        alike = [name for name in olds if name in news and _terms(olds[name]) == _terms(news[name])]
        for name in alike:
            drift = _drift(before, after, news[name].result, tolerance)
            matched[name].append(_Pair(after.host, olds[name], news[name], drift))
        if missing := [name for name in olds if name not in alike]:
            doubts.append(f"{where}not measured again in the same way: {', '.join(missing)}")
        # One slow core, or a rate that sags, barely moves the means that are compared below.
        if fresh := [name for name in after.findings if name not in before.findings and name not in after.failed]:
            doubts.append(f"{where}the new check did not pass: {fresh[0]}: {after.findings[fresh[0]]}")
        same_sets &= len(alike) == len(olds) == len(news) and not after.failed and before.complete and after.complete
        for side, check in (("old", before), ("new", after)):
            doubts += [f"{where}the {side} check is incomplete"] * (not check.complete)
            if check.was_disturbed:
                doubts.append(f"{where}other processes were busy during the {side} check")
    risk = (1 - CONFIDENCE) / max(len(matched), 1)
    changes = [_change(name, hosts, risk, tolerance) for name, hosts in matched.items()]
    overall = statistics.geometric_mean(change.ratio for change in changes) if same_sets and changes else None
    for whole in list(changes):
        if len(hosts := matched[whole.name]) > 1:
            changes += _lagging_hosts(whole, hosts, risk / len(hosts), tolerance)
    doubts += _open_questions(changes, _least_ratio(tolerance))
    # A host whose runs merely scatter is named in the doubts, and needs no row.
    changes = [x for x in changes if x.host is None or x.call == "slower" or x.ratio < _least_ratio(tolerance)]
    return Comparison(len(pairs), changes, overall, broken, doubts, _machine_changes(pairs))


def _drift(before: Check, after: Check, result: Result, tolerance: float) -> float:
    if before.was_disturbed or after.was_disturbed:
        return 1
    is_virtual = any(check.facts.get("cpu.virtual") is True for check in (before, after))
    return max(tolerance, VIRTUAL_BANDWIDTH_TOLERANCE) if is_virtual and result.kind == "bandwidth" else tolerance


def _least_ratio(tolerance: float) -> float:
    """A comparison passes only if no ratio can be lower than this."""
    return 1 - max(tolerance, LARGEST_HIDDEN_LOSS)


def _open_questions(changes: list[Change], least_ratio: float) -> Iterator[str]:
    undecided = [change for change in changes if change.call == "undecided"]
    if not changes:
        yield "no workload was verified on both sides"
    if unbounded := [change.label for change in undecided if change.low is None]:
        yield f"an interval needs two verified runs on each side: {some(unbounded, 12)}"
    if wide := [change.label for change in undecided if change.low is not None and change.low < least_ratio]:
        loss = f"a loss of {1 - least_ratio:.0%}"
        yield f"the runs drift or scatter so widely that {loss} is not ruled out (raise repeats): {some(wide, 12)}"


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


def _change(name: str, hosts: Sequence[_Pair], risk: float, tolerance: float) -> Change:
    """The geometric mean over the hosts."""
    groups = [side.logs for pair in hosts for side in (pair.old, pair.new)]
    if min(map(len, groups)) < 2:
        return _estimate(name, hosts, None)
    variances = [_variance(logs) / len(logs) for logs in groups]
    spread = sum(variance**2 / (len(logs) - 1) for variance, logs in zip(variances, groups, strict=True))
    freedom = sum(variances) ** 2 / spread if spread else 1
    change = _estimate(name, hosts, stdtrit(freedom, 1 - risk / 2) * math.sqrt(sum(variances)) / len(hosts))
    low, high = change.low or 0, change.high or math.inf
    unchanged = 1 - max(pair.drift for pair in hosts)
    if high < unchanged:
        change.call = "slower"
    elif low * unchanged > 1:
        change.call = "faster"
    elif min(low, 1 / high) >= 1 - tolerance:
        change.call = "same"
    return change


def _lagging_hosts(whole: Change, hosts: Sequence[_Pair], risk: float, tolerance: float) -> Iterator[Change]:
    """The hosts that are slower than before, or may well be. If the whole fleet is, those that lost more than most.

    A few runs say little of a host's noise. So its standard error is taken to be no less than the pooled runs of the
    fleet give, nor than the spread of the hosts' ratios, which holds their drift between the checks.
    """
    groups = [side.logs for pair in hosts for side in (pair.old, pair.new)]
    freedom = sum(len(logs) - 1 for logs in groups)
    pooled = sum(_variance(logs) * (len(logs) - 1) for logs in groups) / max(freedom, 1)
    ratios = [pair.ratio for pair in hosts]
    spread = spread_of_faster_half(ratios)
    expected = min(statistics.median_high(ratios), 1) if whole.call == "slower" else 1
    quantile = stdtrit(freedom or len(hosts) // 2, 1 - risk / 2)
    for pair, ratio in zip(hosts, ratios, strict=True):
        error = math.sqrt(sum(max(_variance(side.logs), pooled) / len(side.logs) for side in (pair.old, pair.new)))
        change = _estimate(whole.name, [pair], quantile * max(error, spread))
        # Among many hosts, some drift much further than their mean does, so the tolerance is doubled.
        if (change.high or math.inf) < expected * (1 - max(pair.drift, 2 * tolerance)):
            yield replace(change, host=pair.host, call="slower")
        elif ratio * math.exp(-2 * error) < expected * _least_ratio(tolerance):
            yield replace(change, host=pair.host)


def _estimate(name: str, hosts: Sequence[_Pair], log_margin: float | None) -> Change:
    """A change that has not yet been called."""
    result = hosts[0].new.result
    old = math.exp(statistics.fmean(statistics.fmean(pair.old.logs) for pair in hosts))
    new = math.exp(statistics.fmean(statistics.fmean(pair.new.logs) for pair in hosts))
    ratio = result.speed_over(new, old)
    if log_margin is None:
        return Change(name, result.unit, old, new, ratio, None, None, "undecided")
    margin = math.exp(min(log_margin, 99))
    return Change(name, result.unit, old, new, ratio, ratio / margin, ratio * margin, "undecided")


def _variance(logs: list[float]) -> float:
    """That of a sample, or 0 for a single run."""
    mean = statistics.fmean(logs)
    return sum((each - mean) ** 2 for each in logs) / max(len(logs) - 1, 1)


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
