"""The verdict on a whole fleet: each host's own, then what only shows when the hosts and folders are seen together."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tilewright.check.report import peers, shortfalls
from tilewright.check.report.hosts import Host, Measure, condense, holders
from tilewright.check.report.wording import moment, number, some
from tilewright.check.results import folders
from tilewright.check.results.record import Result
from tilewright.check.results.verdict import Finding, Verdict, worst
from tilewright.measure.display import counted

MOST_LINES = 4  # for one host


class Problem(NamedTuple):
    verdict: Verdict
    hosts: list[str]  # all that have it; none, if it lies in a file or a folder
    lines: list[str]


@dataclass
class Assessment:
    hosts: list[Host]
    groups: list[peers.Group]
    silent: list[str]
    unreadable: list[str]
    empty: list[Path]

    @property
    def verdict(self) -> Verdict:
        lacking = self.silent or self.unreadable or self.empty or not self.hosts
        return worst([Verdict.UNDECIDED if lacking else Verdict.PASSED, *(host.verdict for host in self.hosts)])

    @property
    def headline(self) -> str:
        tally = Counter(host.verdict for host in self.hosts)
        states = {"failed": Verdict.FAILED, "undecided": Verdict.UNDECIDED, "passed": Verdict.PASSED}
        counts = {words: tally[state] for words, state in states.items()} | {"sent nothing": len(self.silent)}
        parts = [f"{counted(hosts, 'host')} {words}" for words, hosts in counts.items() if hosts]
        if len(self.hosts) == 1 and not self.silent:
            (host,) = self.hosts
            said = "could not be judged" if host.verdict is Verdict.UNDECIDED else host.verdict.name.lower()
            parts = [f"{host.name} {said}"]
        if self.unreadable:
            parts.append(f"{counted(len(self.unreadable), 'record')} unreadable")
        if self.empty:
            parts.append(f"{counted(len(self.empty), 'folder')} empty")
        return ", ".join(parts)

    @property
    def problems(self) -> list[Problem]:
        """All that stands between the fleet and a pass, failures first. Hosts with the same story share one."""
        stories = defaultdict(list)
        for host in sorted(self.hosts, key=lambda host: host.verdict is not Verdict.FAILED):
            if host.findings:
                stories[host.verdict, tuple(_lines(host.findings))].append(host.name)
        found = [Problem(state, hosts, list(lines)) for (state, lines), hosts in stories.items()]
        if self.silent:
            found.append(Problem(Verdict.UNDECIDED, self.silent, ["sent no record that could be read"]))
        files = [f"unreadable: {cause}" for cause in self.unreadable]
        files += [f"{folder} holds no record (*{folders.SUFFIX})" for folder in self.empty]
        return found + [Problem(Verdict.UNDECIDED, [], [line]) for line in files]

    @property
    def notes(self) -> dict[str, list[str]]:
        return holders(self.hosts, lambda host: host.notes)


def assess(paths: Sequence[Path]) -> Assessment:
    fleet = folders.gather_as(paths, condense)
    hosts = fleet.records
    for host, text in shortfalls.find(hosts):
        host.findings.append(Finding(Verdict.UNDECIDED, text))
    for host in hosts:
        earlier = fleet.histories[host.name][:-1]
        _weigh_the_past(host, earlier)
        for check in reversed(earlier):
            _inherit(host, check)
    groups = peers.groups(hosts)
    for group in groups:
        _find_outliers(group)
        if len(hosts) > 1:
            _note_the_uncompared(group)
    return Assessment(hosts, groups, fleet.silent, fleet.unreadable, fleet.empty)


def _weigh_the_past(host: Host, earlier: list[Host]) -> None:
    """A later pass of the same workload clears a failure, but not a wrong result: those come and go."""
    cleared = []
    for check in (check for check in earlier if check.verdict is Verdict.FAILED):
        ended = check.started.timestamp() + check.record.usage.wall_seconds
        if check.miscalculated:
            text = f"an earlier check had a wrong result in {some(check.wrong)}: remove {check.file} after the repair"
        elif ended <= host.started.timestamp() <= time.time():
            cleared.append(check)
            continue
        else:
            text = f"{check.file} failed, and may be no earlier: two machines have this name, or a clock was wrong"
        host.findings.append(Finding(Verdict.UNDECIDED, text))
    for check in cleared[-1:]:
        planted = " under --inject-fault" if check.wrong else ""
        host.notes.append(f"an earlier check failed{planted}, on {moment(check.started)} ({check.file})")


def _inherit(host: Host, check: Host) -> None:
    """Give the host the results of an earlier check that no later one has repeated, with their findings."""
    if check.hardware != host.hardware or (check.wrong and not check.miscalculated):  # The latter is --inject-fault.
        return
    measures = [measure for measure in check.measures if not _is_repeated(measure.result, host.measures)]
    general = [finding for finding in check.findings if not finding.result]
    burnt_in = {measure.result.name for measure in measures if measure.readings is not None}
    if general:  # A check that was stopped or disturbed leaves only its failures and its burn-in.
        kept = burnt_in | {finding.result for finding in check.findings if finding.verdict is Verdict.FAILED}
        measures = [measure for measure in measures if measure.result.name in kept]
    if not (names := [measure.result.name for measure in measures]):
        return
    host.measures += [replace(measure, is_earlier=True) for measure in measures]
    host.wrong += [name for name in check.wrong if name in names]
    host.notes.append(f"the figures of {some(names)} come from an earlier check, as no later one repeated them")
    # A burn-in that never ended may have brought the host down.
    for finding in [*(general if burnt_in else []), *(each for each in check.findings if each.result in names)]:
        host.findings.append(finding._replace(text=f"{finding.text} (in {check.file}: repeat or remove that check)"))
        host.score = None


def _is_repeated(result: Result, later: list[Measure]) -> bool:
    """A short burn-in does not repeat a long one. Reaching a GPU repeats the detection of its back end."""

    def seconds(burn_in: Result) -> float:
        return asked if isinstance(asked := burn_in.parameters.get("seconds"), int | float) else 0

    if result.name.endswith("/detection") and any(x.result.device.startswith(result.device) for x in later):
        return True
    made = (x.result for x in later if x.result.name == result.name and (x.figures or x.result.kind != "burn-in"))
    return any(seconds(again) >= seconds(result) for again in made)


def _find_outliers(group: peers.Group) -> None:
    """Being slower than the others proves no fault, and is no pass either."""
    faulty = {(host.name, finding.result) for host in group.hosts for finding in host.findings}
    for entry, workload in group.outliers:
        result = entry.measure.result
        if (entry.host.name, result.name) not in faulty:
            figure = f"{number(entry.figure)} {result.unit}{f' to {result.peer}' if result.peer else ''}"
            text = f"an outlier at {figure}, {workload.share(entry):.0%} of the speed of like hosts"
            entry.host.findings.append(Finding(Verdict.UNDECIDED, text, result.name))


def _note_the_uncompared(group: peers.Group) -> None:
    if len(group.hosts) == 1:
        return group.hosts[0].notes.append(f"compared with no other host, as none has its hardware ({group.hardware})")
    alone = defaultdict(list)
    for name, variants in group.variants.items():
        for workload in variants:
            if len(workload.entries) == 1 and workload.result.core is None:
                alone[workload.typical.host.name].append(name)
    for host in group.hosts:
        if names := alone.get(host.name):
            host.notes.append(f"not compared in {some(names)}: no like host has a figure with the same parameters")


def _lines(findings: list[Finding]) -> list[str]:
    results = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: (finding.verdict is not Verdict.FAILED, bool(finding.result))):
        results[finding.text].append(finding.result)
    lines = [f"{some(names)}: {text}" if any(names) else text for text, names in results.items()]
    if len(lines) > MOST_LINES + 1:
        lines[MOST_LINES:] = [f"and {len(lines) - MOST_LINES} more, which --json and --csv list"]
    return lines
