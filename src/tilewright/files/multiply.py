"""Multiply two matrix files: size the job up from their headers, load, multiply, verify, and only then write."""

import dataclasses
import enum
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import files
from tilewright.backends.offload.contract import NotOfferedError
from tilewright.files.stored import ROUNDING_ADVICE, Array, DecimalMark, Stored
from tilewright.machine.memory_budget import require_memory
from tilewright.measure.shapes import Shape, product_shape

_JOB = "the product, with dense matrices,"


class Precision(enum.StrEnum):
    FLOAT32 = "float32"
    FLOAT64 = "float64"


@dataclasses.dataclass(frozen=True)
class Outcome:
    a_shape: Shape
    b_shape: Shape
    shape: Shape
    dtype: str
    seconds: float  # of the product alone
    finite: bool
    verified: bool
    output: str | None  # None if nothing was written


def multiply_files(
    a_name: str, b_name: str, output: Path, *, precision: Precision | None = None, decimal: DecimalMark | None = None
) -> Outcome:
    """Write the product if it passes verification. Bad input raises ValueError, OSError or MemoryError."""
    left, right = (files.inspect(name, decimal=decimal, may_round=bool(precision)) for name in (a_name, b_name))
    shape = product_shape(left.shape, right.shape)
    dtype = _product_dtype(left.dtype, right.dtype, precision)
    files.check_writable(output, shape, dtype, inputs=(a_name, b_name))
    require_memory(left.memory + right.memory + _working_memory((left, right), shape, dtype, output), _JOB)

    a, b = left.load(), right.load()
    if (a.dtype, b.dtype) != (left.dtype, right.dtype):
        dtype = _product_dtype(a.dtype, b.dtype, precision)
        require_memory(_working_memory((a, b), shape, dtype, output), _JOB)
    if not precision:
        _check_exact(a, dtype, a_name)
        _check_exact(b, dtype, b_name)

    with np.errstate(all="ignore"):  # the outcome tells of infinities and NaNs
        a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
        start = time.perf_counter()
        try:
            c = np.asarray(_whole_product(a, b) if dtype.kind == "i" else tw.matmul(a, b))
        except NotOfferedError as error:
            raise ValueError(str(error)) from None
        seconds = time.perf_counter() - start
        verified = bool(tw.verify(a, b, c))
    finite = bool(np.isfinite(c).all())
    if verified:
        files.write(output, c)
    return Outcome(
        a.shape, b.shape, c.shape, c.dtype.name, seconds, finite, verified, str(output) if verified else None
    )


def _product_dtype(a: np.dtype[Any], b: np.dtype[Any], precision: Precision | None) -> np.dtype[Any]:
    if precision:
        return np.result_type(np.dtype(precision.value), 1j if "c" in (a.kind, b.kind) else 1.0)
    return np.dtype(np.int64) if a.kind in "biu" and b.kind in "biu" else np.result_type(a, b)


def _working_memory(operands: tuple[Stored | Array, ...], shape: Shape, dtype: np.dtype[Any], output: Path) -> int:
    """Bytes for the result and for converted operands. Whole numbers also need a copy of everything in floats."""
    values = math.prod(shape) + sum(math.prod(each.shape) for each in operands if each.dtype != dtype)
    if dtype.kind == "i":
        values += math.prod(shape) + sum(math.prod(each.shape) for each in operands)
    finite_flags = math.prod(shape)
    return values * dtype.itemsize + finite_flags + files.writing_memory(output, shape, dtype)


def _check_exact(array: Array, dtype: np.dtype[Any], name: str) -> None:
    """Refuse whole numbers beyond the range in which `dtype` holds every one."""
    limit = np.iinfo(dtype).max if dtype.kind == "i" else 2 ** (np.finfo(dtype).nmant + 1)
    if array.dtype.kind in "iu" and array.dtype != dtype and _largest(array) > limit:
        raise ValueError(f"{name}: whole numbers as large as {_largest(array)} do not fit {dtype}; {ROUNDING_ADVICE}")


def _whole_product(a: Array, b: Array) -> Array:
    """The exact product of int64 arrays, or a refusal."""
    depth = a.shape[-1]
    if depth * _largest(a) * _largest(b) <= 2**53:  # every partial sum is exact in float64, which is far faster
        with tw.config(arithmetic="classical"):
            return np.asarray(tw.matmul(a.astype(float), b.astype(float)), np.int64)
    bound = np.max(tw.matmul(np.abs(a, dtype=float), np.abs(b, dtype=float)), initial=0)
    if bound * (1 + (depth + 2) * np.finfo(float).eps) >= 2**63:
        raise ValueError(f"sums of whole numbers may reach {bound:.3g}, too large for int64; {ROUNDING_ADVICE}")
    return np.asarray(tw.matmul(a, b))


def _largest(array: Array) -> int:
    return max(int(array.max(initial=0)), -int(array.min(initial=0)))
