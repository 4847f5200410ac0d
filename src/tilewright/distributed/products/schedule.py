"""The steps of SUMMA: a pure function of the shapes, the dtypes and the number of ranks.

One of the three arrays stays where it is, and each rank takes the box that its block of that array spans. For square
matrices that is C. For a matrix times a vector it is the matrix, and partial sums travel instead. The box is swept in
panels along an axis that the fixed array lacks. As in Cannon's algorithm, each rank starts at a different panel, so an
owner serves one rank at a time and no broadcast is needed.
"""

import bisect
import functools
import itertools
import math
from dataclasses import dataclass

from tilewright.distributed.layout import Region, layout_of, overlap
from tilewright.distributed.products.space import DEPTH, Face, Space, narrowed, split, volume

_ROOM = 1 / 3  # for panels, as a part of a rank's share of the three arrays
_LEAST_ROOM = 1 << 18  # bytes


@dataclass(frozen=True)
class Schedule:
    space: Space
    fixed: str  # "a", "b" or "c"
    boxes: tuple[Region, ...]  # for each rank; some may be empty
    axis: int
    panels: tuple[range, ...]
    firsts: tuple[int, ...]  # the panel at which each rank starts

    def __str__(self) -> str:
        return f"SUMMA on {len(self.boxes)} ranks in {len(self.panels)} steps; {self.fixed.upper()} stays in place"

    def box(self, rank: int, step: int) -> Region:
        """What a rank multiplies in a step."""
        whole, panel = self.boxes[rank], self.panels[(self.firsts[rank] + step) % len(self.panels)]
        return narrowed(whole, self.axis, *overlap((whole[self.axis],), (panel,)))

    def visitors(self, face: Face, owner: int) -> list[int]:
        """The other ranks whose boxes touch the owner's block of an array."""
        held = layout_of(face.shape, len(self.boxes)).region(owner)
        touching = (volume(box) and volume(overlap(face.shadow(box), held)) for box in self.boxes)
        return [rank for rank, touches in enumerate(touching) if touches and rank != owner]


@functools.lru_cache(256)
def plan(space: Space, ranks: int) -> Schedule:
    """For a product that has some arithmetic, and whose result has an axis."""
    choices = {name: _boxes(space, ranks, getattr(space, name)) for name in "cab"}
    fixed = min(choices, key=lambda name: _burden(space, choices[name]))
    boxes, whole = choices[fixed], space.whole
    free = [axis for axis in (DEPTH, *range(len(space.c.shape))) if axis not in getattr(space, fixed).axes]
    axis = max(free, key=lambda axis: len(whole[axis]), default=DEPTH)
    panels = _panels(space, boxes, axis) if free else (whole[axis],)

    def first(box: Region) -> int:
        turn = sum(part.start / len(span) for part, span in zip(box, whole, strict=True))
        start = round(turn * len(whole[axis])) % len(whole[axis])
        return bisect.bisect_right(panels, start, key=lambda panel: panel.start) - 1

    return Schedule(space, fixed, boxes, axis, panels, tuple(map(first, boxes)))


def _boxes(space: Space, ranks: int, fixed: Face) -> tuple[Region, ...]:
    def spanned(block: Region) -> Region:
        box = space.whole
        for axis, part in zip(fixed.axes, block, strict=True):
            box = box if axis is None else narrowed(box, axis, part)
        return box if volume(block) else narrowed(box, DEPTH, range(0))

    return tuple(spanned(layout_of(fixed.shape, ranks).region(rank)) for rank in range(ranks))


def _burden(space: Space, boxes: tuple[Region, ...]) -> float:
    """The time of the busiest rank, in elements moved. A partial sum must also be added, and so counts twice."""

    def burden(rank: int, box: Region) -> float:
        a, b, c = (volume(needed) - volume(overlap(needed, held)) for needed, held in _needs(space, boxes, rank))
        return a + b + 2 * c + volume(box) / 128

    return max(burden(rank, box) for rank, box in enumerate(boxes) if volume(box))


def _needs(space: Space, boxes: tuple[Region, ...], rank: int) -> list[tuple[Region, Region]]:
    """What a rank touches of each array, and what it holds."""
    return [(face.shadow(boxes[rank]), layout_of(face.shape, len(boxes)).region(rank)) for face in space.faces]


def _panels(space: Space, boxes: tuple[Region, ...], axis: int) -> tuple[range, ...]:
    """As wide as memory allows. Each lies within one block of each array, so that it can often be used in place."""

    def copied(rank: int) -> int:
        """Bytes in buffers, if there were just one panel: for what other ranks hold, and what must be converted."""
        total = 0
        for face, (needed, held) in zip(space.faces, _needs(space, boxes, rank), strict=True):
            if axis in face.axes and (overlap(needed, held) != needed or face.dtype != space.sums):
                # Two panels arrive. Two more are packed to leave, unless they are whole rows of an operand's block.
                plain = face is not space.c and face.dtype == space.sums
                whole_rows = plain and face.axes[0] == axis and needed[1:] == held[1:]
                total += (2 if whole_rows else 4) * volume(needed) * space.sums.itemsize
        return total

    ranks, whole = len(boxes), space.whole
    room = max(_ROOM * sum(face.bytes_under(whole) for face in space.faces) / ranks, _LEAST_ROOM)
    count = max(copied(rank) for rank, box in enumerate(boxes) if volume(box)) / room
    if not count:
        return (whole[axis],)
    along = (layout_of(face.shape, ranks).cuts[face.axes.index(axis)] for face in space.faces if axis in face.axes)
    spans = itertools.starmap(range, itertools.pairwise(sorted(set(itertools.chain(*along)))))
    return tuple(part for span in spans for part in split(span, math.ceil(count * len(span) / len(whole[axis]))))
