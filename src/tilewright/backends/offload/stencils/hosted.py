"""The runner for host arrays on any device: copy them there, sweep, and copy the results back.

Grids that do not fit go in slabs. While the device sweeps one slab, the host fetches the results of the one before
and sends the one after, so the device holds two. All state belongs to the call, so threads may stream side by side.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Generic, Protocol, TypeVar

import numpy as np

from tilewright.backends.expression import Form
from tilewright.backends.offload import streaming
from tilewright.backends.offload.stencils import reductions
from tilewright.backends.offload.stencils.evolution import Evolution
from tilewright.backends.offload.stencils.reductions import Pending
from tilewright.backends.offload.streaming import Index, Shape, Slab
from tilewright.backends.protocol import HostArrays
from tilewright.measure.events import phase
from tilewright.measure.launches import announce

Array = np.ndarray
Grid = TypeVar("Grid")


class Sweeper(Protocol[Grid]):
    """What a device supplies. A copy is complete when it returns, and does not wait for a running sweep."""

    def placed(self) -> AbstractContextManager[object]:
        """Surrounds the use of the device."""

    def points_that_fit(self, itemsizes: Sequence[int]) -> int:
        """How many elements each of these arrays may have, if the device is to hold them all."""

    def empty(self, shape: Shape, like: Array) -> Grid: ...

    def copy(self, grid: Grid) -> Grid: ...

    def upload(self, array: Array) -> Grid: ...

    def download(self, grid: Grid, index: Index, array: Array) -> None:
        """array[...] = grid[index]"""

    def start(
        self, form: Form, grids: Sequence[Grid], scalars: Sequence[float], step: int, slab: Slab | None
    ) -> Pending:
        """Begin a sweep of the inputs and then the outputs, which are whole grids or hold one slab of each."""

    def wait(self) -> None:
        """Return when every sweep that was started is complete."""


class CopyingRunner(HostArrays, Generic[Grid]):
    """Serves one call."""

    def __init__(self, device: Sweeper[Grid]) -> None:
        self.device, self._unmarked = streaming.marked(device), device

    def sweep(
        self, form: Form, inputs: Sequence[Array], outputs: Sequence[Array], scalars: Sequence[float], step: int
    ) -> tuple[float, ...]:
        device, arrays = self.device, [*inputs, *outputs]
        shape = arrays[0].shape
        slabs, overlapping = _slabs(form, shape, self._rows_that_fit(arrays))
        announce("slabs", len(slabs))
        within = [slice(points.start, points.stop) for points in form.region(shape)[1:]]
        parts: list[tuple[float, ...]] = []
        running: list[tuple[Slab, list[Grid], Pending]] = []
        finished: list[tuple[Grid, Index, Array]] = []

        def send(slab: Slab) -> list[Grid]:
            held = (len(slab.held), *shape[1:])
            return [*(device.upload(slab.of(x)) for x in inputs), *(device.empty(held, x) for x in outputs)]

        def wait() -> None:
            device.wait()
            if running:
                (held, updated), grids, pending = running.pop()
                with phase("copy_out"):
                    parts.append(pending())
                index = (slice(updated.start, updated.stop), *within)
                rows = slice(held.start + updated.start, held.start + updated.stop)
                for grid, x in zip(grids[len(inputs) :], outputs, strict=True):
                    finished.append((grid, index, x[rows, *within]))

        def start(slab: Slab, grids: list[Grid]) -> None:
            wait()
            running.append((slab, grids, device.start(form, grids, scalars, step, slab)))

        def fetch() -> None:
            while finished:
                device.download(*finished.pop())

        with device.placed():
            try:
                for slab in slabs:
                    start(slab, send(slab))
                    if not overlapping:
                        wait()
                    fetch()
                wait()
                fetch()
            finally:
                device.wait()
        return reductions.finish(form, np.reshape(parts, (len(parts), len(form.reductions))).T)

    def evolve(self, form: Form, grids: Sequence[Array], fixed: Sequence[Array], scalars: Sequence[float]) -> Evolution:
        device = self.device
        if self._rows_that_fit([*grids, *fixed, *grids[: len(form.outputs)]]) < len(grids[0]):
            return Evolution(form, grids, fixed, scalars, self.sweep, self.copy, nullcontext, lambda number, grid: grid)

        @contextmanager
        def placed() -> Iterator[None]:
            """One phase for many steps costs less than one for each."""
            with device.placed(), phase("kernel"):
                yield

        def sweep(
            form: Form, inputs: Sequence[Grid], outputs: Sequence[Grid], scalars: Sequence[float], step: int
        ) -> tuple[float, ...]:
            return self._unmarked.start(form, [*inputs, *outputs], scalars, step, None)()

        def export(number: int, grid: Grid) -> Array:
            device.wait()
            if (array := np.empty_like(grids[number])).size:
                device.download(grid, (), array)
            return array

        start, constant = list(map(device.upload, grids)), list(map(device.upload, fixed))
        return Evolution(form, start, constant, scalars, sweep, device.copy, placed, export)

    def _rows_that_fit(self, arrays: Sequence[Array]) -> int:
        return self.device.points_that_fit([x.itemsize for x in arrays]) // max(1, math.prod(arrays[0].shape[1:]))


def _slabs(form: Form, shape: Shape, budget: int) -> tuple[list[Slab], bool]:
    """The slabs, and whether the device has room for two at a time."""
    if not all(region := form.region(shape)):
        return [], False
    halo = max(form.reach[0])
    overlapping = 2 * halo < budget // 2 and budget < shape[0]
    rows = budget // 2 if overlapping else budget
    return streaming.slabs(shape[0], region[0], halo, form.modes[0] == "wrap", rows), overlapping
