"""How a sweep is cut into tiles, and all else that its kernel is specialised on. Lengths and strides are not."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tilewright.backends.expression import Form
from tilewright.backends.offload.stencils.layout import order

Shape = tuple[int, ...]
WARP = 32


@dataclass(frozen=True)
class Tile:
    """A program's threads lie side by side along the last axis. Each updates `points`, a count for every axis."""

    warps: int
    points: Shape

    @property
    def lanes(self) -> int:
        return WARP * self.warps

    @property
    def shape(self) -> Shape:
        return (*self.points[:-1], self.points[-1] * self.lanes)


# By the number of axes. Eight points a thread put many loads in flight from few registers. Not tuned on hardware.
TILES = {1: Tile(4, (8,)), 2: Tile(4, (8, 1)), 3: Tile(4, (2, 4, 1))}
# A long formula gets fewer points, which bounds the registers and the time to compile.
MAX_NODES = 800
# 32-bit arithmetic must hold twice an index, which reflection needs.
MAX_NARROW_LENGTH = 2**30 - 2**16


@dataclass(frozen=True)
class CudaStencilPlan:
    axes: Shape
    """The grid's axes in the tile's order: from the largest stride to the smallest."""
    tile: Tile
    dense: tuple[bool, ...]
    """For each input and then each output, whether neighbouring threads touch neighbouring elements."""
    wide: bool
    """Whether indices need 64 bits."""
    far: bool
    """Whether a load can land more than an axis's length beyond its border."""


def plan(form: Form, shape: Shape, strides: Sequence[Shape]) -> CudaStencilPlan:
    """The plan for a grid that is not empty. `strides`, in elements, are the inputs' and then the outputs'."""
    axes = order(shape, strides)
    reach = [max(distances) for distances in form.reach]
    span = max((sum(n * abs(step) for n, step in zip(shape, each, strict=True)) for each in strides), default=0)
    return CudaStencilPlan(
        axes=axes,
        tile=_fit(TILES[len(shape)], [shape[axis] for axis in axes], len(form.nodes)),
        dense=tuple(each[axes[-1]] == 1 for each in strides),
        wide=span >= 2**31 or prod(shape) >= 2**31 or max(shape) + max(reach) > MAX_NARROW_LENGTH,
        far=any(distance >= length for distance, length in zip(reach, shape, strict=True)),
    )


def _fit(tile: Tile, lengths: Sequence[int], nodes: int) -> Tile:
    warps, points = tile.warps, list(tile.points)
    while warps > 1 and WARP * warps >= 2 * lengths[-1]:
        warps //= 2
    for axis, length in enumerate((*lengths[:-1], -(-lengths[-1] // (WARP * warps)))):
        while points[axis] >= 2 * length:
            points[axis] //= 2
    while prod(points) > 1 and prod(points) * nodes > MAX_NODES:
        points[points.index(max(points))] //= 2
    return Tile(warps, tuple(points))
