"""A strided array in a device's memory, as kernels see it."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
import pyopencl as cl

from tilewright.measure.shapes import Shape


@dataclasses.dataclass(frozen=True)
class View:
    """The offset and the strides count elements."""

    memory: Any  # a buffer or shared virtual memory; None if there are no elements
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def empty(cls, context: cl.Context, shape: Shape, dtype: np.dtype[Any]) -> Self:
        size = math.prod(shape) * dtype.itemsize
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(cl.Buffer(context, cl.mem_flags.READ_WRITE, size) if size else None, dtype, shape, strides)

    @classmethod
    def of(cls, array: Any) -> Self:
        """The memory of a `pyopencl.array.Array`."""
        size = array.dtype.itemsize
        if not array.dtype.isnative or any(step % size for step in (array.offset, *array.strides)):
            raise ValueError(f"an OpenCL array of {array.dtype} needs native byte order and steps of whole elements")
        strides = tuple(int(step) // size for step in array.strides)
        view = cls(array.base_data, array.dtype, tuple(map(int, array.shape)), strides, int(array.offset) // size)
        if array.size and not 0 <= (span := view.span).start < span.stop <= view.memory.size:
            raise ValueError(f"the strides of this OpenCL array leave its buffer of {view.memory.size} bytes")
        return view

    @property
    def read_only(self) -> bool:
        return isinstance(self.memory, cl.MemoryObjectHolder) and bool(self.memory.flags & cl.mem_flags.READ_ONLY)

    @property
    def transposed(self) -> Self:
        """Each matrix of the stack transposed."""
        shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (self.shape, self.strides))
        return self.with_axes(shape, strides)

    def with_axes(self, shape: Shape, strides: Shape, skip: int = 0) -> Self:
        return type(self)(self.memory, self.dtype, shape, strides, self.offset + skip)

    def broadcast(self, stack: Shape) -> Self:
        """The same matrices, repeated to fill this stack."""
        own = [step if length > 1 else 0 for length, step in zip(self.shape, self.strides, strict=True)]
        return self.with_axes((*stack, *self.shape[-2:]), (*[0] * (len(stack) + 2 - len(own)), *own))

    @property
    def span(self) -> range:
        """The bytes of its memory from the first element to the last."""
        low = high = self.offset
        for length, step in zip(self.shape, self.strides, strict=True):
            low, high = (low + (length - 1) * step, high) if step < 0 else (low, high + (length - 1) * step)
        return range(low * self.dtype.itemsize, (high + 1) * self.dtype.itemsize)

    def may_overlap(self, other: "View") -> bool:
        if 0 in self.shape or 0 in other.shape:
            return False
        (home, base), (other_home, other_base) = origin(self.memory), origin(other.memory)
        if home != other_home:
            return False
        ours, theirs, shift = self.span, other.span, other_base - base
        return ours.start < theirs.stop + shift and theirs.start + shift < ours.stop


def origin(memory: Any) -> tuple[int | None, int]:
    """The buffer of which this memory is a part, or None for the host's addresses, and where in that it starts."""
    if not isinstance(memory, cl.MemoryObjectHolder):
        return None, memory.svm_ptr
    if memory.flags & cl.mem_flags.USE_HOST_PTR:
        return None, memory.get_host_array((1,), np.dtype(np.uint8)).ctypes.data
    parent: Any = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
    return (parent or memory).int_ptr, memory.offset
