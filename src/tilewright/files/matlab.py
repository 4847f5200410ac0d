"""MATLAB's .mat files, versions 4 to 7, through SciPy."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tilewright.files import variables
from tilewright.files.stored import Array, Source, Stored

MAX_BYTES = 2**31 - 1  # of one variable, before version 7.3
# The list of variables does not say which are complex. SciPy reads the two parts of one, and then joins them.
LOADING_COPIES = 4

# MATLAB multiplies logical matrices as doubles.
DTYPES = {"double": "float64", "single": "float32", "sparse": "float64", "logical": "float64"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def inspect(source: Source) -> Stored:
    from scipy import io, sparse

    with _reading(source.path) as file:
        listed = _variables(file)
    # SciPy gives a name with underscores in front to MATLAB's own records.
    numeric = {name: (shape, kind) for name, shape, kind in listed if kind in DTYPES and not name.startswith("__")}
    name = variables.choose(list(numeric), source)
    shape, kind = numeric[name]
    if len(shape) != 2:
        raise ValueError(f"{name} has {len(shape)} dimensions; only .npy and .npz files may hold stacks of matrices")
    rows, columns = map(int, shape)
    dtype = np.dtype(DTYPES[kind])

    def load() -> Array:
        with _reading(source.path) as file:
            value = io.loadmat(file, variable_names=[name], spmatrix=False)[name]
            if sparse.issparse(value):
                value = variables.densify(value)
            # MATLAB stores whole doubles in small integers. SciPy's `mat_dtype` undoes that but drops imaginary parts.
            return np.asarray(value, np.result_type(dtype, 1j) if value.dtype.kind == "c" else dtype)

    return Stored((rows, columns), dtype, LOADING_COPIES * rows * columns * dtype.itemsize, load)


def write(file: BinaryIO, array: Array) -> None:
    from scipy import io

    io.savemat(file, {variables.RESULT: array})


def names(path: Path) -> list[str]:
    """The name of every variable, numeric or not."""
    with _reading(path) as file:
        return [name for name, _, _ in _variables(file)]


def _variables(file: BinaryIO) -> Any:
    """The name, shape and class of each variable."""
    from scipy.io import matlab

    try:
        return matlab.whosmat(file)
    except TypeError:  # An object has no shape. Passing over it is only possible with the whole file in memory.
        listed: list[Any] = []
        for name, alone in matlab.varmats_from_mat(file):
            listed += (
                [("an object such as a string or table", (), "object")] if name == "None" else matlab.whosmat(alone)
            )
        return listed


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for SciPy, which meets a damaged file with errors of a dozen types, or only with a warning."""
    with path.open("rb") as file, warnings.catch_warnings(action="error", category=UserWarning):
        try:
            yield file
        except MemoryError:
            raise
        except NotImplementedError as error:
            raise ValueError("version 7.3 files are not supported: save it with save(..., '-v7')") from error
        except Exception as error:
            raise ValueError(f"damaged, or not a binary MATLAB file as save(..., '-v7') writes ({error})") from error
