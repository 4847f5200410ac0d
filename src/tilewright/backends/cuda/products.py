"""`tw.matmul` and `tw.gemm` on a CUDA GPU: check the arguments, and see where the arrays live."""

import functools
from typing import Any

from tilewright.backends import dlpack, overlaps
from tilewright.backends.offload import contract
from tilewright.backends.offload.contract import Call
from tilewright.machine.devices import naming_the_extra
from tilewright.measure.events import profiles
from tilewright.measure.launches import announce
from tilewright.settings import Settings

with naming_the_extra("cuda"):
    import torch
    from torch import Tensor

    from tilewright.backends.cuda import arrays, cublas, host, profiling, resident

_SUPPORTED = contract.SupportedDtypes("a GPU", resident.DTYPES)


def matmul(a: Any, b: Any, out: Any, settings: Settings, **keywords: Any) -> Any:
    """a @ b under numpy.matmul's contract. Of its keywords, `dtype` and `casting` apply."""
    if out is None and not keywords and resident.is_plain(a, b, settings.arithmetic):
        if not profiles:  # Small products feel even an empty `with` block.
            return cublas.at_full_precision(torch.matmul, a, b)
        with profiling.queued(a.device):
            return cublas.at_full_precision(torch.matmul, a, b)
    return _dispatch(a, b, contract.only_output(out), Call.of_matmul(_SUPPORTED, keywords), settings)


def gemm(a: Any, b: Any, c: Any, alpha: complex, beta: complex, settings: Settings) -> Any:
    """c = alpha * a @ b + beta * c, in place. `tw.gemm` has checked alpha and beta."""
    return _dispatch(a, b, c, Call.of_gemm(_SUPPORTED, alpha, beta), settings)


def _dispatch(a: Any, b: Any, c: Any, call: Call, settings: Settings) -> Any:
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
        return contract.on_host(a, b, c, call, functools.partial(host.multiply, settings=settings))
    if all_tensors:
        with profiling.queued(gpu):
            return _on_tensors(a, b, c, call, settings)
    with arrays.callers_stream(given, gpu), profiling.queued(gpu):
        return _on_foreign(a, b, c, call, settings)


def _on_tensors(a: Tensor, b: Tensor, c: Tensor | None, call: Call, settings: Settings) -> Tensor:
    shape, name = call.resolve(a, b, c)
    dtype = getattr(torch, name)
    if a.dtype is not dtype or b.dtype is not dtype:
        for x in (a, b):
            if x.dtype is not dtype:
                announce("copy", (x.shape, x.dtype, dtype))
        a, b = a.to(dtype), b.to(dtype)
    if c is None:
        c = a.new_empty(shape)
        resident.multiply(*contract.as_matrices(a, b, c), call.alpha, call.beta, settings.arithmetic)
    else:
        _check_output_layout(c)
        resident.multiply_into(*contract.as_matrices(a, b, c), call.alpha, call.beta, settings.arithmetic)
    return c


def _on_foreign(a: Any, b: Any, c: Any, call: Call, settings: Settings) -> Any:
    left, right = arrays.Borrowed(a).read(), arrays.Borrowed(b).read()
    if c is None:
        return dlpack.like(a, _on_tensors(left, right, None, call, settings))
    target = arrays.Borrowed(c)
    if target.read_only:
        raise ValueError("the output array is read-only")
    _check_output_layout(target.memory)  # What `read` returns may be a copy.
    target.write(_on_tensors(left, right, target.read(), call, settings))
    return c


def _check_output_layout(c: Tensor) -> None:
    if not c.is_contiguous():
        overlaps.check_output_layout(c.shape, tuple(step * c.itemsize for step in c.stride()), c.itemsize)
