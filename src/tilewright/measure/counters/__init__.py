"""Count hardware and software events in a block of code, over all threads.

The kernel counts by thread, and a new thread inherits the counters of the one that started it. So each event is
opened once for each thread that exists on entry, and the count is the difference of two readings.
"""

import errno
import itertools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tilewright.machine.cgroups import ROOT
from tilewright.machine.processor import this_processor
from tilewright.measure.counters import events, kernel, reasons, scaling
from tilewright.measure.counters.events import Code
from tilewright.measure.counters.kernel import Reading

_DEFAULT = ("PAPI_TOT_CYC", "PAPI_TOT_INS", "task-clock", "page-faults")
_NEVER_ZERO = (events.CYCLES, events.INSTRUCTIONS, events.BRANCHES)
_TIMEOUT_SECONDS = 1.0
_MOST_AT_ONCE = 64

# Each part of an event: its weight, and for each thread a file for each kind of core.
_Files = list[tuple[int, dict[int, list[int]]]]


class Counts(Mapping[str, int | None]):
    """Each event's count, once the block has ended.

    `reasons[name]` says why a count is None, and what to do. `scaled[name]` is there for a count that is an estimate:
    it is the share of the time in which the event had a counter.
    """

    def __init__(self) -> None:
        self._values: dict[str, int | None] | None = None
        self.reasons: dict[str, str] = {}
        self.scaled: dict[str, float] = {}

    def _finished(self) -> dict[str, int | None]:
        if self._values is None:
            raise RuntimeError("the counts are ready only after the `with` block")
        return self._values

    def __getitem__(self, name: str) -> int | None:
        return self._finished()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._finished())

    def __len__(self) -> int:
        return len(self._finished())

    def __repr__(self) -> str:
        if self._values is None:
            return "<still counting>"
        return "\n".join(f"{name:16} {self._figure(name)}" for name in self)

    def _figure(self, name: str) -> str:
        if self[name] is None:
            return f"{'None':>18}  {self.reasons[name]}"
        note = f"  scaled up from {self.scaled[name]:.1%} of the time" if name in self.scaled else ""
        return f"{self[name]:18,}{' ns' * name.endswith('clock')}{note}"


class _Uncountable(Exception):
    """Carries the reason."""


@contextmanager
def counters(*names: str) -> Iterator[Counts]:
    """Count events, by PAPI's preset names or perf's software names, in all threads of this process.

    `with tw.counters("PAPI_TOT_CYC", "task-clock") as counts: ...` leaves in `counts[name]` an int, or None if the
    event cannot be counted here. `print(counts)` gives the reasons, and marks counts that were scaled.
    """
    for name in names:
        events.check(name)
    counts, names = Counts(), tuple(dict.fromkeys(names or _DEFAULT))
    with ExitStack() as closing:
        opened, counts.reasons = _open_all(names, closing)
        # This thread's counters are read last and then first, so that they see little of the reading.
        me, by_thread = threading.get_native_id(), [x for parts in opened.values() for _, y in parts for x in y.items()]
        order = [file for _, files in sorted(by_thread, key=lambda pair: pair[0] == me) for file in files]
        start = {file: kernel.read_event(file) for file in order}
        try:
            yield counts
        finally:
            end = {file: kernel.read_event(file) for file in reversed(order)}
            _record(counts, names, opened, {file: end[file].since(start[file]) for file in order})


def _open_all(names: tuple[str, ...], closing: ExitStack) -> tuple[dict[str, _Files], dict[str, str]]:
    """The events that opened, and why the others did not.

    A thread that starts meanwhile may or may not inherit counters, and nothing tells which; so then all begins again.
    """
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    with kernel.room_for_files() as set_aside:
        while True:
            threads, opened, failures = kernel.threads(), {}, {}
            for name in names:
                try:
                    opened[name] = _open(name, threads, set_aside, closing)
                except _Uncountable as reason:
                    failures[name] = str(reason)
            if not opened or kernel.threads() <= threads:
                return opened, failures
            closing.close()
            if time.monotonic() > deadline:
                return {}, failures | dict.fromkeys(opened, reasons.RESTLESS)


def _open(name: str, threads: set[int], set_aside: Callable[[int], int], closing: ExitStack) -> _Files:
    """All of an event's parts in all threads, or nothing."""
    parts: _Files = []
    with ExitStack() as attempt:
        for weight, codes in _spell(name, threads):
            files: dict[int, list[int]] = {}
            for thread, code in itertools.product(threads, codes):
                try:
                    file = set_aside(kernel.open_event(code, thread))
                    attempt.callback(os.close, file)
                    files.setdefault(thread, []).append(file)
                except OSError as error:
                    if error.errno != errno.ESRCH:  # the thread has ended
                        attempt.close()  # finding the reason takes files too
                        raise _Uncountable(reasons.refused(error, code, ROOT)) from None
            parts.append((weight, files))
        closing.push(attempt.pop_all())
    return parts


def _spell(name: str, threads: set[int]) -> list[tuple[int, list[Code]]]:
    """Each part's weight, and its code on each kind of core."""
    core, kinds = this_processor().core, kernel.units(ROOT)
    if (parts := events.parts(name, core)) is None:
        raise _Uncountable(reasons.lacking(f"tilewright knows no such event for this CPU ({core})", ROOT))
    if len(kinds) < 2 or all(code.type != events.RAW for code in parts):
        return [(weight, kernel.on_each(kinds, code)) for code, weight in parts.items()]
    # The same raw number means something else on another kind of core, where it would count the wrong thing.
    if not (performance := next((unit for unit in kinds if unit.name == "cpu_core"), None)):
        raise _Uncountable(reasons.lacking("tilewright knows no such event for all of this CPU's cores", ROOT))
    for thread in threads:
        with suppress(ProcessLookupError):
            if not performance.covers(os.sched_getaffinity(thread)):
                raise _Uncountable(reasons.hybrid(performance.cpus))
    return [(weight, [performance.own(code)]) for code, weight in parts.items()]


def _record(counts: Counts, names: tuple[str, ...], opened: dict[str, _Files], readings: dict[int, Reading]) -> None:
    def total(by_thread: dict[int, list[int]]) -> scaling.Estimate | None:
        return scaling.over_threads(scaling.over_cores([readings[x] for x in files]) for files in by_thread.values())

    values: dict[str, int | None] = dict.fromkeys(names)
    for name, parts in opened.items():
        # Each counter is checked by itself, because the others could hide its fall in the sum.
        if any(readings[x].ran_backwards for _, by_thread in parts for files in by_thread.values() for x in files):
            counts.reasons[name] = reasons.BACKWARDS
            continue
        estimate = scaling.over_parts([(total(by_thread), weight) for weight, by_thread in parts])
        if estimate is None:
            counts.reasons[name] = reasons.NEVER_SCHEDULED
        elif estimate.value == 0 and events.PORTABLE.get(events.ALIASES.get(name, name)) in _NEVER_ZERO:
            counts.reasons[name] = reasons.STUCK
        else:
            values[name] = estimate.value
            if estimate.share < 1:
                counts.scaled[name] = estimate.share
    counts._values = values


def survey() -> dict[str, Any]:
    """What this process can count, how many hardware events at once, and why not the rest."""
    countable, obstacles = [], defaultdict(list)
    for name in events.NAMES:
        with ExitStack() as closing:
            try:
                _open(name, {0}, lambda file: file, closing)
                countable.append(name)
            except _Uncountable as reason:
                obstacles[str(reason)].append(name)
    return {
        "countable": countable,
        "hardware_events_at_once": _at_once(),
        "perf_event_paranoid": reasons.paranoia(ROOT),
        "not_countable": [{"events": names, "reason": reason} for reason, names in obstacles.items()],
    }


def _at_once() -> int:
    """The kernel refuses a group that could never fit. Branches can use only the general counters."""

    def largest_group(code: Code) -> int:
        group: list[int] = []
        with suppress(OSError):
            while len(group) < _MOST_AT_ONCE:
                group.append(kernel.open_event(code, group=group[0] if group else -1))
        for file in group:
            os.close(file)
        return len(group)

    return min(map(largest_group, kernel.on_each(kernel.units(ROOT), events.BRANCHES)))
