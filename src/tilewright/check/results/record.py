"""The record of one check of one host. docs/record.md describes its JSON, which every later release must open."""

import statistics
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from tilewright.machine import storage

FORMAT, VERSION = "tilewright-check", 1
LATENCY = "us"  # the one unit in which less is better
INJECTED = "(--inject-fault)"  # ends the reason of a run that was corrupted on purpose

# No real measurement lies outside these, and within them no rate or ratio overflows.
TINY, HUGE = 1e-15, 1e15
Amount = Annotated[float, Meta(ge=-HUGE, le=HUGE)]
Positive = Annotated[float, Meta(ge=TINY, le=HUGE)]
Count = Annotated[int, Meta(ge=0, le=2**50)]


@dataclass
class Reading:
    """One moment of a burn-in. What the machine cannot sense is None."""

    seconds: Amount  # since the run began
    figure: Positive
    mhz: Amount | None = None
    celsius: Amount | None = None
    watts: Amount | None = None


@dataclass
class Run:
    """One start of a workload. Runs, not samples, are what may be taken as independent."""

    status: Literal["verified", "wrong", "failed"]
    reason: str = ""
    samples: list[float] = field(default_factory=list)  # seconds for one call
    phases: dict[str, list[Amount]] = field(default_factory=dict)  # seconds
    readings: list[Reading] = field(default_factory=list)
    other_cores: Amount | None = None  # how many cores other processes kept busy meanwhile


@dataclass
class Result:
    """One workload, at one size, in one place. It is recorded before it runs, so that its absence shows."""

    name: str  # unique in a record, and the same on every host
    kind: str
    unit: str
    work: float  # in one call, so that work / seconds is in `unit`
    planned_runs: Count
    device: str = "cpu"
    threads: Count | None = None
    core: Count | None = None  # the one to which it was pinned
    peer: str | None = None  # the host at the other end of a link
    parameters: dict[str, Any] = field(default_factory=dict)  # figures are comparable only where these are equal
    intensity: Positive | None = None  # operations for each byte of memory traffic that it cannot avoid
    floor: Positive | None = None  # the worst figure that passes
    reference: Positive | None = None  # the figure that scores 1
    runs: list[Run] = field(default_factory=list)

    def figure_of(self, seconds: float) -> float:
        return seconds * 1e6 if self.unit == LATENCY else self.work / seconds

    def speed_over(self, figure: float, other: float) -> float:
        """How many times better one figure is than another."""
        return other / figure if self.unit == LATENCY else figure / other

    @property
    def figures(self) -> list[float]:
        """That of each sound run, from its median sample."""
        return [self.figure_of(statistics.median(run.samples)) for run in self.runs if self.is_sound(run)]

    @property
    def figure(self) -> float | None:
        return statistics.median(figures) if (figures := self.figures) else None

    def is_sound(self, run: Run) -> bool:
        """Whether the run is evidence: verified, and with a real rate in every sample."""
        timed = bool(run.samples) and min(run.samples) > TINY and sum(run.samples) < HUGE  # A NaN spoils the sum.
        return run.status == "verified" and timed and TINY < self.work < HUGE


@dataclass
class Load:
    """What other processes were doing before the check began."""

    other_cores: Amount
    processes: dict[str, float] = field(default_factory=dict)  # the busiest, by name


@dataclass
class Site:
    """What a SPEC config file says of the machine."""

    file: str
    fields: dict[str, str]
    disagreements: list[str]


@dataclass
class Usage:
    """Of the whole check, its children included."""

    wall_seconds: Amount = 0
    cpu_seconds: Amount = 0
    peak_bytes: Count = 0


@dataclass(kw_only=True)
class Record:
    format: str = FORMAT
    version: int = VERSION
    host: str
    started: Annotated[datetime, Meta(tz=True)]
    complete: bool = False
    stopped_by: str = ""  # why it is not, if the check lived to say
    command: list[str]
    suite: dict[str, Any]
    reportable: bool = False
    job_hosts: list[str] = field(default_factory=list)  # all those under the same launcher
    cores: Count  # that the check could use
    machine: dict[str, Any]
    site: Site | None = None
    load: Load
    usage: Usage = field(default_factory=Usage)
    results: list[Result]

    def is_busy(self, other_cores: float | None) -> bool:
        """A third of a core holds up a whole team of threads; a large node's own daemons may take a little more."""
        return (other_cores or 0) > max(0.33, 0.02 * self.cores)

    @property
    def miscalculated(self) -> bool:
        """Whether a result was wrong that had not been corrupted on purpose."""
        runs = (run for result in self.results for run in result.runs)
        return any(run.status == "wrong" and not run.reason.endswith(INJECTED) for run in runs)

    @property
    def tuning(self) -> str:
        """That of the results which are scored. Scores compare only where it is the same."""
        scored = (result for result in self.results if result.reference)
        return "; ".join(sorted({f"{x.parameters.get('isa')}, threads: {x.threads}" for x in scored}))


@dataclass
class _Heading:
    format: Any = None
    version: Any = None


def encode(record: Record) -> bytes:
    return msgspec.json.format(msgspec.json.encode(_as_text(msgspec.to_builtins(record))), indent=1) + b"\n"


def _as_text(data: Any) -> Any:
    """Names, arguments and variables may hold bytes that are not UTF-8, which JSON cannot carry."""
    match data:
        case str():
            return data.encode(errors="backslashreplace").decode()
        case dict():
            return {_as_text(key): _as_text(value) for key, value in data.items()}
        case list() | tuple():
            return list(map(_as_text, data))
    return data


def write(record: Record, path: Path) -> None:
    """A kill or a full disk leaves the last record that was written."""
    with storage.naming(path), storage.replacing(path) as file:
        file.write(encode(record))


def read(path: Path) -> Record:
    with storage.naming(path):
        text = path.read_text(encoding="utf-8-sig")
        try:
            heading = msgspec.json.decode(text, type=_Heading)
            if heading.format != FORMAT:
                raise ValueError("not the record of a check")
            if heading.version != VERSION:
                raise ValueError(f"the record's version is {heading.version!r}, and this tilewright reads {VERSION}")
            found = msgspec.json.decode(text, type=Record)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"not a whole record ({error})") from error
        if not 1900 < found.started.year < 9000:
            raise ValueError(f"no check was started in the year {found.started.year}")
        return found
