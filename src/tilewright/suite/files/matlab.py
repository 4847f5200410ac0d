"""MATLAB's .mat files, versions 4 to 7, through SciPy."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tilewright.suite.files.stored import Array, Source, Stored

MAX_BYTES = 2**31 - 1  # of one variable, before version 7.3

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
    name = _choose(list(numeric), source)
    shape, kind = numeric[name]
    if len(shape) != 2:
        raise ValueError(f"{name} has {len(shape)} dimensions; only .npy files may hold stacks of matrices")
    rows, columns = map(int, shape)
    dtype = np.dtype(DTYPES[kind])

    def load() -> Array:
        with _reading(source.path) as file:
            value = io.loadmat(file, variable_names=[name], spmatrix=False)[name]
            if sparse.issparse(value):
                value = value.tocsc()
                value.check_format()  # `toarray` trusts the indices
                value = value.toarray()
            # MATLAB stores whole doubles in small integers. SciPy's `mat_dtype` undoes that but drops imaginary parts.
            return np.asarray(value, np.result_type(dtype, 1j) if value.dtype.kind == "c" else dtype)

    return Stored((rows, columns), dtype, rows * columns * dtype.itemsize, load)


def write(file: BinaryIO, array: Array) -> None:
    from scipy import io

    io.savemat(file, {"C": array})


def _variables(file: BinaryIO) -> Any:
    """The name, shape and class of each, but for objects such as strings and tables."""
    from scipy.io import matlab

    try:
        return matlab.whosmat(file)
    except TypeError:  # An object has no shape. Passing over it is only possible with the whole file in memory.
        alone = (each for name, each in matlab.varmats_from_mat(file) if name != "None")
        return [variable for each in alone for variable in matlab.whosmat(each)]


def _choose(names: list[str], source: Source) -> str:
    if not names:
        raise ValueError("the file holds no numeric variable")
    if source.part is None and len(names) > 1:
        raise ValueError(f"the file holds {', '.join(names)}: name one, as in {source.path}:{names[0]}")
    if source.part is not None and source.part not in names:
        raise ValueError(f"no numeric variable is called {source.part}; the file holds {', '.join(names)}")
    return source.part or names[0]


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
