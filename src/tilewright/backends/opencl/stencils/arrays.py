"""The runner for PyOpenCL's arrays. They are used in place, on their own queue."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from pyopencl.array import Array

from tilewright.backends.expression import Form
from tilewright.backends.offload.stencils import layout
from tilewright.backends.offload.stencils.evolution import Evolution
from tilewright.backends.opencl import runtime, views
from tilewright.backends.opencl.stencils import launch
from tilewright.measure.events import queued

# A buffer has no address, so each is given one, this far from the next and above any real pointer.
_SPACING = 2**48
_FIRST_ADDRESS = 2**60


class ArrayRunner:
    """Serves one call."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.queue = runtime.queue_of(arrays)
        self._buffers: dict[int, int] = {}

    def view(self, x: Array, writing: bool) -> Array:
        return x

    def footprint(self, array: Array) -> np.ndarray:
        view = views.View.of(array)
        home, address = views.origin(view.memory) if array.size else (None, 0)
        if home is not None:
            address += _FIRST_ADDRESS + _SPACING * self._buffers.setdefault(home, len(self._buffers))
        return layout.footprint(address + array.offset, array.shape, array.strides, array.dtype, view.read_only)

    def copy(self, array: Array) -> Array:
        return launch.copy(self.queue, array)

    def sweep(
        self, form: Form, inputs: Sequence[Array], outputs: Sequence[Array], scalars: Sequence[float], step: int
    ) -> tuple[float, ...]:
        with self._placed():
            return self._sweep(form, inputs, outputs, scalars, step)

    def evolve(self, form: Form, grids: Sequence[Array], fixed: Sequence[Array], scalars: Sequence[float]) -> Evolution:
        return Evolution(form, grids, fixed, scalars, self._sweep, self.copy, self._placed, lambda number, grid: grid)

    def _placed(self) -> AbstractContextManager[object]:
        return queued(self.queue.finish)

    def _sweep(
        self, form: Form, inputs: Sequence[Array], outputs: Sequence[Array], scalars: Sequence[float], step: int
    ) -> tuple[float, ...]:
        return launch.start(self.queue, form, [*inputs, *outputs], scalars, step)()
