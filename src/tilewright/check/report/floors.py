"""Turn a healthy fleet of like hosts into a suite whose floors they all clear."""

import tomllib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from tilewright.check.report import peers
from tilewright.check.report.assessment import Assessment
from tilewright.check.report.peers import Group, Workload
from tilewright.check.report.wording import some
from tilewright.check.results.verdict import Verdict
from tilewright.machine import storage
from tilewright.measure.display import counted

MARGIN = 0.9  # of the slowest healthy speed, so that tomorrow's noise does not fail a sound host
HEADING = "# Floors by `tilewright report --write-floors`.\n"


def write(assessment: Assessment, path: Path) -> None:
    """Floors that the suite or the file already has for other results are kept."""
    group = _sole_group(assessment)
    floors = {each.result.name: _floor(each) for each in group.workloads if each.result.core is None}
    if not floors:
        raise ValueError("no floors were written: only single cores were measured, and they are judged by one another")
    suite = group.hosts[0].record.suite
    with storage.naming(path):
        storage.check_replaceable(path)
        kept = suite.get("floors", {}) | _floors_in(path, suite)
        with storage.replacing(path) as file:
            file.write(_spell(_settings(suite) | {"floors": kept | floors}).encode())


def _floor(workload: Workload) -> float:
    result = workload.result
    slowest = min(workload.entries[0].figure, workload.worst_run, key=lambda figure: result.speed_over(figure, 1))
    return float(f"{slowest * result.speed_over(MARGIN, 1):.4g}")


def _sole_group(assessment: Assessment) -> Group:
    if assessment.verdict is not Verdict.PASSED:
        problem = assessment.problems[0]
        cause = ": ".join(filter(None, (some(problem.hosts), problem.lines[0])))
        raise ValueError(f"no floors were written, since the fleet is not healthy: {cause}")
    # The suite is that of the newest checks, and might refuse a floor for a result of another.
    newest = [replace(host, measures=[x for x in host.measures if not x.is_earlier]) for host in assessment.hosts]
    if mixture := _mixture(groups := peers.groups(newest)):
        raise ValueError(f"no floors were written, since the fleet is mixed: {mixture}")
    return groups[0]


def _mixture(groups: list[Group]) -> str | None:
    if len(groups) > 1:
        kinds = [f"{group.hardware} ({some([host.name for host in group.hosts], 1)})" for group in groups[:3]]
        return f"it has {counted(len(groups), 'kind')} of hardware, such as {'; '.join(kinds)}"
    first, *others = groups[0].hosts
    for host in others:
        ours, theirs = _settings(first.record.suite), _settings(host.record.suite)
        if keys := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            return f"the suites of {first.name} and {host.name} differ in {some(keys)}"
    for workload in groups[0].workloads:
        measured = {entry.host.name for entry in workload.entries}
        if workload.result.core is None and (rest := [x.name for x in groups[0].hosts if x.name not in measured]):
            return f"{some(rest)} did not measure {workload.result.name} as {workload.typical.host.name} did"
    return None


def _floors_in(path: Path, suite: dict[str, Any]) -> dict[str, Any]:
    """Raises ValueError if writing the suite over this file would lose anything but the floors' old values."""
    if not path.exists() or not path.stat().st_size:
        return {}
    with suppress(ValueError):
        text = path.read_text(encoding="utf-8-sig")
        old = tomllib.loads(text)
        if _settings(old) == _settings(suite) and text == _spell(old) and isinstance(old.get("floors"), dict):
            return dict(old["floors"])
    raise ValueError("no floors were written, since the file has other content, which would be lost: name a new file")


def _settings(suite: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in suite.items() if key != "floors"}


def _spell(suite: dict[str, Any]) -> str:
    try:
        return HEADING + tomli_w.dumps(suite)
    except TypeError as error:
        raise ValueError(f"the records' suite is not the data of a TOML file ({error})") from error
