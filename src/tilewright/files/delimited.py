"""Delimited text, a row a line. One quick pass finds the shape and the type, and a second one parses."""

from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from tilewright.files import numerals
from tilewright.files.dialect import SEPARATOR, are_column_numbers, detect, start_advice
from tilewright.files.stored import Array, Source, Stored

FLOAT_SIGNS = ".eEdDnN"  # a point, an exponent, nan or inf
CELLS_AT_A_TIME = 1 << 16  # in writing, where each cell briefly takes a hundred bytes as Python objects

# Reading holds one row as several strings, as a list of cells, and in NumPy's buffer of four bytes a character.
BYTES_A_CHARACTER, BYTES_A_CELL = 16, 128


def inspect(source: Source) -> Stored:
    dialect = detect(source)
    if (first := next(dialect.rows(), None)) is None:
        raise ValueError("the file holds no numbers")
    try:
        columns = numerals.parse([first], np.dtype(complex), SEPARATOR, limit=1).size
    except ValueError as error:
        raise ValueError(f"{error}; {start_advice(source)}") from error
    dialect.check_no_row_is_missing(columns)

    rows, longest, whole, real = 0, 0, not source.may_round, True
    for number, text in dialect.rows():
        if (found := text.count(SEPARATOR) + 1) != columns:
            raise ValueError(f"ragged rows: line {first[0]} has {columns} values, but line {number} has {found}")
        rows, longest = rows + 1, max(longest, len(text))
        whole = whole and not any(map(text.__contains__, FLOAT_SIGNS))
        real = real and "j" not in text
    dtype = np.dtype(np.complex128 if not real else np.int64 if whole else np.float64)

    def load() -> Array:
        values = numerals.parse(dialect.rows(), dtype, SEPARATOR, limit=rows)
        if not source.may_round:
            numerals.check_digits_kept(values, dialect.rows)
        return values

    row_memory = longest * BYTES_A_CHARACTER + columns * BYTES_A_CELL
    return Stored((rows, columns), dtype, rows * columns * dtype.itemsize + row_memory, load)


def writer(delimiter: str) -> Callable[[BinaryIO, Array], None]:
    def write(file: BinaryIO, array: Array) -> None:
        if len(array) > 1 and are_column_numbers(array[0]):
            file.write(b"+")  # Any reader takes +0 for zero, and ours then knows that the row is not pandas' header.
        for row in array:
            for start in range(0, len(row), CELLS_AT_A_TIME):
                end = start + CELLS_AT_A_TIME
                # Python's `repr` has the fewest digits that read back exactly, and keeps 1.0 apart from 1.
                text = delimiter.join(map(repr, row[start:end].tolist()))
                file.write((text + (delimiter if end < len(row) else "\n")).encode())

    return write
