"""A product as a box of multiply-adds, whose axes are the result's and then the depth.

A smaller box is a smaller product, and its shadow on each array says what it reads and writes. So vectors, matrices
and stacks are all cut in one way.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tilewright.distributed.layout import Region, extent
from tilewright.measure.shapes import Shape, product_shape

DEPTH = -1  # the axis that is summed over


class Operand(NamedTuple):
    """What a plan needs to know of an operand."""

    shape: Shape
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.shape} {self.dtype}"


@dataclass(frozen=True)
class Face:
    """One of the three arrays."""

    shape: Shape
    dtype: np.dtype[Any]
    axes: tuple[int | None, ...]  # which axis of the box each of its own is, or None where it is broadcast

    def shadow(self, box: Region) -> Region:
        return tuple(range(1) if axis is None else box[axis] for axis in self.axes)

    def bytes_under(self, box: Region) -> int:
        return volume(self.shadow(box)) * self.dtype.itemsize


@dataclass(frozen=True)
class Space:
    a: Face
    b: Face
    c: Face

    @classmethod
    def of(cls, a: Operand, b: Operand) -> Self:
        shape = product_shape(a.shape, b.shape)
        stacked = max(len(a.shape), len(b.shape), 2) - 2

        def face(x: Operand, core: tuple[int, int]) -> Face:
            stack = zip(range(stacked - len(x.shape[:-2]), stacked), x.shape[:-2], strict=True)
            axes = (*(axis if length == shape[axis] else None for axis, length in stack), *core)
            return Face(x.shape, x.dtype, axes if len(x.shape) > 1 else (DEPTH,))

        c = Face(shape, np.result_type(a.dtype, b.dtype), tuple(range(len(shape))))
        return cls(face(a, (stacked, DEPTH)), face(b, (DEPTH, len(shape) - 1)), c)

    @property
    def faces(self) -> tuple[Face, Face, Face]:
        return self.a, self.b, self.c

    @property
    def whole(self) -> Region:
        return tuple(map(range, (*self.c.shape, self.a.shape[-1])))

    @property
    def sums(self) -> np.dtype[Any]:
        """The dtype of partial sums. Those of float16 are rounded only once, at the end."""
        return np.dtype(np.float32) if self.c.dtype == np.float16 else self.c.dtype


def volume(region: Region) -> int:
    return math.prod(extent(region))


def narrowed(box: Region, axis: int, part: range) -> Region:
    parts = list(box)
    parts[axis] = part
    return tuple(parts)


def split(span: range, count: int) -> list[range]:
    """Even parts, of which none is empty: so there may be fewer than `count`."""
    cuts = (span.start + len(span) * n // count for n in range(count + 1))
    return [range(start, stop) for start, stop in itertools.pairwise(cuts) if start < stop]


def strips(box: Region, count: int) -> list[Region]:
    """Boxes that each make a part of the result. Rows are cut unless they are few, since they lie together."""
    lengths = extent(box[:DEPTH])
    axis = next(axis for axis, length in enumerate(lengths) if 4 * length >= max(lengths))
    return [narrowed(box, axis, part) for part in split(box[axis], count)]
