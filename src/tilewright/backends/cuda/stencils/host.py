"""Stencils of host arrays: the GPU as a `hosted.Sweeper`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from tilewright.backends.cuda import host
from tilewright.backends.cuda.stencils import launch
from tilewright.backends.cuda.stencils.grids import Grid
from tilewright.backends.expression import Form
from tilewright.backends.offload.stencils.reductions import Pending
from tilewright.backends.offload.streaming import Index, Shape, Slab
from tilewright.settings import Settings

Array = np.ndarray


def _dtype(array: Array) -> Any:
    return getattr(torch, array.dtype.name)


class Sweeper:
    """The GPU that the settings name. Kernels run on the caller's stream, and copies on a stream of their own."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.gpu = settings, host.find(settings.device)

    def placed(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.gpu)

    def points_that_fit(self, itemsizes: Sequence[int]) -> int:
        return host.usable_bytes(self.gpu) // sum(itemsizes)

    def empty(self, shape: Shape, like: Array) -> Grid:
        return Grid(torch.empty(shape, dtype=_dtype(like), device=self.gpu))

    def copy(self, grid: Grid) -> Grid:
        return grid.copy()

    def upload(self, array: Array) -> Grid:
        memory = self._copier(array).upload(np.atleast_2d(array))
        memory.record_stream(torch.cuda.current_stream(self.gpu))  # It belongs to the stream of the copies.
        return Grid(memory if array.ndim > 1 else memory[0])

    def download(self, grid: Grid, index: Index, array: Array) -> None:
        self._copier(array).download(torch.atleast_2d(grid.memory[index]), np.atleast_2d(array))

    def start(
        self, form: Form, grids: Sequence[Grid], scalars: Sequence[float], step: int, slab: Slab | None
    ) -> Pending:
        parts = launch.start(form, grids, grids[0], scalars, step, slab)
        return lambda: launch.finish(form, parts)

    def wait(self) -> None:
        torch.cuda.current_stream(self.gpu).synchronize()

    def _copier(self, array: Array) -> host.Gpu:
        return host.Gpu(self.gpu, _dtype(array), self.settings)
