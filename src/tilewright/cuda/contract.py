"""numpy.matmul's rules for shapes and dtypes, applied to arrays that NumPy cannot touch."""

import functools
from typing import Any, TypeVar

import numpy as np
import torch

Shape = tuple[int, ...]
Array = TypeVar("Array", torch.Tensor, np.ndarray[Any, Any])

DTYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
# cuBLAS counts rows and columns in 32 bits. The number of elements is not limited.
MAX_LENGTH = 2**31 - 1


@functools.cache
def dtype_name(dtype: Any) -> str:
    """The name that PyTorch and NumPy both give to a dtype of either."""
    return str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else np.dtype(dtype).name


@functools.cache
def working_dtype(a: Any, b: Any, out: Any, dtype: Any = None, casting: Any = "same_kind") -> torch.dtype:
    """The dtype in which to multiply, given those of the operands, that of the output if any, and the keywords."""
    names = [None if x is None else dtype_name(x) for x in (a, b, out, dtype)]
    # NumPy has no bfloat16, which promotes like float32 beside anything but itself.
    *given, wanted = (np.dtype(name.replace("bfloat16", "float32")) if name else None for name in names)
    resolved = np.matmul.resolve_dtypes(tuple(given), signature=(None, None, wanted), casting=casting)
    name = names[3] or ("bfloat16" if names[0] == names[1] == "bfloat16" else resolved[2].name)
    if name not in DTYPES:
        raise TypeError(f"a GPU multiplies {', '.join(DTYPES)}, not {name}: convert the operands, or use the CPU")
    working: torch.dtype = getattr(torch, name)
    return working


@functools.lru_cache(maxsize=1024)
def result_shape(a: Shape, b: Shape, out: Shape | None) -> Shape:
    """The shape of a @ b. An output may have a larger stack, to which the operands' stacks broadcast."""
    if not a or not b:
        raise ValueError("the operands of a matrix product need at least one dimension")
    operands = f"shapes {tuple(a)} and {tuple(b)}"
    if a[-1] != (depth := b[-2] if len(b) > 1 else b[0]):
        raise ValueError(f"cannot multiply {operands}: the inner dimensions {a[-1]} and {depth} differ")
    if not _broadcast(a[:-2], b[:-2]):
        raise ValueError(f"cannot multiply {operands}: the stacks do not broadcast")
    stack = np.broadcast_shapes(a[:-2], b[:-2])
    core = (*a[-2:-1], *(b[-1:] if len(b) > 1 else ()))
    if out is None:
        return (*stack, *core)
    out_stack = tuple(out[: len(out) - len(core)])
    if (
        (*out_stack, *core) != out
        or not _broadcast(stack, out_stack)
        or np.broadcast_shapes(stack, out_stack) != out_stack
    ):
        raise ValueError(f"the product of {operands} has shape {(*stack, *core)}, but the output has {tuple(out)}")
    return out


def as_matrices(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
    """Views in which a vector on the left is a row and a vector on the right is a column."""
    if b.ndim == 1:
        b, c = b[:, None], c[..., None]
    if a.ndim == 1:
        a, c = a[None, :], c[..., None, :]
    return a, b, c


def _broadcast(x: Shape, y: Shape) -> bool:
    return all(p == q or 1 in (p, q) for p, q in zip(reversed(x), reversed(y), strict=False))
