"""`matmul` and `gemm`: check the arguments and pick a back end."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright import settings
from tilewright.backends import dlpack, overlaps, registry
from tilewright.backends.cpu.loops import gemm_gufunc, matmul_gufunc
from tilewright.measure import workloads
from tilewright.measure.events import call, in_call, profiles
from tilewright.measure.shapes import product_shape

_NUMPY_UFUNC_HOOK = np.ndarray.__array_ufunc__


def _taker(method: str, *operands: Any) -> Any:
    """The method by which an operand, such as a distributed array, takes over the call; or None."""
    return next((getattr(x, method) for x in operands if hasattr(type(x), method)), None)


def overrides_ufuncs(*operands: Any) -> bool:
    """Whether an operand's own `__array_ufunc__` takes over from NumPy."""
    return any(getattr(type(x), "__array_ufunc__", _NUMPY_UFUNC_HOOK) is not _NUMPY_UFUNC_HOOK for x in operands)


def _through_dlpack(product: Callable[..., Any], a: Any, b: Any, out: Any) -> Any:
    """Multiply other libraries' host arrays where they lie. A new result is of the kind of the first such operand."""
    result = product(dlpack.view(a), dlpack.view(b), dlpack.view(out, writing=True))
    return dlpack.like(a if dlpack.is_foreign(a) else b, np.asarray(result)) if out is None else out


def _plain(factor: Any) -> complex:
    """A factor as a Python number, which may make the arithmetic real or complex, but never wider."""
    number: complex = np.asarray(factor).item()  # which leaves a long double as it is
    if isinstance(number, np.longdouble):
        return float(number)
    return complex(number) if isinstance(number, np.clongdouble) else number


def matmul(a: Any, b: Any, /, out: Any = None, **keywords: Any) -> Any:
    """The matrix product, with the arguments and results of `numpy.matmul`.

    PyTorch's tensors, other DLPack arrays and PyOpenCL's are used where they lie, and the result is of their kind.
    """
    if profiles and not in_call():
        return call("matmul", workloads.product, matmul, (a, b, out), keywords)
    chosen = settings.current()
    if type(a) is type(b) is np.ndarray and chosen.device == "cpu" and not keywords:
        if out is None:
            return matmul_gufunc()(a, b)
        if type(out) is np.ndarray:
            return matmul_gufunc()(a, b, out)
    return route(matmul_gufunc, a, b, out, **keywords)


def route(gufunc: Callable[[], np.ufunc], a: Any, b: Any, out: Any, /, **keywords: Any) -> Any:
    """Hand a `matmul` to whatever serves its operands. On the CPU that is `gufunc()`."""
    chosen = settings.current()
    operands = (a, b, *out) if isinstance(out, tuple) else (a, b, out)
    if taker := _taker("__tilewright_matmul__", *operands):
        return taker(a, b, out, **keywords)
    holder = registry.holder_of(*operands)
    if not holder and len(operands) == 3 and any(map(dlpack.is_foreign, operands)):
        return _through_dlpack(lambda *arrays: route(gufunc, *arrays, **keywords), *operands)
    if holder or chosen.device != "cpu":
        return (holder or registry.named(chosen.device)).products.matmul(a, b, out, chosen, **keywords)
    # Another library's arrays know `np.matmul` by identity, and would refuse our gufunc.
    return (np.matmul if overrides_ufuncs(*operands) else gufunc())(a, b, out=out, **keywords)


def gemm(a: Any, b: Any, c: Any = None, alpha: complex = 1, beta: complex = 0) -> Any:
    """`c = alpha * a @ b + beta * c`, in place; returns `c`, or a new array if there is none.

    As in BLAS, `beta=0` means that `c` is not read and `alpha=0` that `a` and `b` are not: their NaNs do not spread.
    """
    if profiles and not in_call():
        return call("gemm", workloads.product, gemm, (a, b, c, alpha, beta), {})
    if _is_plain_gemm(a, b, c, alpha, beta):
        return _scaled_product(a, b, c, alpha, beta, c.dtype)
    if taker := _taker("__tilewright_gemm__", a, b, c):
        return taker(a, b, c, alpha, beta)
    for name, factor in (("alpha", alpha), ("beta", beta)):
        if np.ndim(factor) != 0 or np.asarray(factor).dtype.kind not in "biufc":
            raise TypeError(f"gemm: {name} must be a single number, not {type(factor).__name__}")
    if c is None and beta != 0:
        raise ValueError(f"gemm: beta is {beta}, but there is no c to scale")
    chosen, holder = settings.current(), registry.holder_of(a, b, c)
    if not holder and any(map(dlpack.is_foreign, (a, b, c))):
        return _through_dlpack(lambda a, b, c: gemm(a, b, c, alpha, beta), a, b, c)
    beta = 0 if beta == 0 else beta  # of whatever type, it only says that c is not read
    if holder or chosen.device != "cpu":
        return (holder or registry.named(chosen.device)).products.gemm(a, b, c, alpha, beta, chosen)
    if c is not None and not isinstance(c, np.ndarray):
        raise TypeError(f"gemm: c is updated in place, so it must be a NumPy array or a tensor, not {type(c).__name__}")

    a, b = np.asarray(a), np.asarray(b)
    shape = product_shape(a.shape, b.shape)
    # The integers 0 and 1 scale nothing, so they leave booleans as they are.
    factors = [x for x in map(_plain, (alpha, beta)) if not (isinstance(x, int) and x in (0, 1))]
    dtype = np.result_type(a, b, *factors, *([c] if beta != 0 else []))
    if dtype.char not in "gG":
        alpha, beta = _plain(alpha), _plain(beta)
    if c is None:
        c = np.empty(shape, dtype)
    elif c.shape != shape:
        raise ValueError(f"gemm: the product of {a.shape} and {b.shape} has shape {shape}, but c has {c.shape}")
    elif not np.can_cast(dtype, c.dtype, "same_kind"):
        raise TypeError(f"gemm: the result is {dtype}, which c of {c.dtype} cannot hold")
    elif c.flags.writeable and not c.flags.forc:
        overlaps.check_output_layout(c.shape, c.strides, c.itemsize)

    if alpha == 0 or a.shape[-1] == 0:
        if beta == 0:
            c.fill(0)
        elif beta != 1:
            np.multiply(c, beta, out=c)
    elif dtype.char in "fdFD":
        _scaled_product(a, b, c, alpha, beta, dtype)
    else:
        product = matmul_gufunc()(a, b, dtype=dtype)
        product = product if alpha == 1 else alpha * product
        c[...] = product if beta == 0 else product + (c if beta == 1 else beta * c)
    return c


def _is_plain_gemm(a: Any, b: Any, c: Any, alpha: Any, beta: Any) -> bool:
    """Whether it is the usual call, for which the other checks would take longer than a small product."""
    return (
        type(a) is type(b) is type(c) is np.ndarray
        and type(alpha) in (int, float)
        and type(beta) in (int, float)
        and a.dtype is b.dtype is c.dtype
        and c.dtype.char in "fd"
        and a.ndim == b.ndim == 2
        and a.shape[1] == len(b) > 0
        and c.shape == (len(a), b.shape[1])
        and (c.flags.forc or not overlaps.overlaps_itself(c))
        and alpha != 0
        and settings.current().device == "cpu"
    )


def _scaled_product(a: Any, b: Any, c: Any, alpha: complex, beta: complex, dtype: np.dtype[Any]) -> Any:
    return gemm_gufunc(beta != 0)(a, b, dtype.type(alpha), dtype.type(beta), out=c, dtype=dtype)
