"""Who computes what of a product that the root holds: a pure function of its shapes, the ranks and a cost model.

The root keeps the first slab of the result, and the other ranks form a grid over the rest. A worker waits for its
first panel and must send back its last strip, so the root's slab grows until both would finish together.
"""

import bisect
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilewright.distributed.layout import Region, extent
from tilewright.distributed.products.space import DEPTH, Space, narrowed, split, volume

_PANELS = (16, 8, 4)  # More expose less of the traffic, and fewer suit the kernels. There are half as many strips.


@dataclass(frozen=True)
class Costs:
    """Nominal figures, never timings, so that a program gives the same bits in every run."""

    root_rate: float  # float32 operations a second
    worker_rate: float
    link: float  # bytes a second between two ranks
    latency: float = 5e-4  # seconds for a block to be noticed and passed on
    copy: float = 2.5e9  # bytes that a rank sends for each second that its arithmetic loses
    thinnest: int = 512  # of a panel or a strip

    def slowing(self, depth: float) -> float:
        """Each panel is one more pass over the result. The thinnest cost a tenth, on Zen 5."""
        return 1 + 0.1 * self.thinnest / depth


@dataclass(frozen=True)
class RootedPlan:
    space: Space
    boxes: tuple[Region, ...]  # for each rank that takes part, the root first
    grid: tuple[int, int]  # of the workers
    panels: int
    streamed: int  # the panels that are multiplied as they come; the rest are taken together, strip by strip
    strips: int
    seconds: float  # by the model

    @property
    def shares(self) -> tuple[float, ...]:
        """Of the arithmetic, for each rank that takes part."""
        return tuple(volume(box) / volume(self.space.whole) for box in self.boxes) if self.panels else (1.0,)

    def __str__(self) -> str:
        if not self.panels:
            return "the root multiplies alone: sharing would take longer"
        return (
            f"the root takes {self.shares[0]:.1%}, and {self.grid[0]} x {self.grid[1]} other ranks the rest; "
            f"operands go out in {self.panels} panels, and results come back in {self.strips} strips"
        )


@dataclass(frozen=True)
class _Cut:
    """The workers' grid, and the axes of the result that it lies along."""

    space: Space
    costs: Costs
    axes: tuple[int, int]
    grid: tuple[int, int]
    most_panels: int = _PANELS[0]

    def parts(self, kept: int) -> tuple[Region, Region, Region]:
        """The root's box if it keeps so many rows, all the workers', and the largest of one worker."""
        whole, down = self.space.whole, self.axes[0]
        largest = rest = narrowed(whole, down, whole[down][kept:])
        for axis, count in zip(self.axes, self.grid, strict=True):
            largest = narrowed(largest, axis, range(-(-len(largest[axis]) // count)))
        return narrowed(whole, down, range(kept)), rest, largest

    def pieces(self, largest: Region) -> tuple[int, int]:
        """How many panels and strips."""
        panels, strips = (n // self.costs.thinnest for n in (len(largest[DEPTH]), max(extent(largest[:DEPTH]))))
        return max(1, min(panels, self.most_panels)), max(1, min(strips, self.most_panels // 2))

    def traffic(self, box: Region) -> tuple[int, int]:
        return self.space.a.bytes_under(box) + self.space.b.bytes_under(box), self.space.c.bytes_under(box)

    def seconds(self, kept: int) -> tuple[float, float]:
        """When the root would finish, and when the last worker's result would be back."""
        costs, (own, rest, largest) = self.costs, self.parts(kept)
        (out, back), (panels, strips), hops = self.traffic(rest), self.pieces(largest), max(self.grid) - 1
        root = _operations(self.space, own) / costs.root_rate + out / costs.copy
        slowing = costs.slowing(len(largest[DEPTH]) / panels) if panels > 1 else 1
        taken, made = self.traffic(largest)
        sent = made + (taken if hops else 0)
        work = slowing * _operations(self.space, largest) / costs.worker_rate + sent / costs.copy
        exposed = (out + hops * taken) / panels + back / strips
        hidden = out - out / panels + back - back / strips
        return root, (hops + 2) * costs.latency + exposed / costs.link + max(work, hidden / costs.link)

    def balanced(self) -> tuple[float, int]:
        """The least time, and the rows that the root then keeps. They are more than an equal share."""
        length, workers = len(self.space.whole[self.axes[0]]), self.grid[0] * self.grid[1]
        choices = range(length // (workers + 1) + 1, length - self.grid[0] + 1)

        def root_is_last(kept: int) -> bool:
            root, worker = self.seconds(kept)
            return root >= worker

        turn = bisect.bisect_left(choices, True, key=root_is_last)
        near = choices[max(turn - 1, 0) : turn + 1]
        return min(((max(self.seconds(kept)), kept) for kept in near), default=(float("inf"), length))

    def plan(self) -> RootedPlan:
        seconds, kept = self.balanced()
        own, rest, largest = self.parts(kept)
        boxes = [rest]
        for axis, count in zip(self.axes, self.grid, strict=True):
            boxes = [narrowed(box, axis, part) for box in boxes for part in split(box[axis], count)]
        (out, back), (panels, strips) = self.traffic(rest), self.pieces(largest)
        # The work is divided between the two phases as the traffic that each must hide is.
        return RootedPlan(self.space, (own, *boxes), self.grid, panels, panels * out // (out + back), strips, seconds)


@functools.lru_cache(256)
def plan(space: Space, ranks: int, costs: Costs) -> RootedPlan:
    """The quickest by the model. It may leave ranks idle, or all but the root."""
    alone = RootedPlan(space, (space.whole,), (0, 0), 0, 0, 0, _operations(space, space.whole) / costs.root_rate)
    if alone.seconds <= 2 * costs.latency or space.c.dtype.kind not in "biufc":
        return alone
    if not (best := min(_cuts(space, ranks - 1, costs), key=_Cut.balanced, default=None)):
        return alone
    best = min((replace(best, most_panels=count) for count in _PANELS), key=_Cut.balanced)
    return best.plan() if best.balanced()[0] < alone.seconds else alone


def _cuts(space: Space, workers: int, costs: Costs) -> Iterator[_Cut]:
    """Grids of all the workers, of half of them, and so on, along the two longest axes of the result."""
    shape = space.c.shape
    longest = sorted(range(len(shape)), key=lambda axis: -shape[axis])[:2]
    counts = [workers >> halvings for halvings in range(workers.bit_length())]
    grids = dict.fromkeys((count // n, count // (count // n)) for count in counts for n in range(1, count + 1))
    for axes, grid in itertools.product(itertools.permutations(longest), grids):
        if axes and grid[1] <= (shape[axes[1]] if len(axes) == 2 else 1):
            yield _Cut(space, costs, (axes[0], axes[-1]), grid)


def _operations(space: Space, box: Region) -> float:
    """As many of float32 as take the same time."""
    return 2 * volume(box) * max(space.sums.itemsize / 4, 1) * (2 if space.sums.kind == "c" else 1)
