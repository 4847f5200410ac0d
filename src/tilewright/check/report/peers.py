"""Hosts of like hardware, and those among them that are slow.

Faults make hosts slower, not faster. So the typical figure is the better of the two middle ones, and the spread is
taken from the faster half alone: up to half of the hosts can be slow without hiding one another.
"""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tilewright.check.report.hosts import Host, Measure
from tilewright.check.results.anomalies import DEVIATIONS, SLOW, spread_of_faster_half
from tilewright.check.results.record import Result

FEW, SLOW_AMONG_FEW = 5, 0.75  # fewer hosts than this show little of the spread


class Entry(NamedTuple):
    speed: float  # the larger the better, in any unit
    figure: float
    host: Host
    measure: Measure


@dataclass
class Workload:
    """One result, from every like host that measured it under the same conditions."""

    entries: list[Entry]  # slowest first

    @property
    def typical(self) -> Entry:
        return self.entries[len(self.entries) // 2]

    @property
    def result(self) -> Result:
        return self.typical.measure.result

    @property
    def worst_run(self) -> float:
        """The figure of a host's worst run, as it usually is."""
        return statistics.median(entry.measure.figures[0] for entry in self.entries)

    def share(self, entry: Entry) -> float:
        return entry.speed / self.typical.speed

    @cached_property
    def outliers(self) -> list[Entry]:
        """Single cores are timed too briefly for this, and are judged beside the others of their own host."""
        if self.result.core is not None:
            return []
        spread = spread_of_faster_half([entry.speed for entry in self.entries])
        limit = min(SLOW if len(self.entries) >= FEW else SLOW_AMONG_FEW, math.exp(-DEVIATIONS * spread))
        slow, worst_run = [entry for entry in self.entries if self.share(entry) < limit], self.worst_run
        return [entry for entry in slow if self.result.speed_over(entry.measure.figures[-1], worst_run) < 1]


@dataclass
class Group:
    hardware: str
    hosts: list[Host]
    variants: dict[str, list[Workload]]  # by the result's name: one for each set of conditions, the commonest first

    @property
    def workloads(self) -> list[Workload]:
        """Each result as most hosts measured it."""
        return [variants[0] for variants in self.variants.values()]

    @cached_property
    def outliers(self) -> list[tuple[Entry, Workload]]:
        """The slowest first."""
        workloads = (workload for variants in self.variants.values() for workload in variants)
        found = [(entry, workload) for workload in workloads for entry in workload.outliers]
        return sorted(found, key=lambda pair: pair[1].share(pair[0]))


def groups(hosts: list[Host]) -> list[Group]:
    """The largest first."""
    alike = defaultdict(list)
    for host in hosts:
        alike[host.hardware].append(host)
    found = [Group(hardware, members, _variants(members)) for hardware, members in alike.items()]
    return sorted(found, key=lambda group: -len(group.hosts))


def _variants(hosts: list[Host]) -> dict[str, list[Workload]]:
    entries: defaultdict[str, defaultdict[bytes, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for host in hosts:
        for measure in host.measures:
            if figure := measure.figure:
                entry = Entry(measure.result.speed_over(figure, 1), figure, host, measure)
                entries[measure.result.name][measure.conditions].append(entry)
    return {
        name: [
            Workload(sorted(x, key=lambda entry: entry.speed)) for x in sorted(found.values(), key=len, reverse=True)
        ]
        for name, found in entries.items()
    }
