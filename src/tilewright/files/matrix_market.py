"""Matrix Market files, dense or sparse, read into a dense array.

NumPy parses the numbers. SciPy 1.17's `mmread` drops whatever follows the first part of a value that it understands,
so that 1.5D+03 is 1.5 and 1,5 is 1, fills a truncated symmetric array with zeros, and crashes on some last lines.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np

from tilewright.files import numerals
from tilewright.files.stored import ROUNDING_ADVICE, Array, Source, Stored
from tilewright.machine.memory_budget import require_memory

FIELDS = {
    "real": "float64",
    "double": "float64",
    "pattern": "float64",
    "complex": "complex128",
    "integer": "int64",
    "unsigned-integer": "uint64",
}
MIRRORS: dict[str, Callable[[Array], Array]] = {
    "symmetric": np.positive,
    "skew-symmetric": np.negative,
    "hermitian": np.conjugate,
}
BANNER = re.compile(rf"%%?matrixmarket matrix (array|coordinate) ({'|'.join(FIELDS)}) (general|{'|'.join(MIRRORS)})")
BYTES_TO_PLACE_AN_ENTRY = 112  # its indices and value, and their mirror images


@dataclasses.dataclass(frozen=True)
class Header:
    sparse: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    lines: int


def inspect(source: Source) -> Stored:
    header = _header(source)
    dtype = np.dtype(FIELDS[header.field])
    if source.may_round:
        dtype = np.result_type(dtype, np.float64)
    memory = header.shape[0] * header.shape[1] * dtype.itemsize
    if header.sparse or header.symmetry != "general":
        memory += header.entries * BYTES_TO_PLACE_AN_ENTRY
    return Stored(header.shape, dtype, memory, functools.partial(_load, source, header, dtype))


def write(file: BinaryIO, array: Array) -> None:
    from scipy import io

    # Narrow floats are widened, because the reader of their shortest digits would get other float64 values.
    wide = np.result_type(array.dtype, np.float64) if array.dtype.kind in "fc" else array.dtype
    io.mmwrite(file, array.astype(wide, copy=False), symmetry="general")


def _header(source: Source) -> Header:
    lines = ((number, text.lower().split()) for number, text in numerals.lines(source.path) if not text.isspace())
    number, words = next(lines, (1, []))
    if not (banner := BANNER.fullmatch(" ".join(words))):
        raise ValueError(f"line {number}: expected a banner such as '%%MatrixMarket matrix coordinate real general'")
    layout, field, symmetry = banner.groups()
    sparse = layout == "coordinate"
    if (layout, field) == ("array", "pattern") or (field, symmetry) == ("unsigned-integer", "skew-symmetric"):
        raise ValueError(f"line {number}: no matrix can be '{layout} {field} {symmetry}'")

    number, words = next((line for line in lines if not line[1][0].startswith("%")), (number + 1, []))
    if len(words) != 2 + sparse or not all(word.isdecimal() for word in words):
        raise ValueError(f"line {number}: expected the size, as 'ROWS COLUMNS{' ENTRIES' if sparse else ''}'")
    rows, columns, *count = map(int, words)
    if symmetry != "general" and rows != columns:
        raise ValueError(f"line {number}: a {symmetry} matrix must be square, not {rows}x{columns}")
    triangle = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    entries = count[0] if sparse else rows * columns if symmetry == "general" else triangle
    return Header(sparse, field, symmetry, (rows, columns), entries, number)


def _load(source: Source, header: Header, dtype: np.dtype[Any]) -> Array:
    def body() -> Iterator[numerals.Line]:
        return (line for line in itertools.islice(numerals.lines(source.path), header.lines, None) if line[1][0] != "%")

    indices = ["row", "column"] if header.sparse else []
    parts = {"pattern": [], "complex": ["real", "imag"]}.get(header.field, ["real"])
    entry = np.dtype([(name, np.int64) for name in indices] + [(name, dtype.type().real.dtype) for name in parts])
    table = numerals.parse(body(), entry, None, limit=header.entries + 1)[:, 0]
    if len(table) != header.entries:
        found = "more" if len(table) > header.entries else len(table)
        raise ValueError(f"the header promises {header.entries} entries, but the file has {found}")
    # A real and an imaginary part side by side are a complex number.
    values = table.getfield(dtype, offset=entry.itemsize - dtype.itemsize) if parts else np.ones(len(table))
    if not source.may_round:
        numerals.check_digits_kept(values, body)

    if header.sparse:
        rows, columns = table["row"] - 1, table["column"] - 1
    elif header.symmetry == "general":
        return values.reshape(header.shape, order="F")
    else:
        columns, rows = np.triu_indices(header.shape[0], k=int(header.symmetry == "skew-symmetric"))
    matrix = _place(header, rows, columns, values)
    if dtype.kind in "iu" and np.abs(values, dtype=float).sum() >= 2.0**62:
        # A sum that has wrapped is about 2^64 away from the same sum in floats.
        require_memory(matrix.nbytes, "checking the sums of repeated entries")
        difference = _place(header, rows, columns, values.astype(float))
        difference -= matrix
        if max(difference.max(), -difference.min()) > 2.0**63:
            raise ValueError(f"repeated or mirrored entries do not fit {dtype}; {ROUNDING_ADVICE}")
    return matrix


def _place(header: Header, rows: Array, columns: Array, values: Array) -> Array:
    """The dense matrix. Repeated entries add up, as in SciPy and MATLAB."""

    def refuse(faulty: Array, reason: str) -> None:
        if faulty.any():
            raise ValueError(f"entry ({rows[faulty.argmax()] + 1}, {columns[faulty.argmax()] + 1}) {reason}")

    height, width = header.shape
    outside = (rows < 0) | (rows >= height) | (columns < 0) | (columns >= width)
    refuse(outside, f"is outside the {height}x{width} matrix, whose indices start at 1")
    matrix = np.zeros(header.shape, values.dtype)
    with np.errstate(all="ignore"):
        np.add.at(matrix, (rows, columns), values)
        if header.symmetry != "general":
            off_diagonal = rows != columns
            twice = off_diagonal & (values != 0) & (matrix[columns, rows] != 0)
            refuse(twice, f"is in both triangles, but a {header.symmetry} file holds one: call it general")
            images = MIRRORS[header.symmetry](values[off_diagonal])
            np.add.at(matrix, (columns[off_diagonal], rows[off_diagonal]), images)
    return matrix
