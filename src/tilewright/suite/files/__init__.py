"""Matrix files. The suffix of a name picks the format, and each format is one small module."""

import dataclasses
import math
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tilewright import storage
from tilewright.suite.files import delimited, matlab, matrix_market, npy
from tilewright.suite.files.stored import Array, DecimalMark, Source, Stored


@dataclasses.dataclass(frozen=True)
class Format:
    inspect: Callable[[Source], Stored]
    write: Callable[[BinaryIO, Array], None]
    has_parts: bool = False
    max_bytes: float = math.inf
    copies: bool = False  # whether `write` may copy the whole array, widened to 64 bits


FORMATS = {
    ".npy": Format(npy.inspect, npy.write),
    ".mtx": Format(matrix_market.inspect, matrix_market.write, copies=True),
    ".mm": Format(matrix_market.inspect, matrix_market.write, copies=True),
    ".mat": Format(matlab.inspect, matlab.write, has_parts=True, max_bytes=matlab.MAX_BYTES, copies=True),
    ".csv": Format(delimited.inspect, delimited.writer(","), has_parts=True),
    ".tsv": Format(delimited.inspect, delimited.writer("\t"), has_parts=True),
    ".txt": Format(delimited.inspect, delimited.writer(" "), has_parts=True),
    ".dat": Format(delimited.inspect, delimited.writer(" "), has_parts=True),
}


def inspect(name: str, *, decimal: DecimalMark | None = None, may_round: bool = False) -> Stored:
    """Size up the matrix called `name`: a file, or a part of one, as in "data.mat:A" and "table.csv:B2"."""
    with_part = re.fullmatch(r"(.+\.\w+):(\w+)", name)
    path, part = (Path(with_part[1]), with_part[2]) if with_part else (Path(name), None)
    with storage.naming(path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("not a regular file")
        format = _format(path.with_suffix("") if path.suffix.lower() == ".gz" else path)
        if part and not format.has_parts:
            raise ValueError(f"the file holds one matrix: leave out ':{part}'")
        stored = format.inspect(Source(path, part, decimal, may_round))
    return dataclasses.replace(stored, load=storage.naming(path)(stored.load))


def check_writable(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuse an output that could not be written, or not be read back, before any work is spent on it."""
    with storage.naming(path):
        format = _format(path)
        storage.check_replaceable(path)
        count = math.prod(shape)
        if format is not FORMATS[".npy"]:
            if len(shape) > 2 or count == 0 or not np.can_cast(dtype, np.complex128):
                raise ValueError(f"only .npy can hold a result of shape {shape} and type {dtype}")
            if count * dtype.itemsize > format.max_bytes:
                raise ValueError("the result is too large for this format: write .npy")


def writing_memory(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """Bytes that `write` needs beside the array."""
    return math.prod(shape) * np.result_type(dtype, np.float64).itemsize if _format(path).copies else 0


def write(path: Path, array: Array) -> None:
    """Write `array` whole, or leave `path` as it was."""
    check_writable(path, array.shape, array.dtype)
    format = _format(path)
    if array.ndim < 2 and format is not FORMATS[".npy"]:
        array = array.reshape(-1, 1)
    with storage.naming(path), storage.replacing(path) as file:
        format.write(file, array)


def _format(path: Path) -> Format:
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"unknown format: the name must end in one of {', '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]
