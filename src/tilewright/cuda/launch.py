"""Run the split kernels on one float32 product: survey, decide, pack, multiply."""

from typing import Any

import torch
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from tilewright.cuda import guard, kernels
from tilewright.cuda.plan import Tiling

# The survey's tiles: a program reads along one line where lines are contiguous, and across many where they are not.
ALONG = {"width": 1, "depth": 1024, "num_warps": 4}
ACROSS = {"width": 16, "depth": 256, "num_warps": 8}
# Stated because Triton's default differs between versions, and the bits should not.
OPTIONS = {"enable_fp_fusion": True}


def multiply(a: Tensor, b: Tensor, c: Tensor, alpha: float, beta: float, tiling: Tiling) -> bool:
    """c = alpha * a @ b + beta * c. False, with c untouched, if the guard refuses or the packed copies do not fit."""
    (m, k), n = a.shape, b.shape[1]
    symmetric = m == n and a.data_ptr() == b.data_ptr() and a.stride() == b.stride()[::-1]
    operands = [a] if symmetric else [a, b.T]
    try:
        exponents, surveys = survey(operands)
        if not guard.admits(surveys[0], surveys[-1], k):
            return False
        packed = [(pack(lines, scales, tiling), scales) for lines, scales in zip(operands, exponents, strict=True)]
    except torch.OutOfMemoryError:
        return False
    kernels.multiply[(_count(m, tiling.width) * _count(n, tiling.width),)](
        *packed[0],
        *packed[-1],
        _matrix(c),
        alpha,
        beta,
        _count(k, tiling.kc),
        tiling.width,
        tiling.band,
        symmetric,
        num_warps=tiling.warps,
        num_stages=tiling.stages,
        **OPTIONS,
    )
    torch.autograd.graph.increment_version(c)  # Autograd must learn of a write that PyTorch did not make.
    return True


def survey(operands: list[Tensor]) -> tuple[list[Tensor], list[guard.Survey]]:
    """For each matrix of lines, the lines' exponents and what the guard needs to know. Waits for the stream."""
    worst = operands[0].new_zeros((len(operands), 2))
    exponents = []
    for position, lines in enumerate(operands):
        count = lines.shape[0]
        tile = ALONG if lines.stride(1) <= lines.stride(0) else ACROSS
        exponents.append(lines.new_empty(count, dtype=torch.int32))
        kernels.survey[(_count(count, tile["width"]),)](
            _matrix(lines), exponents[-1], worst[position], **tile, **OPTIONS
        )
    return exponents, [guard.Survey(*row) for row in worst.tolist()]


def pack(lines: Tensor, exponents: Tensor, tiling: Tiling) -> TensorDescriptor:
    """The lines as panels of float16 halves, in the order in which `kernels.multiply` reads them."""
    width, kc = tiling.width, tiling.kc
    blocks = _count(lines.shape[0], width) * _count(lines.shape[1], kc)
    packed = lines.new_empty((blocks * 2 * width, kc), dtype=torch.float16)
    kernels.pack[(blocks,)](_matrix(lines), exponents, packed, width, kc, num_warps=tiling.warps, **OPTIONS)
    return TensorDescriptor.from_tensor(packed, [width, kc])


def _matrix(x: Tensor) -> tuple[Any, ...]:
    return (x, *x.shape, *x.stride())


def _count(length: int, step: int) -> int:
    return -(-length // step)
