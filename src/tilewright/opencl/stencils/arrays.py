"""The back end for PyOpenCL's arrays. They are used in place, on their own queue."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tilewright.expression import Form
from tilewright.opencl import runtime
from tilewright.opencl.stencils import launch
from tilewright.sweeps import layout
from tilewright.sweeps.evolution import Evolution

# A buffer has no address, so each is given one, this far from the next and above any real pointer.
_SPACING = 2**48
_FIRST_ADDRESS = 2**60


class Resident:
    """Serves one call."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.queue = runtime.queue_of(arrays)
        self._buffers: dict[int, int] = {}

    def view(self, x: Array, writing: bool) -> Array:
        if any(step % x.dtype.itemsize for step in (x.offset, *x.strides)):
            raise ValueError(f"an OpenCL array of {x.dtype} needs an offset and strides of whole elements: copy it")
        return x

    def footprint(self, array: Array) -> np.ndarray:
        memory: Any = array.base_data
        address, read_only = array.offset, False
        if isinstance(array.base_data, cl.MemoryObjectHolder):
            read_only = bool(memory.get_info(cl.mem_info.FLAGS) & cl.mem_flags.READ_ONLY)
            whole = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or memory
            number = self._buffers.setdefault(whole.int_ptr, len(self._buffers))
            address += _FIRST_ADDRESS + number * _SPACING + memory.get_info(cl.mem_info.OFFSET)
        elif memory is not None:
            address += memory.svm_ptr
        return layout.footprint(address, array.shape, array.strides, array.dtype, read_only)

    def copy(self, array: Array) -> Array:
        return launch.copy(self.queue, array)

    def sweep(
        self, form: Form, inputs: Sequence[Array], outputs: Sequence[Array], scalars: Sequence[float], step: int
    ) -> tuple[float, ...]:
        return launch.start(self.queue, form, [*inputs, *outputs], scalars, step)()

    def evolve(self, form: Form, grids: Sequence[Array], fixed: Sequence[Array], scalars: Sequence[float]) -> Evolution:
        return Evolution(form, grids, fixed, scalars, self.sweep, self.copy, nullcontext, lambda number, grid: grid)
