"""`tw.profile`: add up the calls that each line of a program makes, in memory that does not grow with their number."""

import math
import time
from collections import Counter
from types import CodeType
from typing import Self

from tilewright.machine import launch
from tilewright.measure import events, sites, workloads
from tilewright.measure.display import counted, duration
from tilewright.measure.events import Key, Marks
from tilewright.measure.sites import RoutineCalls, Site

MOST_TALLIES = 1024  # before they are folded into their sites
MOST_SITES = 1000  # A program that makes code as it runs has no end of them.
MOST_KINDS = 6  # of shapes, and of launches, that a site lists by name


class _Tally:
    """Calls that are alike in all but their times, which are in nanoseconds. It is quick to add to."""

    def __init__(self, code: CodeType) -> None:
        self.code = code  # While the code is held, no other can take its identity.
        self.calls = self.total = self.kernel = self.greatest = 0
        self.least = math.inf
        self.parts, self.bytes, self.grid = Counter[str](), Counter[str](), (0, 0)


class Profile:
    """The calls that any thread of this process makes while the `with` block runs. Entering again adds to them."""

    def __init__(self) -> None:
        self._tallies: dict[Key, _Tally] = {}
        self._sites: dict[tuple[str, int, str], Site] = {}
        self._covered, self._elapsed = 0, 0.0
        self._began: float | None = None
        # The process's own totals are taken off this and `_covered` when the block starts, and added when it ends.
        self._routines = Counter[tuple[str, bool, str]]()

    def __enter__(self) -> Self:
        if self._began is not None:
            raise RuntimeError("this profile is already running: call tw.profile() again for another")
        events.listen(self, on=True)
        self._routines.subtract(_routine_totals())
        self._covered -= events.native_nanoseconds.value
        self._began = time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        events.listen(self, on=False)
        self._routines.update(_routine_totals())
        self._covered += events.native_nanoseconds.value
        self._elapsed, self._began = self.elapsed, None

    @property
    def elapsed(self) -> float:
        """The seconds for which the block has run."""
        return self._elapsed + (0 if self._began is None else time.perf_counter() - self._began)

    @property
    def seconds(self) -> float:
        """Those of them in which some thread was in tilewright."""
        covered = self._covered + (0 if self._began is None else events.native_nanoseconds.value)
        return min(covered / 1e9, self.elapsed)

    @property
    def sites(self) -> list[Site]:
        """The costliest first."""
        with events.lock:
            self._fold()
            return sorted(self._sites.values(), key=lambda site: -site.total)

    @property
    def routines(self) -> list[RoutineCalls]:
        """Compiled code's calls of BLAS and LAPACK under `accelerate()`, the costliest first."""
        totals = self._routines.copy()
        totals.update({} if self._began is None else _routine_totals())
        found = (
            RoutineCalls(name, is_served, count, totals[name, is_served, "nanoseconds"] / 1e9)
            for (name, is_served, unit), count in totals.items()
            if unit == "calls" and count
        )
        return sorted(found, key=lambda routine: -routine.total)

    def report(self, whole: str = "the block", elapsed: float | None = None) -> str:
        """The table, and last the share of tilewright in the `elapsed` seconds of the `whole`."""
        found = self.sites
        lines = [f"rank {launch.rank()} of {launch.ranks()}"] if launch.ranks() else []
        lines += [sites.as_text(found)] if found else []
        lines += [sites.routines_as_text(routines)] if (routines := self.routines) else []
        return "\n".join([*lines, self._share(whole, elapsed or self.elapsed)])

    def __repr__(self) -> str:
        return self.report()

    def _repr_html_(self) -> str:
        return sites.as_html(self.sites, self._share("the block", self.elapsed)) + sites.routines_as_html(self.routines)

    def _share(self, whole: str, elapsed: float) -> str:
        share = self.seconds / elapsed if elapsed else 0
        return f"tilewright took {duration(self.seconds)} of {whole}'s {duration(elapsed)}: {share:.1%}"

    def add(self, key: Key, code: CodeType, total: int, kernel: int, covered: int, marks: Marks | None) -> None:
        """Hear of one call from `events`, under its lock."""
        if not (tally := self._tallies.get(key)):
            if len(self._tallies) >= MOST_TALLIES:
                self._fold()
            tally = self._tallies[key] = _Tally(code)
        self._covered += covered
        tally.calls += 1
        tally.total += total
        tally.kernel += kernel
        if total < tally.least:
            tally.least = total
        if total > tally.greatest:
            tally.greatest = total
        if marks:
            for sums, amounts in ((tally.parts, marks.nanoseconds), (tally.bytes, marks.bytes)):
                for part in amounts:
                    sums[part] += amounts[part]
            tally.grid = marks.grid

    def _fold(self) -> None:
        tallies, self._tallies = self._tallies, {}
        for (_, offset, name, signature, tasks, threads), tally in tallies.items():
            text, work, unit = workloads.describe(signature)
            place = tally.code.co_filename, _line(tally.code, offset), name
            if place not in self._sites and len(self._sites) >= MOST_SITES:
                place = "(other sites)", 0, "products" if unit == "FLOP" else "others"
            site = self._sites.setdefault(place, Site(*place))
            site.calls += tally.calls
            site.total += tally.total / 1e9
            site.least, site.greatest = (min(site.least, tally.least / 1e9), max(site.greatest, tally.greatest / 1e9))
            site.work, site.unit = site.work + work * tally.calls, unit or site.unit
            for part, nanoseconds in (*tally.parts.items(), ("kernel", tally.kernel)):
                site.parts[part] += nanoseconds / 1e9
            for part, moved in tally.bytes.items():
                site.bytes[part] += moved
            _count(site.shapes, text, "other shapes", tally.calls)
            _count(site.launches, _geometry(tally.grid, tasks, threads), "other launches", tally.calls)


def _routine_totals() -> Counter[tuple[str, bool, str]]:
    totals = Counter[tuple[str, bool, str]]()
    for tallies in events.native_tallies:
        for name, is_served, calls, nanoseconds in tallies():
            totals.update({(name, is_served, "calls"): calls, (name, is_served, "nanoseconds"): nanoseconds})
    return totals


def _line(code: CodeType, offset: int) -> int:
    return next((line for start, stop, line in code.co_lines() if start <= offset < stop), None) or 0


def _count(counts: dict[str, int], text: str, otherwise: str, calls: int) -> None:
    if text:
        text = text if text in counts or len(counts) < MOST_KINDS else otherwise
        counts[text] = counts.get(text, 0) + calls


def _geometry(grid: tuple[int, int], tasks: int, threads: int) -> str:
    if grid[0]:
        return f"{counted(grid[0], 'group')} of {counted(grid[1], 'thread')}"
    return f"{counted(tasks, 'task')} on {counted(threads, 'thread')}" if tasks else ""


def profile() -> Profile:
    """`with tw.profile() as p: ...` records the block's products and stencils. Print `p`, or read `p.sites`."""
    return Profile()
