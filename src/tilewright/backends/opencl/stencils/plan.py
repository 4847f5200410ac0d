"""How a sweep is cut into tiles, and all else that its kernel is specialised on. Lengths and strides are not."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from tilewright.backends.expression import LIBRARY, Form
from tilewright.backends.offload.stencils.layout import Shape, order
from tilewright.backends.opencl.limits import Limits
from tilewright.backends.opencl.stencils import formula
from tilewright.backends.opencl.stencils.totals import MOST_BYTES, Total
from tilewright.machine.devices import DeviceError

# The points of one work-group, by the number of axes. The last axis runs along memory.
# On a CPU, runs are long enough for the prefetcher, and the rows that a tile reads again are still in the L2 cache.
CPU_TILES = {1: (65536,), 2: (16, 8192), 3: (32, 32, 1024)}
# On a GPU, rows are whole warps, and a tile of float32 with a thin halo takes under 16 KiB. Not tuned on hardware.
GPU_TILES = {1: (2048,), 2: (32, 64), 3: (8, 8, 32)}
GPU_ITEMS = 256
MAX_LANES = 16  # OpenCL's longest vector
# PoCL 3.1's vector sin, cos, tan, pow and fmod give wrong values for some mixtures of lanes, and one never returns.
# Its scalar functions are right, so no function of that library is trusted with a vector.
SCALAR_ONLY = {*LIBRARY, "fmod"}


@dataclass(frozen=True)
class Stage:
    """An input's tile with its halo, in local memory. Axes are in the tile's order."""

    input: int
    dtype: str
    corner: Shape  # as offsets from the tile's first point
    shape: Shape

    @property
    def bytes(self) -> int:
        return prod(self.shape) * max(4, np.dtype(self.dtype).itemsize)


@dataclass(frozen=True)
class OpenclStencilPlan:
    axes: Shape
    """The grid's axes in the tile's order: from the largest stride to the smallest."""
    tile: Shape
    items: int
    """The work-items that share a tile. One alone runs along its rows with vectors."""
    lanes: int
    stages: tuple[Stage, ...]
    dense: tuple[bool, ...]
    """For each input and then each output, whether neighbours along the last axis are neighbours in memory."""
    totals: tuple[Total, ...]


def plan(form: Form, shape: Shape, strides: Sequence[Shape], limits: Limits) -> OpenclStencilPlan:
    """The plan for a grid that is not empty. `strides`, in elements, are the inputs' and then the outputs'."""
    arithmetic = formula.of(form)
    if arithmetic.needs_float64 and not limits.float64:
        raise DeviceError(
            "this OpenCL device has no float64, which the stencil needs for a float64 array, integers of 32 bits or "
            "more, arithmetic on tw.index alone, or a returned constant: use float32 arrays, or another device"
        )
    axes = order(shape, strides)
    dense = tuple(each[axes[-1]] == 1 for each in strides)
    totals = tuple(Total.of(kind, arithmetic.nodes[n].dtype, limits.float64) for kind, n in arithmetic.reductions)
    if limits.is_cpu:
        lanes = _power_of_two(min(limits.vector_bytes // (8 if arithmetic.needs_float64 else 4), MAX_LANES))
        if arithmetic.operations & SCALAR_ONLY or any(total.is_pair for total in totals):
            lanes = 1
        return OpenclStencilPlan(axes, CPU_TILES[len(shape)], 1, lanes, (), dense, totals)

    tile, item_bytes = _fit(GPU_TILES[len(shape)], [shape[axis] for axis in axes]), MOST_BYTES * len(totals)
    most = min(GPU_ITEMS, limits.work_group, limits.work_items[0], prod(tile))
    items = _power_of_two(min(most, limits.local_bytes // max(1, 2 * item_bytes)))
    stages, room = [], limits.local_bytes - items * item_bytes
    for number in sorted(form.shifted) if items > 1 else ():
        loads = [load for load in form.loads if load.input == number]
        offsets = [[load.offsets[axis] for load in loads] for axis in axes]
        held = tuple(length + max(each) - min(each) for length, each in zip(tile, offsets, strict=True))
        stage = Stage(number, loads[0].dtype, tuple(map(min, offsets)), held)
        if stage.bytes <= room and prod(held) < len(loads) * prod(tile):  # It fits, and it saves loads.
            stages.append(stage)
            room -= stage.bytes
    return OpenclStencilPlan(axes, tile, items, 1, tuple(stages), dense, totals)


def _power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)


def _fit(tile: Shape, lengths: Sequence[int]) -> Shape:
    """A tile that is thicker than the grid would leave work-items idle, so it becomes longer instead."""
    points, longest = list(tile), lengths.index(max(lengths))
    for axis, length in enumerate(lengths):
        while points[axis] >= 2 * length and points[longest] < lengths[longest]:
            points[axis], points[longest] = points[axis] // 2, points[longest] * 2
    return tuple(points)
