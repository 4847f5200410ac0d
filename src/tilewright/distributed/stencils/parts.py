"""How a rank's block divides into an inner part and a rim, and the windows from which the rim is computed.

    the rank above | this rank
            . . . .|r r r r i i i i i i i i     r: the rim, and i: the inner part, for a halo of 4
            w w w w w w w w w w w w             w: the rim's window

A window ends where the grid does, so the border modes mean the same in both. On an axis that wraps, it runs on.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.backends.expression import Form
from tilewright.distributed.layout import Layout, Region

# What Python and the transport add to a round, in updates of a point. It fits two ranks on one Zen 5.
ROUND_UPDATES = 500_000


class Part(NamedTuple):
    core: Region  # the points that come out right
    window: Region  # when these are swept as a grid


class Cuts(NamedTuple):
    """A layout as a stencil sees it."""

    layout: Layout
    wraps: tuple[bool, ...]
    halo: tuple[int, ...]  # 0 on an axis that is not cut

    @classmethod
    def of(cls, layout: Layout, form: Form, steps: int) -> "Cuts":
        """The longer reach counts on both sides, since a load that is reflected at a border changes sides."""
        halo = (steps * max(reach) * (count > 1) for reach, count in zip(form.reach, layout.grid, strict=True))
        return cls(layout, tuple(mode == "wrap" for mode in form.modes), tuple(halo))

    def parts(self, rank: int) -> list[Part]:
        """The inner part, whose window is the block, and then those of the rim."""
        block = self.layout.region(rank)
        inner, rim = list(block), list[Region]()
        for axis, (length, wraps, halo) in enumerate(zip(self.layout.shape, self.wraps, self.halo, strict=True)):
            points = block[axis]
            before = points[: halo if wraps or points.start > 0 else 0]
            points = points[len(before) :]
            after = points[max(len(points) - halo, 0) if wraps or points.stop < length else len(points) :]
            inner[axis] = points[: len(points) - len(after)]
            rim += [(*inner[:axis], side, *inner[axis + 1 :]) for side in (before, after)]
        return [Part(tuple(inner), block), *(Part(core, self.window(core)) for core in rim if all(core))]

    def window(self, core: Region) -> Region:
        def widened(points: range, length: int, wraps: bool, halo: int) -> range:
            start, stop = points.start - halo, points.stop + halo
            if wraps:
                return range(start, stop) if stop - start < length else range(length)
            return range(max(start, 0), min(stop, length))

        return tuple(map(widened, core, self.layout.shape, self.wraps, self.halo))

    def sources(self, window: Region) -> Iterator[tuple[int, Region, Region]]:
        """Each piece of a window: its owner, its place in the grid, and the window as seen from that place."""
        for turns in itertools.product(*((-1, 0, 1) if wraps else (0,) for wraps in self.wraps)):
            shifts = [turn * length for turn, length in zip(turns, self.layout.shape, strict=True)]
            turned = tuple(range(x.start + shift, x.stop + shift) for x, shift in zip(window, shifts, strict=True))
            for owner, piece in self.layout.owners(turned):
                yield owner, piece, turned


def rounds(steps: int, depth: int | None) -> int:
    """How many rounds share some steps evenly."""
    return -(-steps // (depth or steps))


def depth(layout: Layout, form: Form) -> int | None:
    """The most steps between exchanges, or None if there are none. The same on every rank.

    Each round also brings the block from memory once more, which costs about one step. Deeper rounds are fewer, but
    their windows are wider. The sum of the two costs is least where they are equal.
    """
    block = [len(points) for points in layout.region(0)]
    cut = [axis for axis in zip(block, layout.grid, *Cuts.of(layout, form, 1)[1:], strict=True) if axis[-1]]
    if not cut or not (points := math.prod(block)):
        return None
    windows = sum((2 if wraps or count > 2 else 1) * 3 * halo * points / length for length, count, wraps, halo in cut)
    best = round(math.sqrt((ROUND_UPDATES + points) / windows))
    return max(min(best, *(length // halo for length, _, _, halo in cut)), 1)
