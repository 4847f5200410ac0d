"""NumPy's .npy files."""

from types import SimpleNamespace
from typing import BinaryIO

import numpy as np

from tilewright.files.stored import Array, Source, Stored
from tilewright.machine import storage


def inspect(source: Source) -> Stored:
    array = storage.map_npy(source.path)
    return Stored(array.shape, array.dtype, memory=0, load=lambda: array)


def write(file: BinaryIO, array: Array) -> None:
    # Given a real file, NumPy writes through C's buffers and does not notice if the last one fails on a full disk.
    np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)
