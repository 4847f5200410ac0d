"""An explanation as data, as text and as HTML."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilewright.measure.display import amount, counted, html_table, text_table
from tilewright.measure.shapes import Shape, spell

_WIDTH = 100  # of the text beside the labels


class Copy(NamedTuple):
    kind: str  # "cast", "overlap", "packing", "staging", "grids", "upload", "download" or "transfer"
    text: str
    bytes: int | None = None  # if they are known

    def __str__(self) -> str:
        return self.text if self.bytes is None else f"{self.text} ({amount(self.bytes)})"


class Guard(NamedTuple):
    """The verdicts on the user's data. The units are tiles on a CPU, and matrices on a GPU."""

    unit: str
    passed: int
    refused: Mapping[str, int]  # by the reason

    @property
    def total(self) -> int:
        return self.passed + sum(self.refused.values())

    @property
    def share(self) -> float:
        return self.passed / max(self.total, 1)

    def lines(self) -> Iterator[str]:
        yield f"{self.passed:,} of {self.total:,} {self.unit} passed ({self.share:.0%})"
        for reason, count in sorted(self.refused.items(), key=lambda item: -item[1]):
            yield f"{count:,} did not: {reason}"


class Bound(NamedTuple):
    """A roofline estimate, for which nothing is timed."""

    operations: int
    bytes: int  # that must be read or written
    balance: float  # the operations that the device could do while it moves a byte

    @property
    def intensity(self) -> float:
        return self.operations / max(self.bytes, 1)

    @property
    def limit(self) -> str:
        """Either "compute" or "memory", or "overhead" if entering the call takes longer than both."""
        if max(self.operations / self.balance, self.bytes) < 20_000:  # the bytes that a core moves in a microsecond
            return "overhead"
        return "compute" if self.intensity >= self.balance else "memory"

    def __str__(self) -> str:
        if self.limit == "overhead":
            return f"overhead: {self.operations:,} operations take less time than the call itself"
        ratios = f"{self.intensity:,.2f} operations a byte, against the device's {self.balance:.2g}"
        return f"{self.limit}, by estimate: {ratios}"


@dataclass(frozen=True, repr=False)
class Explanation:
    """How one call runs. Whatever does not apply to it is None or empty."""

    call: str
    device: str
    algorithm: str
    why: str
    lanes: int | None = None  # the elements in a vector
    tile: Shape | None = None
    blocks: Mapping[str, int | Shape] = field(default_factory=dict)
    tasks: int | None = None
    threads: int | None = None
    grid: Shape | None = None  # a device's groups and the threads of each, or the ranks along each axis
    copies: Sequence[Copy] = ()
    guard: Guard | None = None
    bound: Bound | None = None
    notes: Sequence[str] = ()
    advice: Sequence[str] = ()
    plans: Sequence[Any] = ()  # the back end's own, whose fields may change in any version
    local: "Explanation | None" = None  # of this rank's part of a distributed call
    sources: Mapping[str, Callable[[], str]] = field(default_factory=dict, compare=False)  # by language

    def code(self, language: str | None = None) -> str:
        """The main kernel: "assembly" or "llvm" on a CPU, and "opencl" or "triton" on a device."""
        if self.local:
            return self.local.code(language)
        if not self.sources:
            raise ValueError(f"tilewright generates no code for this call: {self.why}")
        if (language := language or next(iter(self.sources))) not in self.sources:
            raise ValueError(f"the code for {self.device} is in {' or '.join(self.sources)}, not {language!r}")
        return self.sources[language]()

    def __repr__(self) -> str:
        rows = [
            ("" if number else label, line)
            for label, items in self._rows()
            for number, line in enumerate(
                line for item in items for line in textwrap.wrap(item, _WIDTH, subsequent_indent="  ")
            )
        ]
        text = f"{self._title}\n{textwrap.indent(text_table(rows), '  ')}"
        return f"{text}\n{self.local}" if self.local else text

    def _repr_html_(self) -> str:
        table = html_table([(label, "\n".join(items)) for label, items in self._rows()], caption=self._title)
        return table + (self.local._repr_html_() if self.local else "")

    @property
    def _title(self) -> str:
        return f"{self.call} on {self.device}"

    def _rows(self) -> list[tuple[str, list[str]]]:
        sizes = (f"{name} {size if isinstance(size, int) else spell(size)}" for name, size in self.blocks.items())
        rows: dict[str, Any] = {
            "algorithm": [self.algorithm],
            "why": [self.why],
            "vectors": self.lanes and [counted(self.lanes, "lane")],
            "tile": self.tile and [spell(self.tile)],
            "blocks": self.blocks and [", ".join(sizes)],
            "threads": self.threads and self.tasks and [f"{self.threads}, for {counted(self.tasks, 'task')}"],
            "grid": self.grid and [spell(self.grid)],
            "copies": list(map(str, self.copies)) or ["none"],
            "guard": self.guard and list(self.guard.lines()),
            "bound": self.bound and [str(self.bound)],
            "notes": list(self.notes),
            "advice": list(dict.fromkeys(self.advice)),
        }
        return [(label, items) for label, items in rows.items() if items]
