"""A profile's figures for one line of the program, and how they are laid out for reading."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from tilewright.measure.display import duration, html_table, text_table, visible
from tilewright.measure.events import Part

PARTS: tuple[Part, ...] = get_args(Part)
_MOVING: tuple[Part, ...] = ("copy_in", "copy_out", "communication")
_HEADINGS = ("site", "calls", "total", "least", "mean", "greatest", "rate")
_FIGURES = range(1, len(_HEADINGS))
_ROUTINE_HEADINGS = ("routine", "ran on", "calls", "total")
_WIDTH = 80


@dataclass
class Site:
    """The calls of one operation from one line. Times are in seconds."""

    file: str
    line: int
    operation: str
    calls: int = 0
    total: float = 0
    least: float = float("inf")
    greatest: float = 0
    work: int = 0  # in all the calls
    unit: str = ""  # of the work: FLOP or point
    parts: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PARTS, 0.0))
    bytes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_MOVING, 0))
    shapes: dict[str, int] = field(default_factory=dict)  # how many calls had each
    launches: dict[str, int] = field(default_factory=dict)

    @property
    def mean(self) -> float:
        return self.total / self.calls

    @property
    def other(self) -> float:
        """The time that no part measured: checks, conversions and allocation."""
        return max(self.total - sum(self.parts.values()), 0)

    @property
    def rate(self) -> float | None:
        """Work a second, leaving out the time to compile."""
        return self.work / (self.total - self.parts["compile"]) if self.work else None


class RoutineCalls(NamedTuple):
    """The calls of one routine of BLAS or LAPACK. The time is in seconds, and adds up that of all the threads."""

    name: str
    is_served: bool  # whether they ran on tilewright, and not on the original library
    calls: int
    total: float


def _routine_rows(routines: Sequence[RoutineCalls]) -> list[tuple[str, ...]]:
    return [
        (x.name, "tilewright" if x.is_served else "the original", str(x.calls), duration(x.total)) for x in routines
    ]


def routines_as_text(routines: Sequence[RoutineCalls]) -> str:
    return text_table(_routine_rows(routines), _ROUTINE_HEADINGS, range(2, 4))


def routines_as_html(routines: Sequence[RoutineCalls]) -> str:
    return html_table(_routine_rows(routines), _ROUTINE_HEADINGS, range(2, 4), "BLAS and LAPACK") if routines else ""


def as_text(sites: Sequence[Site]) -> str:
    """A line of figures for each site, with its details below."""
    heading, *lines = text_table(list(map(_figures, sites)), _HEADINGS[1:], range(len(_FIGURES))).split("\n")
    room = min(_WIDTH - len(heading) - 2, max(len(_place(site)) for site in sites))
    blocks = [f"{_HEADINGS[0]:{room}}  {heading}"]
    for line, site in zip(lines, sites, strict=True):
        blocks += [
            f"{_shortened(_place(site), room):{room}}  {line}",
            *_filled(_workload(site)),
            *_filled(_split(site)),
        ]
    return "\n".join(blocks)


def as_html(sites: Sequence[Site], caption: str) -> str:
    rows = [(_place(site), *_figures(site), "\n".join(_workload(site)), "\n".join(_split(site))) for site in sites]
    return html_table(rows, (*_HEADINGS, "work", "parts"), _FIGURES, caption)


def _place(site: Site) -> str:
    name = visible(site.file.removeprefix(_folder()).rpartition("/site-packages/")[2])
    return f"{name}:{site.line}" if site.line else name


def _folder() -> str:
    try:
        return os.path.join(os.getcwd(), "")
    except FileNotFoundError:  # The program has removed it.
        return ""


def _shortened(place: str, room: int) -> str:
    """A long path loses its start. A name that is too long even by itself gets a line of its own."""
    if len(place) <= room:
        return place
    if len(os.path.basename(place)) + 3 <= room:
        return "..." + place[3 - room :]
    return _shortened(place, _WIDTH) + "\n" + " " * room if room < _WIDTH else place


def _figures(site: Site) -> list[str]:
    times = map(duration, (site.total, site.least, site.mean, site.greatest))
    return [str(site.calls), *times, _scaled(site.rate, f"{site.unit}/s") if site.rate else "-"]


def _scaled(amount: float, unit: str) -> str:
    power = next((power for power in range(5) if amount < 999.5 * 1000**power), 5)
    return f"{amount / 1000**power:.3g} {' kMGTP'[power].strip()}{unit}"


def _workload(site: Site) -> list[str]:
    first, *others = _counted(site.shapes) or [""]
    return [f"{site.operation} {first}".rstrip(), *others, *_counted(site.launches)]


def _counted(calls: dict[str, int]) -> list[str]:
    return [text if len(calls) == 1 else f"{text} (x{count})" for text, count in calls.items()]


def _split(site: Site) -> list[str]:
    return [
        f"{part.replace('_', '-')} {duration(seconds)}"
        + (f" ({_scaled(moved, 'B')})" if (moved := site.bytes.get(part)) else "")
        for part, seconds in (site.parts | {"other": site.other}).items()
        if seconds
    ]


def _filled(items: Sequence[str]) -> list[str]:
    """Indented lines, broken only between items."""
    lines: list[str] = []
    for item in items:
        if lines and len(joined := f"{lines[-1]}; {item}") <= _WIDTH:
            lines[-1] = joined
        else:
            lines.append(f"    {item}")
    return lines
