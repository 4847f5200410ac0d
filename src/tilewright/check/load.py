"""What other processes are doing on the cores that a check uses."""

import os
import time
from collections import defaultdict

import psutil

from tilewright.check.results.record import Load
from tilewright.machine import affinity

WATCH_SECONDS = 0.5
_SHORTEST = 0.2  # Linux counts in hundredths of a second
_NAMED, _NOTABLE = 5, 0.05


class Meter:
    def __init__(self) -> None:
        self._cores = affinity.allowed()
        self._began, self._before = time.monotonic(), self._others_seconds()

    def other_cores(self) -> float | None:
        """How many they have kept busy since the meter was made. None if it is too soon to say."""
        if (elapsed := time.monotonic() - self._began) < _SHORTEST:
            return None
        return round(max(0, self._others_seconds() - self._before) / elapsed, 3)

    def _others_seconds(self) -> float:
        with open("/proc/stat") as file:  # psutil's list does not say which cores are offline
            rows = [line.split() for line in file if line.startswith("cpu") and line[3] != " "]
        # User, nice and system time
        ticks = sum(int(count) for row in rows if int(row[0][3:]) in self._cores for count in row[1:4])
        own = os.times()  # A driver may start a compiler.
        return ticks / os.sysconf("SC_CLK_TCK") - time.process_time() - own.children_user - own.children_system


def watch() -> Load:
    before, began, meter = _process_seconds(), time.monotonic(), Meter()
    time.sleep(WATCH_SECONDS)
    other_cores, after, shares = meter.other_cores(), _process_seconds(), defaultdict[str, float](float)
    elapsed = time.monotonic() - began
    for pid, (name, seconds) in after.items():
        shares[name] += (seconds - before.get(pid, ("", 0))[1]) / elapsed
    busiest = sorted(shares, key=shares.__getitem__, reverse=True)[:_NAMED]
    return Load(other_cores or 0, {name: round(shares[name], 2) for name in busiest if shares[name] >= _NOTABLE})


def _process_seconds() -> dict[int, tuple[str, float]]:
    others = (each.info for each in psutil.process_iter(["pid", "name", "cpu_times"]) if each.pid != os.getpid())
    return {each["pid"]: (each["name"] or "?", sum(each["cpu_times"][:2])) for each in others if each["cpu_times"]}
