"""Products of tensors that are on the GPU: flatten the stacks, mind the overlaps, and follow the plan."""

import functools
import math

import torch
from torch import Tensor

from tilewright.backends.cuda import cublas, launch
from tilewright.backends.cuda.plan import Capability, plan
from tilewright.backends.offload.contract import dtype_name, result_shape
from tilewright.measure.launches import announce
from tilewright.measure.shapes import Shape

DTYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")


def multiply_into(a: Tensor, b: Tensor, c: Tensor, alpha: complex, beta: complex, arithmetic: str) -> None:
    """As `multiply`, for a c of any dtype and layout, which may overlap the operands."""
    plain = c.dtype == a.dtype and not c.is_neg() and not c.is_conj() and (c.ndim == 2 or c.is_contiguous())
    start, stop = _extent(c)
    if plain and all(last <= start or stop <= first for first, last in (_extent(a), _extent(b))):
        multiply(a, b, c, alpha, beta, arithmetic)
        return
    announce("copy", (c.shape, a.dtype, c.dtype))
    result = a.new_empty(c.shape)
    if beta != 0:
        result.copy_(c)
    multiply(a, b, result, alpha, beta, arithmetic)
    c.copy_(result)


def multiply(a: Tensor, b: Tensor, c: Tensor, alpha: complex, beta: complex, arithmetic: str) -> bool:
    """c = alpha * a @ b + beta * c on the current stream. Returns whether the split kernels did all of it.

    The operands are matrices, or stacks that broadcast to c's. All three have one dtype, c overlaps neither operand,
    and it is contiguous if it is a stack.
    """
    *stack, m, n = c.shape
    k = a.shape[-1]
    if alpha == 0 or 0 in (*stack, m, n, k):
        c.zero_() if beta == 0 else c.mul_(beta)
        return False
    if max(m, n, k) > cublas.MAX_LENGTH:
        raise ValueError(f"cuBLAS takes matrices of at most {cublas.MAX_LENGTH} rows and columns")
    if stack:
        a, b, c = _flatten(a, b, c)
        m = c.shape[-2]
    planned = plan(m, n, k, dtype_name(c.dtype), arithmetic, capability(c.device))
    announce("kernel", (planned, (*c.shape, k), c.dtype, c.device))
    if (tiling := planned.tiling) is None:
        cublas.multiply(a, b, c, alpha, beta)
        return False
    with torch.cuda.device(c.device):
        # The host reads the guard's verdict, which it cannot do while a CUDA graph is being recorded.
        recording = torch.cuda.is_current_stream_capturing()
        a, b, all_split = a.resolve_neg(), b.resolve_neg(), True
        for x, y, z in zip(a, b, c, strict=True) if c.ndim > 2 else [(a, b, c)]:
            if recording or not launch.multiply(x, y, z, float(alpha.real), float(beta.real), tiling):
                cublas.multiply(x, y, z, alpha, beta)
                all_split = False
    return all_split


def is_plain(a: object, b: object, arithmetic: str) -> bool:
    """Whether `torch.matmul` would do just what `multiply` does. Small products feel every microsecond of checking."""
    return (
        type(a) is Tensor
        and type(b) is Tensor
        and a.layout is b.layout is torch.strided
        and a.dtype is b.dtype
        and not (a.requires_grad or b.requires_grad or torch.is_autocast_enabled())
        and (device := a.device) == b.device
        and _goes_to_cublas(a.shape, b.shape, a.dtype, device, arithmetic)
    )


@functools.lru_cache(maxsize=1024)
def _goes_to_cublas(a: Shape, b: Shape, dtype: torch.dtype, device: torch.device, arithmetic: str) -> bool:
    if device.type != "cuda" or dtype_name(dtype) not in DTYPES:
        return False
    rows, n = math.prod(result_shape(a, b, None)[:-1]), b[-1] if len(b) > 1 else 1
    # The whole stack counts as rows: if that is not worth splitting, neither is one matrix of it.
    planned = plan(rows, n, a[-1], dtype_name(dtype), arithmetic, capability(device))
    return planned.tiling is None and max(rows, *a, *b) <= cublas.MAX_LENGTH


@functools.cache
def capability(device: torch.device) -> Capability | None:
    """None on an AMD GPU. PyTorch for ROCm calls it "cuda" too, and gives an MI200 the H100's numbers."""
    return None if torch.version.hip else torch.cuda.get_device_capability(device)


def _extent(x: Tensor) -> tuple[int, int]:
    """The addresses that x spans."""
    start = x.data_ptr()
    if x.is_contiguous():
        return start, start + x.nbytes
    return start, start + x.itemsize * (1 + sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True)))


def _flatten(a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The same product as three stacks of one length or, if b is a single matrix, as one tall product."""
    *stack, m, n = c.shape
    k = a.shape[-1]
    a = a.expand(*stack, m, k)
    if b.numel() == k * n and math.prod(stack) * m <= cublas.MAX_LENGTH:
        return a.reshape(-1, k), b.view(k, n), c.view(-1, n)
    return a.reshape(-1, m, k), b.expand(*stack, k, n).reshape(-1, k, n), c.view(-1, m, n)
