"""`tw.matmul` and `tw.gemm` on a CUDA GPU: check the arguments, and see where the arrays live."""

from typing import Any, NamedTuple

import numpy as np

from tilewright import dlpack
from tilewright.devices import naming_the_extra
from tilewright.settings import Settings

with naming_the_extra("cuda"):
    import torch
    from torch import Tensor

    from tilewright.cuda import arrays, contract, cublas, host, resident


def matmul(a: Any, b: Any, out: Any, settings: Settings, **keywords: Any) -> Any:
    """a @ b under numpy.matmul's contract. Of its keywords, `dtype` and `casting` apply."""
    if out is None and not keywords and resident.is_plain(a, b, settings.arithmetic):
        return cublas.at_full_precision(torch.matmul, a, b)
    if keywords and (others := keywords.keys() - {"dtype", "casting"}):
        raise TypeError(f"on a GPU, matmul takes the keywords out, dtype and casting, not {', '.join(sorted(others))}")
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    return _dispatch(a, b, out, _Call(settings, 1, 0, **keywords))


def gemm(a: Any, b: Any, c: Any, alpha: complex, beta: complex, settings: Settings) -> Any:
    """c = alpha * a @ b + beta * c, in place. `tw.gemm` has checked alpha and beta."""
    alpha, beta = (+np.asarray(factor).item() for factor in (alpha, beta))  # Python numbers, and not bools
    return _dispatch(a, b, c, _Call(settings, alpha, beta))


class _Call(NamedTuple):
    """Everything about a product but its arrays."""

    settings: Settings
    alpha: complex
    beta: complex
    dtype: Any = None
    casting: str = "same_kind"

    def resolve(self, a: Any, b: Any, c: Any) -> tuple[contract.Shape, torch.dtype]:
        """The result's shape, and the dtype to work in."""
        c_shape, c_dtype = (None, None) if c is None else (c.shape, c.dtype)
        inputs = (a.dtype, b.dtype) if self.beta == 0 else (a.dtype, b.dtype, c_dtype)
        factors: Any = type(self.alpha + self.beta)
        dtype = contract.working_dtype(inputs, factors, c_dtype, self.dtype, self.casting)
        return contract.result_shape(a.shape, b.shape, c_shape), dtype


def _dispatch(a: Any, b: Any, c: Any, call: _Call) -> Any:
    given = (a, b) if c is None else (a, b, c)
    gpu, all_tensors = dlpack.gpu_index(a), True
    for x in given:
        if x is not a and dlpack.gpu_index(x) != gpu:
            places = ("the host" if index is None else f"cuda:{index}" for index in map(dlpack.gpu_index, given))
            raise ValueError(f"the arrays of a product must be in one place, but these are on {', '.join(places)}")
        if isinstance(x, Tensor):
            dlpack.check_tensor(x)
        else:
            all_tensors = False
    if gpu is None:
        return _on_host(a, b, c, call)
    if all_tensors:
        return _on_tensors(a, b, c, call)
    with arrays.callers_stream(given, gpu):
        return _on_foreign(a, b, c, call)


def _on_tensors(a: Tensor, b: Tensor, c: Tensor | None, call: _Call) -> Tensor:
    shape, dtype = call.resolve(a, b, c)
    if a.dtype is not dtype or b.dtype is not dtype:
        a, b = a.to(dtype), b.to(dtype)
    if c is None:
        c = a.new_empty(shape)
        resident.multiply(*contract.as_matrices(a, b, c), call.alpha, call.beta, call.settings.arithmetic)
    elif not c.is_contiguous() and any(n > 1 and step == 0 for n, step in zip(shape, c.stride(), strict=True)):
        raise ValueError("the output array is broadcast, so its elements share memory")
    else:
        resident.multiply_into(*contract.as_matrices(a, b, c), call.alpha, call.beta, call.settings.arithmetic)
    return c


def _on_foreign(a: Any, b: Any, c: Any, call: _Call) -> Any:
    left, right = arrays.Borrowed(a).read(), arrays.Borrowed(b).read()
    if c is None:
        return dlpack.like(a, _on_tensors(left, right, None, call))
    target = arrays.Borrowed(c)
    if target.read_only:
        raise ValueError("the output array is read-only")
    target.write(_on_tensors(left, right, target.read(), call))
    return c


def _on_host(a: Any, b: Any, c: Any, call: _Call) -> Any:
    if c is not None and not isinstance(c, np.ndarray):
        raise TypeError(f"the output for host arrays must be a NumPy array, not {type(c).__name__}")
    if c is not None and not c.flags.writeable:
        raise ValueError("the output array is read-only")
    a, b = np.asarray(a), np.asarray(b)
    shape, dtype = call.resolve(a, b, c)
    result = np.empty(shape, contract.dtype_name(dtype)) if c is None else c
    host.multiply(*contract.as_matrices(a, b, np.asarray(result)), call.alpha, call.beta, dtype, call.settings)
    return result[()] if c is None and not shape else result
