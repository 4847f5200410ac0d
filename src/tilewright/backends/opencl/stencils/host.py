"""Stencils of host arrays. A device that shares the host's memory sweeps them where they lie; any other gets copies."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.lib.array_utils import byte_bounds
from pyopencl.array import Array as Grid

from tilewright.backends.expression import Form
from tilewright.backends.offload.stencils import layout
from tilewright.backends.offload.stencils.hosted import CopyingRunner
from tilewright.backends.offload.stencils.reductions import Pending
from tilewright.backends.offload.streaming import Index, Shape, Slab
from tilewright.backends.opencl import runtime
from tilewright.backends.opencl.stencils import launch
from tilewright.measure.events import phase
from tilewright.measure.launches import announce

Array = np.ndarray


def _map(queue: cl.CommandQueue, grid: Grid, flags: int, is_blocking: bool) -> Any:
    enqueue: Any = cl.enqueue_map_buffer  # PyOpenCL's annotation leaves out the event that it returns.
    return enqueue(queue, grid.base_data, flags, grid.offset, (grid.nbytes,), np.uint8, is_blocking=is_blocking)[0]


class Sweeper:
    """An OpenCL device as a `hosted.Sweeper`, on the calling thread's queues."""

    def __init__(self, name: str) -> None:
        self.kernels, self.copies = runtime.queues(name)
        self.limits = runtime.limits(self.kernels.device)

    def placed(self) -> AbstractContextManager[object]:
        return nullcontext()

    def points_that_fit(self, itemsizes: Sequence[int]) -> int:
        together = runtime.usable_bytes(self.kernels.device) // sum(itemsizes)
        return min(together, self.limits.allocation_bytes // max(itemsizes))

    def empty(self, shape: Shape, like: Array) -> Grid:
        by_columns = min(shape) > 1 and 0 < abs(like.strides[0]) < abs(like.strides[-1])
        return Grid(self.kernels, shape, like.dtype, "F" if by_columns else "C")

    def copy(self, grid: Grid) -> Grid:
        return launch.copy(self.kernels, grid)

    def upload(self, array: Array) -> Grid:
        announce("upload", array.nbytes)
        grid = self.empty(array.shape, array)
        if array.size:
            with self._mapped(grid, cl.map_flags.WRITE_INVALIDATE_REGION) as memory:
                np.copyto(memory, array)
        return grid

    def download(self, grid: Grid, index: Index, array: Array) -> None:
        announce("download", array.nbytes)
        with self._mapped(grid, cl.map_flags.READ) as memory:
            np.copyto(array, memory[index])

    def start(
        self, form: Form, grids: Sequence[Grid], scalars: Sequence[float], step: int, slab: Slab | None
    ) -> Pending:
        return launch.start(self.kernels, form, grids, scalars, step, slab)

    def wait(self) -> None:
        self.kernels.finish()

    @contextmanager
    def _mapped(self, grid: Grid, flags: int) -> Iterator[Array]:
        """A contiguous grid in the host's memory, so that NumPy can copy from or to any strides."""
        memory = _map(self.copies, grid, flags, is_blocking=True)
        try:
            yield np.ndarray(grid.shape, grid.dtype, memory, strides=grid.strides)
        finally:
            memory.base.release(self.copies).wait()


class ZeroCopyRunner(CopyingRunner[Grid]):
    """Serves one call."""

    device: Sweeper

    def __init__(self, name: str) -> None:
        super().__init__(Sweeper(name))

    def sweep(
        self, form: Form, inputs: Sequence[Array], outputs: Sequence[Array], scalars: Sequence[float], step: int
    ) -> tuple[float, ...]:
        # A driver may work on a copy after all and write the whole of it back, so an output must have no gaps.
        grids = self._lend(inputs, outputs) if all(x.flags.forc for x in outputs) else None
        if grids is None:
            return super().sweep(form, inputs, outputs, scalars, step)
        try:
            pending = self.device.start(form, grids, scalars, step, None)
            with phase("copy_out"):
                for grid in grids[len(inputs) :]:  # Only mapping it makes the host's memory up to date.
                    _map(queue := self.device.kernels, grid, cl.map_flags.READ, is_blocking=False).base.release(queue)
        finally:
            self.device.wait()
        with phase("copy_out"):
            return pending()

    @phase("copy_in")
    def _lend(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Grid] | None:
        """The arrays' own memory as the device's, if it can take that."""
        device, queue, arrays = self.device, self.device.kernels, [*inputs, *outputs]
        if not device.limits.shares_host_memory or not all(x.size and x.flags.aligned for x in arrays):
            return None
        spans = list(map(byte_bounds, arrays))
        ordered = sorted(set(spans))
        if any(before[1] > after[0] for before, after in itertools.pairwise(ordered)):
            return None  # OpenCL does not define buffers that overlap.
        if not device.points_that_fit([high - low for low, high in ordered]):
            return None
        buffers = {}
        for low, high in ordered:
            access = cl.mem_flags.READ_WRITE if (low, high) in spans[len(inputs) :] else cl.mem_flags.READ_ONLY
            memory = layout.footprint(low, (high - low,), (1,), np.dtype(np.uint8), read_only=False)
            buffers[low] = cl.Buffer(queue.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
        return [
            Grid(queue, x.shape, x.dtype, data=buffers[low], offset=x.ctypes.data - low, strides=x.strides)
            for x, (low, _) in zip(arrays, spans, strict=True)
        ]
