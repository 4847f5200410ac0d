"""`solve`, `inv`, `det`, `slogdet`, `cholesky` and `qr`, with the arguments, results and errors of `numpy.linalg`.

They run on the CPU. Unlike NumPy's, they compute float32 and complex64 in that precision.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.linalg import LinAlgError

from tilewright import settings
from tilewright.backends.cpu.linalg.calls import GUFUNCS, LANE_SIDE
from tilewright.backends.cpu.linalg.loops import gufunc_for, types
from tilewright.jit.gufunc import QRResult, SlogdetResult
from tilewright.measure import workloads
from tilewright.measure.events import call, in_call, profiles
from tilewright.measure.launches import announce

__all__ = ["LinAlgError", "cholesky", "det", "inv", "qr", "slogdet", "solve"]

_OLD_MODES = {"f": "reduced", "full": "reduced", "e": "economic", "economic": "economic"}


def solve(a: Any, b: Any) -> Any:
    """The x of `a @ x = b`. `b` is a vector if it has one axis, and otherwise a matrix or a stack of them."""
    left, right = _square(a), np.asarray(b)
    name = "solve1" if right.ndim == 1 else "solve"
    return _like(b, _run_unless_singular(name, _character(left.dtype, right.dtype), left, right))


def inv(a: Any) -> Any:
    """The inverse of each matrix."""
    array = _square(a)
    return _like(a, _run_unless_singular("inv", _character(array.dtype), array))


def det(a: Any) -> Any:
    """The determinant of each matrix."""
    array = _square(a)
    return _run("det", _character(array.dtype), array)


def slogdet(a: Any) -> Any:
    """The sign of each determinant, and the natural logarithm of its absolute value."""
    array = _square(a)
    return SlogdetResult(*_run("slogdet", _character(array.dtype), array))


def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    """The lower triangular L of `a = L @ L.mT.conj()`, or its adjoint if `upper`. Only that triangle of `a` is used."""
    array = _square(a)
    return _like(a, _run_if_definite("cholesky_up" if upper else "cholesky_lo", _character(array.dtype), array))


def qr(a: Any, mode: str = "reduced") -> Any:
    """`a = Q @ R`, where Q has orthonormal columns and R is upper triangular. `mode` is as in `numpy.linalg.qr`."""
    if mode not in ("reduced", "complete", "r", "raw"):
        if mode not in tuple(_OLD_MODES):
            raise ValueError(f"Unrecognized mode '{mode}'")
        warnings.warn(f"NumPy has deprecated the mode '{mode}'", DeprecationWarning, stacklevel=2)
        mode = _OLD_MODES[mode]
    array = _matrices(a)
    character, (*stack, m, n) = _character(array.dtype), array.shape
    if array.dtype.kind not in "biufc":  # This function alone converts objects and text in NumPy.
        array = array.astype(character)
    k = m if mode == "complete" else min(m, n)
    if mode in ("raw", "economic"):
        packed = array.astype(character)
        tau = _run("qr_r_raw", character, packed, np.empty((*stack, k), character))
        return (_like(a, packed.mT), tau) if mode == "raw" else _like(a, packed)
    q, r = np.empty((*stack, m, 0 if mode == "r" else k), character), np.empty((*stack, k, n), character)
    if max(m, n) > LANE_SIDE:  # A large Q that lies by columns can be made in place.
        q = q.reshape(q.mT.shape).mT
    _run("qr", character, array, q, r)
    return _like(a, r) if mode == "r" else QRResult(_like(a, q), _like(a, r))


def _matrices(a: Any) -> np.ndarray:
    array = np.asarray(a)
    if array.ndim < 2:
        raise LinAlgError(f"{array.ndim}-dimensional array given. Array must be at least two-dimensional")
    return array


def _square(a: Any) -> np.ndarray:
    array = _matrices(a)
    if array.shape[-1] != array.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return array


@functools.lru_cache(256)
def _character(*dtypes: np.dtype[Any]) -> str:
    """That of the result's dtype. Whatever is not a floating-point number counts as float64."""
    for dtype in dtypes:
        if dtype.char in "egG":
            raise TypeError(f"array type {dtype.name} is unsupported in linalg")
    return np.result_type(*(dtype.char if dtype.kind in "fc" else "d" for dtype in dtypes)).char


def _like(given: Any, result: np.ndarray) -> Any:
    """The result as the kind of array that was given, such as a `numpy.matrix`."""
    return result if type(given) is np.ndarray or not hasattr(given, "__array_wrap__") else given.__array_wrap__(result)


def _run(name: str, character: str, *arrays: np.ndarray) -> Any:
    if profiles and not in_call():
        sign = functools.partial(workloads.solver, name)
        return call(f"linalg.{GUFUNCS[name].function}", sign, functools.partial(_run, name, character), arrays, {})
    if (device := settings.current().device) != "cpu":
        raise ValueError(f"the device is {device}, but tilewright.linalg runs on the CPU only: use device='cpu'")
    announce("kernel", (name, character, arrays))
    gufunc = gufunc_for(name, character)
    if arrays[0].dtype.char == arrays[-1].dtype.char == character:
        return gufunc(*arrays)
    return gufunc(*arrays, signature=tuple(types(name, character)))


def _raising(message: str) -> Callable[..., Any]:
    """`_run`, with the loops' flag for a failure turned into an error."""

    def fail(*details: object) -> NoReturn:
        raise LinAlgError(message)

    return np.errstate(invalid="call", call=fail)(_run)


_run_unless_singular, _run_if_definite = _raising("Singular matrix"), _raising("Matrix is not positive definite")
