"""Delimited text, a row a line. One quick pass finds the shape and the type, and a second one parses."""

from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from tilewright.suite.files import numerals
from tilewright.suite.files.dialect import SEPARATOR, detect, start_advice
from tilewright.suite.files.stored import Array, Source, Stored

FLOAT_SIGNS = ".eEdDnN"  # a point, an exponent, nan or inf


def inspect(source: Source) -> Stored:
    dialect = detect(source)
    if (first := next(dialect.rows(), None)) is None:
        raise ValueError("the file holds no numbers")
    try:
        columns = numerals.parse([first], np.dtype(complex), SEPARATOR, limit=1).size
    except ValueError as error:
        raise ValueError(f"{error}; {start_advice(source)}") from error

    rows, whole, real = 0, not source.may_round, True
    for number, text in dialect.rows():
        if (found := text.count(SEPARATOR) + 1) != columns:
            raise ValueError(f"ragged rows: line {first[0]} has {columns} values, but line {number} has {found}")
        rows += 1
        whole = whole and not any(map(text.__contains__, FLOAT_SIGNS))
        real = real and "j" not in text
    dtype = np.dtype(np.complex128 if not real else np.int64 if whole else np.float64)

    def load() -> Array:
        values = numerals.parse(dialect.rows(), dtype, SEPARATOR, limit=rows)
        if not source.may_round:
            numerals.check_digits_kept(values, dialect.rows)
        return values

    return Stored((rows, columns), dtype, rows * columns * dtype.itemsize, load)


def writer(delimiter: str) -> Callable[[BinaryIO, Array], None]:
    def write(file: BinaryIO, array: Array) -> None:
        # Python's `repr` has the fewest digits that read back exactly, and keeps 1.0 apart from 1.
        file.writelines(f"{delimiter.join(map(repr, row.tolist()))}\n".encode() for row in array)

    return write
