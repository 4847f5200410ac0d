"""Lines of numbers in text, for every text format: NumPy parses them strictly, and an error names its line."""

import importlib
import re
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.files.stored import ROUNDING_ADVICE, Array

Line = tuple[int, str]  # its number in the file, and its text

DECOMPRESSORS = {".gz": "gzip", ".bz2": "bz2"}  # imported on demand, since Python can be built without bz2
FORTRAN_EXPONENT = re.compile(r"[dD](?<=[0-9.].)(?=[+-]?[0-9])")
LONG_WHOLE_NUMBER = re.compile(r"(?<![0-9.])[0-9]{16,}(?![0-9.eE])")  # float64 holds any of 15 digits


def lines(path: Path) -> Iterator[Line]:
    """The lines of a text file, which may be compressed. Comments and labels need not be valid UTF-8."""
    module = DECOMPRESSORS.get(path.suffix.lower(), "io")
    try:
        with importlib.import_module(module).open(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            for number, text in enumerate(file, start=1):
                if "\0" in text:
                    raise ValueError(f"line {number} has zero bytes, as UTF-16 text has: save the file as UTF-8 text")
                yield number, text
    except (EOFError, zlib.error) as error:
        raise OSError(f"damaged {module} file ({error})") from error


def parse(rows: Iterable[Line], dtype: np.dtype[Any], delimiter: str | None, limit: int) -> Array:
    """At most `limit` rows as a 2-D array. A structured `dtype` takes a whole row, and gives one column."""
    number, text = 0, ""

    def texts() -> Iterator[str]:
        nonlocal number, text
        for number, text in rows:  # noqa: B007 (NumPy asks for one line at a time, so the last one is the faulty one)
            if "D" in text or "d" in text:
                text = FORTRAN_EXPONENT.sub("e", text)
            yield text

    try:
        return _load(texts(), dtype, delimiter, limit)
    except ValueError as error:
        raise ValueError(f"line {number}: {_fault(text.split(delimiter), dtype) or error}") from error


def check_digits_kept(values: Array, rows: Callable[[], Iterable[Line]]) -> None:
    """Refuse floats that were read from whole numbers with more digits than they can hold."""
    parts = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
    if values.dtype.kind in "fc" and any(map(_reaches_2_to_the_53, parts)):
        for number, text in rows():
            for digits in LONG_WHOLE_NUMBER.findall(text):
                if int(digits) != float(digits):
                    raise ValueError(f"line {number}: {digits} would lose digits in float64; {ROUNDING_ADVICE}")


def _reaches_2_to_the_53(values: Array) -> bool:
    """These reductions pass over NaNs, and need no temporary array."""
    return bool(max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0)) >= 2**53)


def _load(texts: Iterable[str], dtype: np.dtype[Any], delimiter: str | None, limit: int) -> Array:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about blank lines
        # NumPy 2.2 only warns when it cuts 1.5 down to an integer.
        warnings.simplefilter("error", DeprecationWarning)
        return np.loadtxt(texts, dtype, delimiter=delimiter, comments=None, ndmin=2, max_rows=limit)


def _fault(cells: list[str], row: np.dtype[Any]) -> str | None:
    """Why NumPy refused a line."""
    dtypes = [row[name] for name in row.names] if row.names else [row] * len(cells)
    if len(cells) != len(dtypes):
        return f"expected {len(dtypes)} values but found {len(cells)}"
    for cell, dtype in zip(map(str.strip, cells), dtypes, strict=True):
        if not cell:
            return "a cell is empty"
        if "\N{REPLACEMENT CHARACTER}" in cell:
            return "not plain UTF-8 text"
        try:
            _load([cell], dtype, "\0", 1)
        except ValueError:
            if dtype.kind in "iu" and re.fullmatch(r"[+-]?[0-9]+", cell):
                return f"{cell:.40} does not fit {dtype}; {ROUNDING_ADVICE}"
            return f"{cell[:40]!r} is not a {'whole ' if row.names and dtype.kind in 'iu' else ''}number"
    return None
