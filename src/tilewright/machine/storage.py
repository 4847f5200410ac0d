"""What all users of files share: errors that name the file, replacing one whole or not at all, and opening .npy."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np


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


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Start the message of an error with the name of the file that it is about."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"{path}: {os.strerror(error.errno) if error.errno else error}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def map_npy(path: Path) -> np.ndarray:
    """A .npy file of numbers, mapped into memory, which also rules out pickles."""
    try:
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, OverflowError, SyntaxError, TokenError, TypeError) as error:
        raise ValueError(f"not a complete .npy file of numbers ({error})") from error
    if array.dtype.kind not in "biufc":
        raise ValueError(f"the array holds {array.dtype}, not numbers")
    return array
