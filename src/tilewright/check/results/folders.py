"""Folders of records. Each check writes a file of its own, so none is ever lost."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from tilewright.check.results import record
from tilewright.check.results.record import Record
from tilewright.machine import storage

SUFFIX = ".check.json"
EXPECTED = "expected-hosts.txt"  # one name a line, with # comments
EARLIER = "earlier"  # a subfolder, whose records count only as the past of a host that has a record outside it


class _Check(Protocol):
    started: datetime
    job_hosts: list[str]


Kept = TypeVar("Kept", bound=_Check)  # a record, or as much of one as its reader needs


@dataclass
class Fleet(Generic[Kept]):
    histories: dict[str, list[Kept]] = field(default_factory=dict)  # by host, oldest first
    expected: set[str] = field(default_factory=set)
    unreadable: list[str] = field(default_factory=list)  # for each such file, its name and the cause
    empty: list[Path] = field(default_factory=list)  # the folders that hold no record

    @property
    def records(self) -> list[Kept]:
        """Each host's newest."""
        return [self.histories[host][-1] for host in sorted(self.histories, key=natural_order)]

    @property
    def silent(self) -> list[str]:
        """The hosts that were asked and sent nothing."""
        asked = self.expected.union(*(each.job_hosts for each in self.records))
        return sorted(asked - self.histories.keys(), key=natural_order)


def natural_order(host: str) -> list[str]:
    """Puts node2 before node10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", host)]


def path_for(folder: Path, result: Record) -> Path:
    host = re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", result.host)[:100]
    return folder / f"{host}-{result.started:%Y%m%dT%H%M%S}-{os.getpid()}{SUFFIX}"


def expect(folder: Path, hosts: Iterable[str]) -> None:
    """Add to the hosts that must send a record to this folder."""
    lines = [*_expected_text(folder).splitlines(), *sorted(set(hosts) - _expected(folder), key=natural_order)]
    with storage.naming(folder / EXPECTED), storage.replacing(folder / EXPECTED) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())


def gather(paths: Sequence[Path]) -> Fleet[Record]:
    """The records in these folders and files."""
    return gather_as(paths, lambda found, file: found)


def gather_as(paths: Sequence[Path], keep: Callable[[Record, Path], Kept]) -> Fleet[Kept]:
    """The same, holding only what `keep` makes of each, since a large fleet's samples fill gigabytes."""
    fleet: Fleet[Kept] = Fleet()
    files: list[Path] = []
    for path in paths:
        files += (inside := _records_in(path))
        fleet.expected |= _expected(path)
        if not inside:
            fleet.empty.append(path)
    set_aside = [file for path in paths if (path / EARLIER).is_dir() for file in _records_in(path / EARLIER)]
    current = {file.resolve(): file for file in files}
    past = {target: file for file in set_aside if (target := file.resolve()) not in current}
    fleet.histories = _histories(current.values(), keep, fleet.unreadable)
    for host, history in _histories(past.values(), keep, fleet.unreadable).items():
        if host in fleet.histories:
            fleet.histories[host][:0] = history
    return fleet


def _records_in(path: Path) -> list[Path]:
    with storage.naming(path):
        return [path] if path.is_file() else sorted(filter(_is_record, path.iterdir()))


def _histories(
    files: Iterable[Path], keep: Callable[[Record, Path], Kept], unreadable: list[str]
) -> dict[str, list[Kept]]:
    histories: dict[str, list[Kept]] = {}
    for file in files:
        try:
            found = record.read(file)
        except (OSError, ValueError) as error:
            unreadable.append(str(error))
        else:
            histories.setdefault(found.host, []).append(keep(found, file))
    return {host: sorted(history, key=lambda each: each.started) for host, history in histories.items()}


def _is_record(file: Path) -> bool:
    """A copy made by macOS puts a hidden `._` file beside each one."""
    return file.name.endswith(SUFFIX) and not file.name.startswith("._")


def _expected(folder: Path) -> set[str]:
    return set(re.sub("#.*", "", _expected_text(folder)).split())


def _expected_text(folder: Path) -> str:
    with storage.naming(path := folder / EXPECTED):
        return path.read_text(encoding="utf-8-sig") if path.is_file() else ""
