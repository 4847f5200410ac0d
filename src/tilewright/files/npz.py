"""NumPy's .npz archives: the named arrays of `np.savez`, or the one matrix of `scipy.sparse.save_npz`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy_format

from tilewright.files import variables
from tilewright.files.stored import Array, Source, Stored

SPARSE_PARTS = {"format", "shape", "data"}  # every sparse format has these arrays, beside its indices
SPARSE_COPIES = 3  # SciPy may convert the indices to another type, and then the matrix to another format


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def inspect(source: Source) -> Stored:
    headers = _headers(source.path)
    if headers.keys() >= SPARSE_PARTS:
        return _inspect_sparse(source, headers)
    name = variables.choose([name for name, header in headers.items() if header.dtype.kind in "biufc"], source)
    return Stored(*headers[name], headers[name].bytes, lambda: _read(source.path, name))


def write(file: BinaryIO, array: Array) -> None:
    np.savez(file, allow_pickle=False, **{variables.RESULT: array})


def names(path: Path) -> list[str]:
    with _reading(path) as archive:
        return [member.removesuffix(".npy") for member in archive.namelist()]


def _inspect_sparse(source: Source, headers: dict[str, Header]) -> Stored:
    from scipy import sparse

    if source.part:
        raise ValueError(f"the file holds one sparse matrix: leave out ':{source.part}'")
    dense = Header(tuple(map(int, _read(source.path, "shape").flat)), headers["data"].dtype)

    def load() -> Array:
        with _reading(source.path):
            return variables.densify(sparse.load_npz(source.path))

    return Stored(*dense, dense.bytes + SPARSE_COPIES * sum(header.bytes for header in headers.values()), load)


def _headers(path: Path) -> dict[str, Header]:
    """The shape and type of each array, without its values."""
    headers = {}
    with _reading(path) as archive:
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as file:
                    is_version_1 = npy_format.read_magic(file) == (1, 0)
                    read = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
                    shape, _, dtype = read(file)
                headers[member.removesuffix(".npy")] = Header(shape, dtype)
    return headers


def _read(path: Path, name: str) -> Array:
    with _reading(path) as archive, archive.open(f"{name}.npy") as file:
        return npy_format.read_array(file, allow_pickle=False)


@contextmanager
def _reading(path: Path) -> Iterator[ZipFile]:
    """Open the archive. The zip module, NumPy and SciPy each meet a damaged one with errors of several types."""
    with path.open("rb") as file:
        try:
            with ZipFile(file) as archive:
                yield archive
        except MemoryError:
            raise
        except Exception as error:
            raise ValueError(f"damaged, or not a .npz file as NumPy and SciPy write ({error})") from error
