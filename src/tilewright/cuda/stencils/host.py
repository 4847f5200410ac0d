"""The back end for host arrays: copy them to the GPU, sweep there, and copy the results back.

Grids that do not fit go in slabs. The copies take far longer than the kernels, so the two simply take turns.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tilewright import dlpack, streaming
from tilewright.cuda import host
from tilewright.cuda.stencils import launch
from tilewright.cuda.stencils.evolution import Evolution
from tilewright.cuda.stencils.grids import Grid
from tilewright.expression import Form
from tilewright.settings import Settings

Array = np.ndarray


def _dtype(array: Array) -> Any:
    return getattr(torch, array.dtype.name)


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
        return array.copy("K")

    def sweep(
        self, form: Form, inputs: Sequence[Array], outputs: Sequence[Array], scalars: Sequence[float], step: int
    ) -> tuple[float, ...]:
        rows, *others = form.region(self.shape)
        within = [slice(points.start, points.stop) for points in others]
        slabs = streaming.slabs(
            self.shape[0], rows, max(form.reach[0]), form.modes[0] == "wrap", self._rows_that_fit([*inputs, *outputs])
        )

        def sweep_slab(slab: streaming.Slab) -> tuple[float, ...]:
            like = Grid(torch.empty((), device=self.gpu).expand(len(slab.held), *self.shape[1:]))
            sources = [self._upload(slab.of(x)) for x in inputs]
            results = [Grid(like.memory.new_empty(like.shape, dtype=_dtype(x))) for x in outputs]
            reductions = launch.sweep(form, [*sources, *results], like, scalars, step, slab)
            start, stop, origin = slab.updated.start, slab.updated.stop, slab.held.start
            for result, x in zip(results, outputs, strict=True):
                self._download(result.memory[start:stop, *within], x[origin + start : origin + stop, *within])
            return reductions

        with torch.cuda.device(self.gpu):
            parts = torch.tensor(list(map(sweep_slab, slabs)), dtype=torch.float64, device="cpu")
        return launch.finish(form, parts.T if slabs else None)

    def evolve(self, form: Form, grids: Sequence[Array], fixed: Sequence[Array], scalars: Sequence[float]) -> Evolution:
        if self._rows_that_fit([*grids, *fixed, *grids[: len(form.outputs)]]) < self.shape[0]:
            return Evolution(form, grids, fixed, scalars, nullcontext, lambda number, grid: grid, self.sweep)

        def export(number: int, grid: Grid) -> Array:
            return self._download(grid.memory, np.empty_like(grids[number]))

        start, constant = [self._upload(x) for x in grids], [self._upload(x) for x in fixed]
        return Evolution(form, start, constant, scalars, lambda: torch.cuda.device(self.gpu), export)

    def _rows_that_fit(self, arrays: Sequence[Array]) -> int:
        return host.usable_bytes(self.gpu) // max(1, sum(x.itemsize for x in arrays) * math.prod(self.shape[1:]))

    def _copier(self, array: Array) -> host.Gpu:
        return host.Gpu(self.gpu, _dtype(array), self.settings)

    def _upload(self, array: Array) -> Grid:
        memory = self._copier(array).upload(np.atleast_2d(array))
        memory.record_stream(torch.cuda.current_stream(self.gpu))  # It belongs to the stream of the copies.
        return Grid(memory if array.ndim > 1 else memory[0])

    def _download(self, result: Tensor, array: Array) -> Array:
        torch.cuda.current_stream(self.gpu).synchronize()
        if math.prod(array.shape):
            self._copier(array).download(torch.atleast_2d(result), np.atleast_2d(array))
        return array
