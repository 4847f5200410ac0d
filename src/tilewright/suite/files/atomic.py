"""Replace a file whole or not at all: write beside it, then rename."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_replaceable(path: Path) -> None:
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise OSError(f"there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise OSError("not a regular file")
    for needed in (target, target.parent):
        if needed.exists() and not os.access(needed, os.W_OK):
            raise OSError(f"no permission to write to {needed}")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, with its permissions, if the block succeeds. Links are followed."""
    target = Path(os.path.realpath(path))
    # A temporary file would be private to its owner. One in a temporary folder gets the usual permissions.
    with tempfile.TemporaryDirectory(prefix=".tilewright-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
