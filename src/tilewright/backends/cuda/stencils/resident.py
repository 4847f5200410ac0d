"""The runner for arrays that are on a GPU. They are used in place, on their library's stream."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tilewright.backends import dlpack
from tilewright.backends.cuda import profiling
from tilewright.backends.cuda.arrays import Borrowed, callers_stream
from tilewright.backends.cuda.stencils import launch
from tilewright.backends.cuda.stencils.grids import Grid
from tilewright.backends.expression import Form
from tilewright.backends.offload.stencils.evolution import Evolution
from tilewright.machine.devices import DeviceError
from tilewright.measure.events import profiles


def _step(
    form: Form, inputs: Sequence[Grid], outputs: Sequence[Grid], scalars: Sequence[float], step: int
) -> tuple[float, ...]:
    return launch.sweep(form, [*inputs, *outputs], outputs[0], scalars, step)


class TensorRunner:
    """Serves one call, whose arrays are all on GPU `index`."""

    def __init__(self, arrays: Sequence[Any], index: int) -> None:
        if torch.version.hip:
            raise DeviceError("stencils on tensors need an NVIDIA GPU: on AMD's, pass host arrays with device='opencl'")
        self.arrays, self.index = arrays, index
        self.all_tensors = all(isinstance(x, Tensor) for x in arrays)
        self.views: dict[int, Grid] = {}  # by the identity of the caller's array

    def view(self, x: Any, writing: bool) -> Grid:
        if isinstance(x, Tensor):
            memory = dlpack.plain_tensor(x, writing)
            if id(x) not in self.views:
                self.views[id(x)] = Grid(memory)
        elif id(x) not in self.views:
            with self._placed():
                borrowed = Borrowed(x)
            self.views[id(x)] = Grid(borrowed.memory, borrowed.reversed, borrowed.read_only)
        return self.views[id(x)]

    def footprint(self, array: Grid) -> np.ndarray:
        return array.footprint()

    def copy(self, array: Grid) -> Grid:
        with self._placed():
            return array.copy()

    def sweep(
        self, form: Form, inputs: Sequence[Grid], outputs: Sequence[Grid], scalars: Sequence[float], step: int
    ) -> tuple[float, ...]:
        with self._placed():
            return launch.sweep(form, [*inputs, *outputs], self.views[id(self.arrays[0])], scalars, step)

    def evolve(self, form: Form, grids: Sequence[Grid], fixed: Sequence[Grid], scalars: Sequence[float]) -> Evolution:
        models = [next(x for x in self.arrays if self.views[id(x)] is grid) for grid in grids]

        def export(number: int, grid: Grid) -> Any:
            return dlpack.like(models[number], grid.memory)

        return Evolution(form, grids, fixed, scalars, _step, Grid.copy, self._placed, export)

    def _placed(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.index) if self.all_tensors and not profiles else self._on_stream()

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        place = torch.cuda.device(self.index) if self.all_tensors else callers_stream(self.arrays, self.index)
        with place, profiling.queued(self.index):
            yield
