"""`matmul` and `gemm`: check the arguments and pick a back end."""

from typing import Any

import numpy as np

from tilewright import settings
from tilewright.cpu.loops import gemm_gufunc, matmul_gufunc
from tilewright.measure.shapes import product_shape

_DLPACK_CUDA = (2, 13)  # device memory and managed memory
_NUMPY_UFUNC_HOOK = np.ndarray.__array_ufunc__


def _on_cuda(*operands: Any) -> bool:
    return any(
        not isinstance(operand, np.ndarray)
        and hasattr(operand, "__dlpack_device__")
        and operand.__dlpack_device__()[0] in _DLPACK_CUDA
        for operand in operands
    )


def _overrides_ufuncs(*operands: Any) -> bool:
    return any(getattr(type(x), "__array_ufunc__", _NUMPY_UFUNC_HOOK) is not _NUMPY_UFUNC_HOOK for x in operands)


def matmul(a: Any, b: Any, /, out: Any = None, **keywords: Any) -> Any:
    """The matrix product, with the arguments and results of `numpy.matmul`. GPU arrays stay on their GPU."""
    chosen = settings.current()
    if type(a) is type(b) is np.ndarray and chosen.device == "cpu" and not keywords:
        if out is None:
            return matmul_gufunc()(a, b)
        if type(out) is np.ndarray:
            return matmul_gufunc()(a, b, out)
    operands = (a, b, *out) if isinstance(out, tuple) else (a, b, out)
    if chosen.device != "cpu" or _on_cuda(*operands):
        from tilewright.cuda import products

        return products.matmul(a, b, out, chosen, **keywords)
    # Another library's arrays know `np.matmul` by identity, and would refuse our gufunc.
    return (np.matmul if _overrides_ufuncs(*operands) else matmul_gufunc())(a, b, out=out, **keywords)


def gemm(a: Any, b: Any, c: Any = None, alpha: complex = 1, beta: complex = 0) -> Any:
    """`c = alpha * a @ b + beta * c`, in place; returns `c`, or a new array if there is none.

    As in BLAS, `beta=0` means that `c` is not read and `alpha=0` that `a` and `b` are not: their NaNs do not spread.
    """
    for name, factor in (("alpha", alpha), ("beta", beta)):
        if np.ndim(factor) != 0 or np.asarray(factor).dtype.kind not in "biufc":
            raise TypeError(f"gemm: {name} must be a single number, not {type(factor).__name__}")
    if c is None and beta != 0:
        raise ValueError(f"gemm: beta is {beta}, but there is no c to scale")
    chosen = settings.current()
    if chosen.device != "cpu" or _on_cuda(a, b, c):
        from tilewright.cuda import products

        return products.gemm(a, b, c, alpha, beta, chosen)
    if c is not None and not isinstance(c, np.ndarray):
        raise TypeError(f"gemm: c is updated in place, so it must be a NumPy array, not {type(c).__name__}")

    a, b = np.asarray(a), np.asarray(b)
    shape = product_shape(a.shape, b.shape)
    # The factors count as Python numbers do: they may make the arithmetic real or complex, but never wider.
    alpha, beta = np.asarray(alpha).item(), np.asarray(beta).item()
    dtype = np.result_type(a, b, alpha, beta, *([c] if beta != 0 else []))
    if c is None:
        c = np.empty(shape, dtype)
    elif c.shape != shape:
        raise ValueError(f"gemm: the product of {a.shape} and {b.shape} has shape {shape}, but c has {c.shape}")
    elif not np.can_cast(dtype, c.dtype, "same_kind"):
        raise TypeError(f"gemm: the result is {dtype}, which c of {c.dtype} cannot hold")

    if alpha == 0 or a.shape[-1] == 0:
        np.multiply(c, beta, out=c) if beta != 0 else c.fill(0)
    elif dtype.char in "fd":
        gemm_gufunc(beta != 0)(a, b, dtype.type(alpha), dtype.type(beta), out=c, dtype=dtype)
    else:
        product = matmul_gufunc()(a, b, dtype=dtype)
        product = product if alpha == 1 else alpha * product
        c[...] = product if beta == 0 else product + (c if beta == 1 else beta * c)
    return c
