"""Where a device's arrays lie in its memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Shape = tuple[int, ...]
# An axis shorter than this would leave most of a warp or a vector idle.
MIN_LANES = 8


def order(shape: Shape, strides: Sequence[Shape]) -> Shape:
    """The axes from the largest stride to the smallest, in the last array that is not broadcast: an output, if any."""
    steps = next((each for each in reversed(strides) if all(each)), range(len(shape), 0, -1))
    axes = sorted(range(len(shape)), key=lambda axis: -abs(steps[axis]))
    along = max(reversed(axes), key=lambda axis: min(shape[axis], MIN_LANES))
    return (*(axis for axis in axes if axis != along), along)


class _Footprint(np.ndarray):
    """Reading its elements would crash the process, and debuggers print whatever they find."""

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on a device>"

    __str__ = __repr__


class _Description:
    def __init__(self, **interface: Any) -> None:
        self.__array_interface__ = interface


def footprint(address: int, shape: Shape, byte_strides: Shape, dtype: np.dtype, read_only: bool) -> np.ndarray:
    """A NumPy array at a device's address, for NumPy's test of overlap."""
    if 0 in shape:
        return np.empty(shape, dtype)
    described = _Description(version=3, data=(address, read_only), shape=shape, strides=byte_strides, typestr=dtype.str)
    return np.asarray(described).view(_Footprint)
