"""An array on the GPU as the kernels take it: an address and signed strides."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tilewright.backends.offload.stencils import layout

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()
_DTYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES}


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
        strides = tuple([step * dtype.itemsize for step in self.strides])
        return layout.footprint(self.address, self.shape, strides, dtype, self.read_only)
