"""`tw.matmul` and `tw.gemm` on a CUDA GPU: check the arguments, and see where the arrays live."""

import numbers
from typing import Any

import numpy as np

from tilewright.cuda import DeviceError
from tilewright.settings import Settings

try:
    import torch
    from torch import Tensor

    from tilewright.cuda import arrays, contract, host, resident
except ImportError as error:
    raise DeviceError(f"a CUDA GPU needs PyTorch and Triton ({error}): pip install 'tilewright[cuda]'") from error


def matmul(a: Any, b: Any, out: Any, settings: Settings, **keywords: Any) -> Any:
    """a @ b under numpy.matmul's contract. Of its keywords, `dtype` and `casting` apply."""
    if keywords and (others := keywords.keys() - {"dtype", "casting"}):
        raise TypeError(f"on a GPU, matmul takes the keywords out, dtype and casting, not {', '.join(sorted(others))}")
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    return _dispatch(a, b, out, 1, 0, settings, keywords)


def gemm(a: Any, b: Any, c: Any, alpha: complex, beta: complex, settings: Settings) -> Any:
    """c = alpha * a @ b + beta * c, in place. As in BLAS, whatever is multiplied by zero is not read."""
    alpha, beta = _scalar("alpha", alpha), _scalar("beta", beta)
    if c is None and beta != 0:
        raise ValueError(f"beta is {beta}, but there is no c to scale")
    return _dispatch(a, b, c, alpha, beta, settings, {})


def _dispatch(a: Any, b: Any, c: Any, alpha: complex, beta: complex, settings: Settings, keywords: Any) -> Any:
    given = (a, b) if c is None else (a, b, c)
    gpu, foreign = arrays.gpu_index(a), []
    for x in given:
        if arrays.gpu_index(x) != gpu:
            places = ("the host" if index is None else f"cuda:{index}" for index in map(arrays.gpu_index, given))
            raise ValueError(f"the arrays of a product must be in one place, but these are on {', '.join(places)}")
        if not isinstance(x, Tensor):
            foreign.append(x)
        elif x.requires_grad and torch.is_grad_enabled():
            raise ValueError("tilewright records no gradients: detach() the tensor, or call it under torch.no_grad()")
        elif x.layout != torch.strided:
            raise TypeError(f"tilewright multiplies dense tensors, not {x.layout}")
    if gpu is None:
        return _on_host(a, b, c, alpha, beta, settings, keywords)
    if not foreign:
        return _on_tensors(a, b, c, alpha, beta, settings, keywords)

    with arrays.callers_stream(given, gpu):
        borrowed = [arrays.Borrowed(x) for x in given]
        if c is None:
            result = _on_tensors(borrowed[0].read(), borrowed[1].read(), None, alpha, beta, settings, keywords)
            return arrays.like(a, result)
        if borrowed[2].read_only:
            raise ValueError("the output array is read-only")
        left, right, target = (x.read() for x in borrowed)
        borrowed[2].write(_on_tensors(left, right, target, alpha, beta, settings, keywords))
        return c


def _on_tensors(
    a: Tensor, b: Tensor, c: Tensor | None, alpha: complex, beta: complex, settings: Settings, keywords: Any
) -> Tensor:
    shape, dtype = _checked(a, b, c, alpha, beta, keywords)
    if max(a.shape[-2:] + b.shape[-2:]) > contract.MAX_LENGTH:
        raise ValueError(f"cuBLAS takes matrices of at most {contract.MAX_LENGTH} rows and columns")
    if a.dtype != dtype or b.dtype != dtype:
        a, b = a.to(dtype), b.to(dtype)
    if c is None:
        c = a.new_empty(shape)
        resident.multiply(*contract.as_matrices(a, b, c), alpha, beta, settings.arithmetic)
    elif not c.is_contiguous() and any(n > 1 and step == 0 for n, step in zip(shape, c.stride(), strict=True)):
        raise ValueError("the output array is broadcast, so its elements share memory")
    else:
        resident.multiply_into(*contract.as_matrices(a, b, c), alpha, beta, settings.arithmetic)
    return c


def _on_host(a: Any, b: Any, c: Any, alpha: complex, beta: complex, settings: Settings, keywords: Any) -> Any:
    if c is not None and not isinstance(c, np.ndarray):
        raise TypeError(f"the output for host arrays must be a NumPy array, not {type(c).__name__}")
    if c is not None and not c.flags.writeable:
        raise ValueError("the output array is read-only")
    a, b = np.asarray(a), np.asarray(b)
    shape, dtype = _checked(a, b, c, alpha, beta, keywords)
    result = np.empty(shape, contract.dtype_name(dtype)) if c is None else c
    host.multiply(*contract.as_matrices(a, b, np.asarray(result)), alpha, beta, dtype, settings)
    return result[()] if c is None and not shape else result


def _checked(
    a: Any, b: Any, c: Any, alpha: complex, beta: complex, keywords: Any
) -> tuple[contract.Shape, torch.dtype]:
    """The result's shape and the dtype to work in."""
    c_shape, c_dtype = (None, None) if c is None else (c.shape, c.dtype)
    dtype = contract.working_dtype(a.dtype, b.dtype, c_dtype, **keywords)
    if (alpha.imag or beta.imag) and not dtype.is_complex:
        raise TypeError(f"alpha and beta must be real for a product in {contract.dtype_name(dtype)}")
    return contract.result_shape(a.shape, b.shape, c_shape), dtype


def _scalar(name: str, value: Any) -> complex:
    if not isinstance(value, numbers.Complex):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return complex(value) if value.imag else float(value.real)
