"""The back end for host arrays: copy them to the GPU, sweep there, and copy the results back."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tilewright import dlpack
from tilewright.cuda import host
from tilewright.cuda.stencils import launch
from tilewright.cuda.stencils.evolution import Evolution
from tilewright.cuda.stencils.grids import Grid
from tilewright.expression import Form
from tilewright.settings import Settings

Array = np.ndarray


class Hosted:
    """Serves one call, on the GPU that the settings name."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.gpu = settings, host.find(settings.device)

    def view(self, x: Any, writing: bool) -> Array:
        array = np.asarray(dlpack.view(x, writing))
        self.shape = array.shape  # A form need not read or write any array.
        return array

    def footprint(self, array: Array) -> Array:
        return array

    def copy(self, array: Array) -> Array:
        """None is needed: every input is on the GPU before any output is written."""
        return array

    def sweep(
        self, form: Form, inputs: Sequence[Array], outputs: Sequence[Array], scalars: Sequence[float], step: int
    ) -> tuple[float, ...]:
        self._check_room([*inputs, *outputs])
        region = tuple(slice(points.start, points.stop) for points in form.region(self.shape))
        with torch.cuda.device(self.gpu):
            results = [Grid(self._copier(x).empty(self.shape)) for x in outputs]
            grids = [*map(self._upload, inputs), *results]
            like = Grid(torch.empty((), device=self.gpu).expand(self.shape))
            try:
                reductions = launch.sweep(form, grids, like, scalars, step)
            finally:
                torch.cuda.current_stream().synchronize()
            for result, output in zip(results, outputs, strict=True):
                self._download(result.memory[region], output[region])
        return reductions

    def evolve(self, form: Form, grids: Sequence[Array], fixed: Sequence[Array], scalars: Sequence[float]) -> Evolution:
        self._check_room([*grids, *fixed, *grids[: len(form.outputs)]])
        inputs = [self._upload(x) for x in grids], [self._upload(x) for x in fixed]

        def export(number: int, result: Tensor) -> Array:
            return self._download(result, np.empty_like(grids[number], subok=False))

        return Evolution(form, inputs, scalars, lambda: torch.cuda.device(self.gpu), export)

    def _check_room(self, arrays: Sequence[Array]) -> None:
        if (needed := sum(x.nbytes for x in arrays)) > (room := host.usable_bytes(self.gpu)):
            raise MemoryError(
                f"this stencil needs {needed / 2**30:.2f} GiB on {self.gpu}, which has room for {room / 2**30:.2f}: "
                'use smaller grids, or device="cpu"'
            )

    def _copier(self, array: Array) -> host.Gpu:
        return host.Gpu(self.gpu, getattr(torch, array.dtype.name), self.settings)

    def _upload(self, array: Array) -> Grid:
        memory = self._copier(array).upload(np.atleast_2d(array))
        memory.record_stream(torch.cuda.current_stream(self.gpu))  # It belongs to the stream of the copies.
        return Grid(memory if array.ndim > 1 else memory[0])

    def _download(self, result: Tensor, array: Array) -> Array:
        torch.cuda.current_stream(self.gpu).synchronize()
        if math.prod(array.shape):
            self._copier(array).download(torch.atleast_2d(result), np.atleast_2d(array))
        return array
