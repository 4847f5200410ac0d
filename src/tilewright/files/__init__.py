"""Matrix files. The suffix of a name picks the format, and each format is one small module."""

import dataclasses
import math
import re
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tilewright.files import delimited, matlab, matrix_market, npy, npz, numerals, variables
from tilewright.files.stored import Array, DecimalMark, Source, Stored
from tilewright.machine import storage


@dataclasses.dataclass(frozen=True)
class Format:
    inspect: Callable[[Source], Stored]
    write: Callable[[BinaryIO, Array], None]
    has_parts: bool = False
    is_text: bool = False
    holds_any_array: bool = False  # rather than only a matrix that is not empty, of at most 64-bit precision
    max_bytes: float = math.inf
    copies: bool = False  # whether `write` may copy the whole array, widened to 64 bits
    variable_names: Callable[[Path], list[str]] | None = None  # for a format that can hold several variables


def _delimited(delimiter: str) -> Format:
    return Format(delimited.inspect, delimited.writer(delimiter), has_parts=True, is_text=True)


_MATRIX_MARKET = Format(matrix_market.inspect, matrix_market.write, is_text=True, copies=True)
FORMATS = {
    ".npy": Format(npy.inspect, npy.write, holds_any_array=True),
    ".npz": Format(npz.inspect, npz.write, has_parts=True, holds_any_array=True, variable_names=npz.names),
    ".mtx": _MATRIX_MARKET,
    ".mm": _MATRIX_MARKET,
    ".mat": Format(
        matlab.inspect,
        matlab.write,
        has_parts=True,
        max_bytes=matlab.MAX_BYTES,
        copies=True,
        variable_names=matlab.names,
    ),
    ".csv": _delimited(","),
    ".tsv": _delimited("\t"),
    ".txt": _delimited(" "),
    ".dat": _delimited(" "),
}


def inspect(name: str, *, decimal: DecimalMark | None = None, may_round: bool = False) -> Stored:
    """Size up the matrix called `name`: a file, or a part of one, as in "data.mat:A" and "table.csv:B2"."""
    path, part = _path_and_part(name)
    with storage.naming(path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("not a regular file")
        compressed = path.suffix.lower() in numerals.DECOMPRESSORS
        format = _format(path.with_suffix("") if compressed else path)
        if compressed and not format.is_text:
            raise ValueError("only text formats are read compressed: decompress the file first")
        if part and not format.has_parts:
            raise ValueError(f"the file holds one matrix: leave out ':{part}'")
        stored = format.inspect(Source(path, part, decimal, may_round))
    return dataclasses.replace(stored, load=storage.naming(path)(stored.load))


def check_writable(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], inputs: Iterable[str] = ()) -> None:
    """Refuse an output that could not be written or read back, or that would destroy other data in its file."""
    with storage.naming(path):
        format = _format(path)
        storage.check_replaceable(path)
        count = math.prod(shape)
        if not format.holds_any_array and (len(shape) > 2 or count == 0 or not np.can_cast(dtype, np.complex128)):
            raise ValueError(f"only .npy and .npz can hold a result of shape {shape} and type {dtype}")
        if count * dtype.itemsize > format.max_bytes:
            raise ValueError("the result is too large for this format: write .npy")
        if path.exists() and path.stat().st_size and (lost := _other_contents(path, format, inputs)):
            raise ValueError(f"writing the product here would destroy {lost}: choose another output file")


def _other_contents(path: Path, format: Format, inputs: Iterable[str]) -> str:
    """What the file holds beside the one matrix that the product replaces, in words. Empty if there is nothing."""
    if format.variable_names:
        try:
            return ", ".join(name for name in format.variable_names(path) if name != variables.RESULT)
        except ValueError:
            return "contents that cannot be listed"
    for source, cell in map(_path_and_part, inputs):
        if cell and cell.upper() != "A1" and source.samefile(path):
            return f"the rows and columns before cell {cell}"
    return ""


def writing_memory(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """Bytes that `write` needs beside the array."""
    return math.prod(shape) * np.result_type(dtype, np.float64).itemsize if _format(path).copies else 0


def write(path: Path, array: Array) -> None:
    """Write `array` whole, or leave `path` as it was."""
    check_writable(path, array.shape, array.dtype)
    format = _format(path)
    if array.ndim < 2 and not format.holds_any_array:
        array = array.reshape(-1, 1)
    with storage.naming(path), storage.replacing(path) as file:
        format.write(file, array)


def _path_and_part(name: str) -> tuple[Path, str | None]:
    with_part = re.fullmatch(r"(.+\.\w+):(\w+)", name)
    return (Path(with_part[1]), with_part[2]) if with_part else (Path(name), None)


def _format(path: Path) -> Format:
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"unknown format: the name must end in one of {', '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]
