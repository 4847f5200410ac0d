"""NumPy's .npy files. They are memory-mapped, which also rules out pickles."""

from tokenize import TokenError
from types import SimpleNamespace
from typing import BinaryIO

import numpy as np

from tilewright.suite.files.stored import Array, Source, Stored


def inspect(source: Source) -> Stored:
    try:
        array = np.asarray(np.lib.format.open_memmap(source.path, mode="r"))
    except (ValueError, OverflowError, SyntaxError, TokenError, TypeError) as error:
        raise ValueError(f"not a complete .npy file of numbers ({error})") from error
    if array.dtype.kind not in "biufc":
        raise ValueError(f"the array holds {array.dtype}, not numbers")
    return Stored(array.shape, array.dtype, memory=0, load=lambda: array)


def write(file: BinaryIO, array: Array) -> None:
    # Given a real file, NumPy writes through C's buffers and does not notice if the last one fails on a full disk.
    np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)
