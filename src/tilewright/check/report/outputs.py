"""The files that a report writes. None may take the place of a record, of another, or of a file that was not named."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.check.report import exports, floors, page
from tilewright.check.report.assessment import Assessment
from tilewright.check.results import folders
from tilewright.machine import storage
from tilewright.measure.display import visible

PAGE = "report.html"
_SIGNATURE = b'<meta name="generator" content="tilewright report">'


@dataclass
class Outputs:
    page: Path | None  # None puts it beside the first records
    csv: Path | None
    floors: Path | None
    sources: Sequence[Path]

    def __post_init__(self) -> None:
        taken = {os.path.realpath(source) for source in self.sources}
        for path in filter(None, (self._page_path, self.csv, self.floors)):
            target = os.path.realpath(path)
            if target in taken or target.endswith(folders.SUFFIX) or Path(target).name == folders.EXPECTED:
                raise ValueError(f"{path}: the report reads that, or writes something else to it; name another file")
            taken.add(target)

    @property
    def _page_path(self) -> Path:
        first = self.sources[0]
        return self.page or (first if first.is_dir() else first.parent) / PAGE

    def write(self, assessment: Assessment) -> Iterator[tuple[str, bool]]:
        """For each file, a line for the user and whether it was written. One that fails holds back no other."""
        writers: list[tuple[Path | None, Callable[[Assessment, Path], None]]] = [
            (self._page_path, self._write_page),
            (self.csv, lambda assessment, path: _write(exports.as_csv(assessment), path)),
            (self.floors, floors.write),
        ]
        for path, write in writers:
            try:
                if path:
                    write(assessment, path)
                    yield visible(f"Wrote {path}"), True
            except (OSError, ValueError) as error:
                yield visible(str(error)), False

    def _write_page(self, assessment: Assessment, path: Path) -> None:
        if not self.page and path.is_file():
            with storage.naming(path), path.open("rb") as file:
                if _SIGNATURE not in file.read(1000):
                    raise ValueError("tilewright did not write this file, and leaves it alone: name the page with -o")
        _write(page.render(assessment), path)


def _write(text: str, path: Path) -> None:
    with storage.naming(path):
        storage.check_replaceable(path)
        with storage.replacing(path) as file:
            file.write(text.encode())
