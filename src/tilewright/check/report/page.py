"""An assessment as one HTML page, with no scripts and nothing to fetch."""

import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterator
from importlib import metadata
from itertools import chain, islice
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from tilewright.check.report import charts, wording
from tilewright.check.report.assessment import Assessment
from tilewright.check.report.hosts import Host, holders, scores
from tilewright.check.report.peers import Entry, Group, Workload
from tilewright.info import prose, sections
from tilewright.measure.display import amount, counted, duration, visible

MOST_GROUPS = 12  # that get a section each
MOST_CHARTS = 40  # on the page, beyond the first few of each group
MOST_OUTLIERS = 40  # in one group's table; the findings name every host
# What may explain why like hosts run at unlike speeds, by section. An empty tuple stands for the whole of one.
_TELLING = {
    "host": ("os", "kernel", "python"),
    "cpu": ("microcode", "hardware_threads", "max_mhz", "governor", "boost"),
    "cores": ("usable", "threads"),
    "memory": ("total_bytes", "transparent_huge_pages"),
    "cuda": ("driver", "ecc", "power_limit_watts", "pcie_lanes"),
    **dict.fromkeys(("libraries", "blas", "settings", "variables", "mpi"), ()),
}


class Row(NamedTuple):
    workload: Workload
    of_roof: float | None
    ticks: dict[int, bool]  # where hosts lie, in percent of the typical speed, and whether an outlier is there


def render(assessment: Assessment) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else visible(str(value)),
    )
    spellings: Any = (wording.number, wording.some, wording.moment, counted, duration, amount)
    environment.filters |= {each.__name__: each for each in spellings} | {"command": shlex.join}
    shown = assessment.groups[:MOST_GROUPS]
    return environment.get_template("page.html").render(
        report=assessment,
        times=sorted(host.started for host in assessment.hosts),
        sections=[_section(group, max(MOST_CHARTS // len(shown), 4)) for group in shown],
        has_floors=any(measure.result.floor for host in assessment.hosts for measure in host.measures),
        version=metadata.version("tilewright"),
    )


def _section(group: Group, most_charts: int) -> dict[str, Any]:
    # An outlier is no example of its group.
    example = min(group.hosts, key=lambda host: len(host.findings))
    drawn = chain(charts.scalings(group), charts.cores(group))
    burn_ins = list(islice(charts.burn_ins(group), most_charts))
    outliers = _outliers(group)
    tunings = {tuning: [score for score, _ in scored] for tuning, scored in scores(group.hosts).items()}
    return {
        "group": group,
        "example": example,
        "charts": [*islice(charts.rooflines(group), most_charts), *islice(drawn, most_charts)],
        "burn_ins": burn_ins,
        "more_burn_ins": len(burn_ins) == most_charts,
        "phased": [workload for workload in group.workloads if sum(workload.typical.measure.phases.values()) > 0],
        "rows": list(_rows(group)),
        "outliers": outliers[:MOST_OUTLIERS],
        "more_outliers": len(outliers[MOST_OUTLIERS:]),
        "scores": [(tuning, statistics.median(x), x[0], x[-1], len(x)) for tuning, x in tunings.items()],
        "description": _description(example),
        "differences": _differences(group.hosts),
        "sites": list(holders(group.hosts, _site).items()),
        "disagreements": holders(group.hosts, lambda host: host.record.site.disagreements if host.record.site else ()),
        "advice": holders(group.hosts, _advice),
    }


def _rows(group: Group) -> Iterator[Row]:
    workloads = [workload for workload in group.workloads if workload.result.core is None]
    for workload in workloads:
        of_roof = None
        if point := charts.place(workload):
            limit = charts.roof(workloads, workload.result.device).over(charts.dtype_of(workload), point[0])
            of_roof = point[1] / limit if limit else None
        ticks = {_percent(workload, entry): False for entry in workload.entries}
        yield Row(workload, of_roof, ticks | {_percent(workload, entry): True for entry in workload.outliers})


def _percent(workload: Workload, entry: Entry) -> int:
    return round(100 * min(max(workload.share(entry), 0.5), 1.25))


def _outliers(group: Group) -> list[tuple[Entry, Workload, int]]:
    """For each such host, slowest first: its worst result, and how many others it is slow in."""
    by_host = defaultdict(list)
    for entry, workload in group.outliers:
        by_host[entry.host.name].append((entry, workload))
    return [(*found[0], len(found) - 1) for found in by_host.values()]


def _description(host: Host) -> list[tuple[str, list[str]]]:
    lines = []
    for name, section in host.record.machine.items():
        try:
            lines += prose.lines({name: section}) if name != "advice" else []
        except (AttributeError, KeyError, TypeError, ValueError):  # Another release may shape a section otherwise.
            lines.append((name, [str(section)]))
    return [(title, list(map(str, said))) for title, said in lines]


def _differences(hosts: list[Host]) -> dict[str, list[tuple[str, list[str]]]]:
    """For each setting in which the hosts differ: its values, the commonest first, and who has them."""
    settings = {host.name: dict(_settings(host.record.machine)) for host in hosts}

    def values(name: str) -> list[tuple[str, list[str]]]:
        return list(holders(hosts, lambda host: [settings[host.name].get(name, "none")]).items())

    names = dict.fromkeys(chain.from_iterable(settings.values()))
    return {name: found for name in names if len(found := values(name)) > 1}


def _settings(machine: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, keys in _TELLING.items():
        for facts in sections.listed(machine, name) or [sections.facts(machine, name)]:
            title = facts.get("device") if name == "cuda" else prose.TITLES.get(name, name.capitalize())
            for key, value in facts.items():
                if value is None or (keys and key not in keys):
                    continue
                if key.endswith("_bytes") and isinstance(value, int):
                    # Like hosts differ by the few megabytes that their firmware keeps.
                    key, value = key.removesuffix("_bytes"), f"{value / 2**30:.0f} GiB"
                yield f"{title}: {key}", str(value)


def _site(host: Host) -> list[tuple[str, tuple[tuple[str, str], ...]]]:
    return [(site.file, tuple(site.fields.items()))] if (site := host.record.site) else []


def _advice(host: Host) -> list[str]:
    advice = host.record.machine.get("advice")
    return list(map(str, advice)) if isinstance(advice, list) else []
