"""An array on the GPU as the kernels take it: an address and signed strides."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()
_DTYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES}


class _Footprint(np.ndarray):
    """Reading its elements would crash the process, and debuggers print whatever they find."""

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on a GPU>"

    __str__ = __repr__


class _Description:
    def __init__(self, **interface: Any) -> None:
        self.__array_interface__ = interface


class Grid:
    """`memory`, with the `backwards` axes reversed: PyTorch itself has no negative strides."""

    def __init__(self, memory: Tensor, backwards: Sequence[int] = (), read_only: bool = False) -> None:
        self.memory, self.backwards, self.read_only = memory, backwards, read_only
        self.address, self.shape, self.strides = memory.data_ptr(), tuple(memory.shape), memory.stride()
        for axis in backwards:
            self.address += (self.shape[axis] - 1) * self.strides[axis] * memory.itemsize
            self.strides = (*self.strides[:axis], -self.strides[axis], *self.strides[axis + 1 :])

    def copy(self) -> "Grid":
        return Grid(self.memory.flip(*self.backwards) if self.backwards else self.memory.clone())

    def footprint(self) -> np.ndarray:
        """A NumPy array at the same address, for NumPy's test of overlap."""
        if (dtype := _DTYPES.get(self.memory.dtype)) is None:
            raise TypeError(
                f"stencils read float32, float64, integers and booleans, not {self.memory.dtype}: convert it"
            )
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        strides = tuple([step * dtype.itemsize for step in self.strides])
        data = (self.address, self.read_only)
        described = _Description(version=3, data=data, shape=self.shape, strides=strides, typestr=dtype.str)
        return np.asarray(described).view(_Footprint)
