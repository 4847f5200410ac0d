"""numpy.matmul's rules for shapes and dtypes, applied to arrays that NumPy cannot touch."""

import functools
from typing import Any, TypeVar

import numpy as np
import torch

from tilewright.measure.shapes import product_shape

Shape = tuple[int, ...]
Array = TypeVar("Array", torch.Tensor, np.ndarray[Any, Any])

DTYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")


@functools.cache
def dtype_name(dtype: Any) -> str:
    """The name that PyTorch and NumPy both give to a dtype of either."""
    return str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else np.dtype(dtype).name


@functools.cache
def working_dtype(inputs: tuple[Any, ...], factors: Any, out: Any, dtype: Any, casting: Any) -> torch.dtype:
    """The dtype in which to multiply arrays of the dtypes `inputs`, scaled by Python numbers of the type `factors`."""
    if dtype is not None:
        name = dtype_name(dtype)
    elif factors is not complex and {*map(dtype_name, inputs)} == {"bfloat16"}:
        name = "bfloat16"
    else:
        name = np.result_type(*map(_in_numpy, inputs), factors()).name
    if name not in DTYPES:
        raise TypeError(f"a GPU multiplies {', '.join(DTYPES)}, not {name}: convert the operands, or use the CPU")
    working: torch.dtype = getattr(torch, name)
    for source, target in [(x, working) for x in inputs] + ([] if out is None else [(working, out)]):
        if not np.can_cast(_in_numpy(source), _in_numpy(target), casting):
            raise TypeError(f"cannot cast {dtype_name(source)} to {dtype_name(target)} under the rule {casting!r}")
    return working


@functools.lru_cache(maxsize=1024)
def result_shape(a: Shape, b: Shape, out: Shape | None) -> Shape:
    """The shape of a @ b. An output may have a larger stack, to which the product's broadcasts."""
    shape = product_shape(a, b)
    if out is None:
        return shape
    extra, stacked = len(out) - len(shape), max(len(a), len(b)) - 2
    if extra < 0 or any(n != out[extra + axis] and (n != 1 or axis >= stacked) for axis, n in enumerate(shape)):
        raise ValueError(f"the product of {tuple(a)} and {tuple(b)} has shape {shape}, but the output has {tuple(out)}")
    return out


def as_matrices(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
    """Views in which a vector on the left is a row and a vector on the right is a column."""
    if b.ndim == 1:
        b, c = b[:, None], c[..., None]
    if a.ndim == 1:
        a, c = a[None, :], c[..., None, :]
    return a, b, c


def _in_numpy(dtype: Any) -> np.dtype[Any]:
    """NumPy has no bfloat16, which promotes like float32 beside anything but itself."""
    return np.dtype(dtype_name(dtype).replace("bfloat16", "float32"))
