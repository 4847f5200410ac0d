"""Which rank holds which part of an array: one block each, on a 2-D grid over the first two axes.

A layout depends on nothing but the shape and the number of ranks, so arrays of one shape line up.
"""

import bisect
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

Region: TypeAlias = tuple[range, ...]  # a box of global indices


@dataclass(frozen=True)
class Layout:
    cuts: tuple[tuple[int, ...], ...]  # for each axis, where its blocks start, and then its length

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(cuts[-1] for cuts in self.cuts)

    @functools.cached_property
    def grid(self) -> tuple[int, ...]:
        """How many blocks lie along each axis. Ranks take them in C order."""
        return tuple(len(cuts) - 1 for cuts in self.cuts)

    def region(self, rank: int) -> Region:
        """What a rank holds. It may be empty, if there are more ranks than rows."""
        parts = []
        for cuts in reversed(self.cuts):
            rank, place = divmod(rank, len(cuts) - 1)
            parts.append(range(cuts[place], cuts[place + 1]))
        return tuple(reversed(parts))

    def owners(self, region: Region) -> Iterator[tuple[int, Region]]:
        """The ranks that hold any of a region, in order, each with the part that it holds."""
        for choice in itertools.product(*map(_blocks_along, self.cuts, region)):
            rank = 0
            for (place, _), count in zip(choice, self.grid, strict=True):
                rank = rank * count + place
            yield rank, tuple(part for _, part in choice)


@functools.lru_cache(256)
def layout_of(shape: tuple[int, ...], ranks: int) -> Layout:
    """The grid whose blocks are nearest to square, which makes halos and panels least. Rows are cut at a tie."""
    grids = [(ranks // columns, columns) for columns in range(1, ranks + 1) if ranks % columns == 0]
    grid = min(grids, key=lambda grid: shape[0] * grid[1] + shape[1] * grid[0]) if len(shape) > 1 else (ranks,)
    counts = (*grid, *[1] * (len(shape) - len(grid)))
    return Layout(
        tuple(
            tuple(-(-length * n // count) for n in range(count + 1))
            for length, count in zip(shape, counts, strict=True)
        )
    )


def overlap(a: Region, b: Region) -> Region:
    return tuple(range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True))


def slices(region: Region, within: Region | None = None) -> tuple[slice, ...]:
    """The index of a region in the whole array, or in one that holds `within`."""
    origins = [0] * len(region) if within is None else [part.start for part in within]
    return tuple(slice(x.start - at, x.start - at + len(x)) for x, at in zip(region, origins, strict=True))


def extent(region: Region) -> tuple[int, ...]:
    return tuple(map(len, region))


def _blocks_along(cuts: tuple[int, ...], wanted: range) -> list[tuple[int, range]]:
    places = range(
        max(bisect.bisect_right(cuts, wanted.start) - 1, 0), min(bisect.bisect_left(cuts, wanted.stop), len(cuts) - 1)
    )
    parts = ((n, range(max(cuts[n], wanted.start), min(cuts[n + 1], wanted.stop))) for n in places)
    return [(place, part) for place, part in parts if part]
