"""Other libraries' arrays: where they live, NumPy's view of those on the host, and results in their own kind."""

import sys
from typing import Any

import numpy as np

CUDA, CUDA_MANAGED = 2, 13  # DLPack's device types
_PER_THREAD_STREAM, _NO_WAIT = 2, -1  # DLPack's special values for a CUDA stream


def is_foreign(x: Any) -> bool:
    """Whether x comes through DLPack. An array that handles NumPy's ufuncs itself does not."""
    return hasattr(type(x), "__dlpack__") and getattr(type(x), "__array_ufunc__", None) is None


def gpu_index(x: Any) -> int | None:
    """The number of the CUDA GPU that holds x, or None for anything else."""
    if is_tensor(x):
        return x.get_device() if x.is_cuda else None
    kind, index = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else (None, None)
    return index if kind in (CUDA, CUDA_MANAGED) else None


def check_tensor(x: Any) -> None:
    """Refuse a PyTorch tensor that is more than an array of numbers."""
    torch = sys.modules["torch"]
    if x.requires_grad and torch.is_grad_enabled():
        raise ValueError("tilewright records no gradients: detach() the tensor, or call it under torch.no_grad()")
    if x.layout is not torch.strided:
        raise TypeError(f"tilewright multiplies dense tensors, not {x.layout}")


def untracked(x: Any) -> Any:
    """The same memory. Autograd does not hear that this was opened for writing, and so spoilt."""
    if not is_tensor(x):
        return x
    check_tensor(x)
    return x.data


def view(x: Any, writing: bool = False) -> Any:
    """The memory of a foreign array on the host, as a NumPy array. Anything else passes through."""
    if not is_foreign(x):
        return x
    if is_tensor(x):
        x = plain_tensor(x, writing)
    try:
        return np.from_dlpack(x)
    except (BufferError, RuntimeError, ValueError) as error:
        kind = f"{type(x).__name__} of {getattr(x, 'dtype', 'unknown dtype')} on {getattr(x, 'device', 'its device')}"
        raise TypeError(f"tilewright's CPU kernels cannot read this {kind}: {error}") from None


def like(model: Any, result: Any) -> Any:
    """`result` as an array of the library that made `model`. It stays as it is if that library cannot import it."""
    library = _library(model)
    if library is None or library is _library(result):
        return result
    return library.from_dlpack(_Exported(result) if is_tensor(result) else result)


class _Exported:
    """A tensor that can also be imported on CUDA's per-thread stream, which PyTorch refuses to make wait.

    No wait is needed: `cuda.arrays.callers_stream` either runs the work on that stream, or finishes it.
    """

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **keywords: Any) -> Any:
        return self._tensor.__dlpack__(stream=_NO_WAIT if stream == _PER_THREAD_STREAM else stream, **keywords)


def is_tensor(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def plain_tensor(x: Any, writing: bool) -> Any:
    """PyTorch conjugates and negates lazily, by flags that DLPack cannot carry."""
    check_tensor(x)
    if writing:
        if x.is_conj() or x.is_neg():
            raise ValueError("the output tensor is a conjugated or negated view: pass the tensor behind it")
        sys.modules["torch"].autograd.graph.increment_version(x)  # so that autograd notices if it had saved x
    return x.detach().resolve_conj().resolve_neg()


def _library(x: Any) -> Any:
    """The module whose `from_dlpack` makes arrays of x's kind, or None."""
    if hasattr(x, "__array_namespace__"):
        modules = [x.__array_namespace__()]
    else:
        modules = [sys.modules.get(kind.__module__.partition(".")[0]) for kind in reversed(type(x).__mro__)]
    return next((module for module in modules if hasattr(module, "from_dlpack")), None)
