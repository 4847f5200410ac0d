"""The Triton functions that generated kernels call."""

import triton
import triton.language as tl
from triton.language import tensor


@triton.jit
def clamp(index: tensor, first: tensor, last: tensor) -> tensor:
    return tl.minimum(tl.maximum(index, first), last)


@triton.jit
def border_index(index: tensor, length: tensor, mode: tl.constexpr, far: tl.constexpr) -> tensor:
    """As `expression.border_index`, but always an element that can be read: the nearest, where that has none.

    A division is needed only if the index is `far`: more than the length outside.
    """
    if mode == "wrap":
        if far:
            index = index % length
        index = tl.where(index < 0, index + length, tl.where(index < length, index, index - length))
    elif mode == "reflect":
        if far:
            index = index % (2 * length)
        index = tl.maximum(index, -1 - index)
        index = tl.minimum(index, 2 * length - 1 - index)
    elif mode == "mirror":
        if far:
            index = index % tl.maximum(2 * length - 2, 1)
        index = tl.abs(index)
        index = tl.minimum(index, 2 * length - 2 - index)
    return clamp(index, 0, length - 1)


@triton.jit
def add(a: tensor, b: tensor) -> tensor:
    return a + b


@triton.jit
def maximum(a: tensor, b: tensor) -> tensor:
    return tl.maximum(a, b, tl.PropagateNan.ALL)


@triton.jit
def minimum(a: tensor, b: tensor) -> tensor:
    return tl.minimum(a, b, tl.PropagateNan.ALL)
