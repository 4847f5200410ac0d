"""Judge a record. A pass needs positive evidence from everything that was asked for."""

import enum
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tilewright.check.results import anomalies
from tilewright.check.results.anomalies import Anomaly
from tilewright.check.results.record import Record, Result

LEAST_REPORTABLE_RUNS = 3


class Verdict(enum.Enum):
    """Its value is the exit status."""

    PASSED = 0
    FAILED = 1
    UNDECIDED = 3


class Finding(NamedTuple):
    verdict: Verdict
    text: str
    result: str = ""  # its name, if it is about one


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=[Verdict.PASSED, Verdict.UNDECIDED, Verdict.FAILED].index, default=Verdict.PASSED)


def verdict(record: Record) -> Verdict:
    return worst(finding.verdict for finding in findings(record))


def findings(record: Record) -> list[Finding]:
    """All that stands between the record and a pass."""
    found = []
    if not record.complete:
        found.append(
            Finding(Verdict.UNDECIDED, f"the check is incomplete: {record.stopped_by or 'killed, or running'}")
        )
    if not record.results:
        found.append(Finding(Verdict.UNDECIDED, "nothing was measured"))
    if busy := too_busy(record):
        found.append(Finding(Verdict.UNDECIDED, busy))
    odd_speeds: defaultdict[str, dict[str, Anomaly]] = defaultdict(dict)
    for anomaly in (*_below_floors(record), *anomalies.find(record)):
        odd_speeds[anomaly.result.name].setdefault(anomaly.text, anomaly)  # Two rules may find the same.
    for result in record.results:
        found += [Finding(*fault, result.name) for fault in _faults(record, result, odd_speeds[result.name].values())]
    return found


def score(record: Record) -> float | None:
    """The geometric mean of the figures over their references, if the check was reportable and it passed."""
    return score_once_passed(record) if record.reportable and not findings(record) else None


def score_once_passed(record: Record) -> float | None:
    """The same, for a caller who knows that there are no findings."""
    scored = [(result, result.figure, result.reference) for result in record.results if result.reference]
    if not record.reportable or not scored:
        return None
    if any(len(result.figures) < LEAST_REPORTABLE_RUNS for result, _, _ in scored):
        return None
    return statistics.geometric_mean(result.speed_over(figure or 0, reference) for result, figure, reference in scored)


def too_busy(record: Record) -> str | None:
    """What other processes did, before the check or during most of its runs, if it was too much."""
    during = [run.other_cores or 0 for result in record.results for run in result.runs]
    if not record.is_busy(others := max(record.load.other_cores, statistics.median(during or [0]))):
        return None
    busiest = ", ".join(record.load.processes) or "unseen"
    return f"the node is too busy to judge: other processes ({busiest}) use {others:.1f} cores"


def _faults(record: Record, result: Result, odd_speeds: Iterable[Anomaly]) -> Iterator[tuple[Verdict, str]]:
    for run in result.runs:
        if not result.is_sound(run):
            cause = {"wrong": "wrong result", "failed": "failed", "verified": "no rate was measured"}[run.status]
            yield Verdict.FAILED, f"{cause}: {run.reason}" if run.reason else cause
            return
    if record.complete and len(result.runs) < max(result.planned_runs, 1):
        yield Verdict.UNDECIDED, f"only {len(result.runs)} of {result.planned_runs} runs were made"
    for anomaly in odd_speeds:
        loads = [record.load.other_cores, statistics.median(run.other_cores or 0 for run in result.runs)]
        if any(map(record.is_busy, loads)):
            yield Verdict.UNDECIDED, f"{anomaly.text}, but other processes were busy"
        else:
            yield Verdict.FAILED if anomaly.is_fault else Verdict.UNDECIDED, anomaly.text


def _below_floors(record: Record) -> Iterator[Anomaly]:
    for result in record.results:
        if result.floor and (figure := result.figure) and result.speed_over(figure, result.floor) < 1:
            text = f"{figure:.4g} {result.unit} is worse than the floor of {result.floor:.4g}"
            yield Anomaly(result, text, is_fault=True)
