"""An assessment as lines for a terminal, as JSON data and as CSV."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tilewright.check.report.assessment import Assessment
from tilewright.check.report.hosts import Host, scores
from tilewright.check.report.wording import number
from tilewright.check.results.verdict import Verdict
from tilewright.measure.display import visible

COLUMNS = (
    *("host", "host_verdict", "started", "hardware", "result", "kind", "device", "threads", "unit"),
    *("figure", "worst_run", "best_run", "sound_runs", "floor", "parameters", "findings"),
)
# A spreadsheet takes a cell that starts with one of these for a formula. Some also take the full-width forms.
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def as_text(assessment: Assessment) -> str:
    lines = [f"{assessment.verdict.name}: {assessment.headline}"]
    for problem in assessment.problems:
        if problem.hosts:
            lines += [f"{', '.join(problem.hosts)}: {_word(problem.verdict)}", *(f"  {x}" for x in problem.lines)]
        else:
            lines += problem.lines
    lines += [f"Note on {', '.join(hosts)}: {note}" for note, hosts in assessment.notes.items()]
    for tuning, scored in scores(assessment.hosts).items():
        ends = dict.fromkeys(f"{number(score)} ({name})" for score, name in (scored[0], scored[-1]))
        lines.append(f"Score: {' to '.join(ends)}, with {tuning}")
    return "\n".join(map(visible, lines))


def as_data(assessment: Assessment) -> dict[str, Any]:
    hosts = [
        {
            "host": host.name,
            "verdict": _word(host.verdict),
            "started": host.started.isoformat(),
            "file": str(host.file),
            "hardware": host.hardware,
            "score": host.score,
            "findings": [finding._asdict() | {"verdict": _word(finding.verdict)} for finding in host.findings],
            "notes": host.notes,
        }
        for host in assessment.hosts
    ]
    outliers = [
        {"host": entry.host.name, "result": workload.result.name, "unit": workload.result.unit, "figure": entry.figure}
        | {"typical": workload.typical.figure, "hosts": len(workload.entries)}
        for group in assessment.groups
        for entry, workload in group.outliers
    ]
    return {
        "verdict": _word(assessment.verdict),
        "summary": assessment.headline,
        "silent": assessment.silent,
        "unreadable": assessment.unreadable,
        "empty": [str(folder) for folder in assessment.empty],
        "outliers": outliers,
        "hosts": hosts,
    }


def as_csv(assessment: Assessment) -> str:
    """A row for each result, and one for each other thing that stands in the way of a pass."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(COLUMNS)
    for host in assessment.hosts:
        writer.writerows(_rows(host))
    answered = {host.name for host in assessment.hosts}
    for problem in assessment.problems:
        for name in problem.hosts or [""]:
            if not problem.hosts or name not in answered:
                writer.writerow(_padded([_cell(name), _word(problem.verdict)], problem.lines[0]))
    return text.getvalue()


def _rows(host: Host) -> Iterator[list[Any]]:
    start = [_cell(host.name), _word(host.verdict), host.started.isoformat(), _cell(host.hardware)]
    texts = defaultdict(list)
    for finding in host.findings:
        texts[finding.result].append(finding.text)
    for text in [*texts[""], *host.notes]:
        yield _padded(start, text)
    for measure in host.measures:
        result, figures = measure.result, measure.figures
        what = [_cell(result.name), _cell(result.kind), _cell(result.device), result.threads, _cell(result.unit)]
        parameters = " ".join([f"{key}={value}" for key, value in result.parameters.items()])
        figured = [measure.figure, *((figures[0], figures[-1]) if figures else ("", "")), len(figures), result.floor]
        yield [*start, *what, *figured, _cell(parameters), _cell("; ".join(texts.get(result.name, ())))]


def _padded(start: list[str], finding: str) -> list[str]:
    return [*start, *[""] * (len(COLUMNS) - len(start) - 1), _cell(finding)]


def _cell(text: str) -> str:
    text = visible(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text


def _word(verdict: Verdict) -> str:
    return verdict.name.lower()
