"""Which kernel multiplies a stack of matrices on an OpenCL device, in which tiles, and how the work is shared out."""

import dataclasses
import functools
from typing import NamedTuple

from tilewright.backends.opencl.limits import Limits


@dataclasses.dataclass(frozen=True)
class Dots:
    """A work-item takes one element of C, with vectors along k."""

    lanes: int
    group: int


@dataclasses.dataclass(frozen=True)
class Rows:
    """For CPUs, where C has one row. A lone work-item adds `kc` rows of B at a time to `vectors` sums."""

    lanes: int
    vectors: int
    kc: int = 8
    group: int = 1


@dataclasses.dataclass(frozen=True)
class Packed:
    """For CPUs. A lone work-item packs `kc` rows of `panels` panels of B, and passes strips of A over them."""

    lanes: int
    mr: int
    vectors: int
    kc: int
    panels: int
    group: int = 1

    @property
    def nr(self) -> int:
        return self.vectors * self.lanes


@dataclasses.dataclass(frozen=True)
class Shared:
    """For GPUs. A group of `side` x `side` work-items shares `kc` steps of A and B through local memory."""

    lanes: int
    mr: int
    vectors: int
    kc: int
    side: int

    @property
    def group(self) -> int:
        return self.side**2

    @property
    def block(self) -> tuple[int, int]:
        return self.side * self.mr, self.side * self.vectors * self.lanes


Tile = Dots | Rows | Packed | Shared

# By the bytes of a vector: rows and vectors of accumulators. They fill 24 of 32 registers, or 12 of 16.
REGISTER_TILES = {64: (6, 4), 32: (6, 2), 16: (6, 2)}
ROW_BYTES = 16 << 10  # half of a first-level cache
PACKED_DEPTH = 256
PACKED_BYTES = 512 << 10  # half of a second-level cache
# By the bytes of an element, largest first. The first of each has 32 accumulators of 32 bits for each work-item.
SHARED_TILES = {
    4: (Shared(4, mr=8, vectors=1, kc=16, side=16), Shared(4, mr=4, vectors=1, kc=8, side=8)),
    8: (Shared(2, mr=4, vectors=2, kc=16, side=16), Shared(2, mr=4, vectors=2, kc=8, side=8)),
}
DOTS_GROUP = 64
# A deeper sum is cut into parts of about this depth, if their results fit in so many bytes.
PART_DEPTH = 8192
PARTS_BYTES = 16 << 20


class Problem(NamedTuple):
    """`count` products of m x k and k x n. The flags say which arrays are closest in memory down their columns."""

    count: int  # type: ignore[assignment]
    m: int
    n: int
    k: int
    itemsize: int
    a_by_columns: bool
    b_by_columns: bool
    c_by_columns: bool


@dataclasses.dataclass(frozen=True)
class OpenclProductPlan:
    tile: Tile
    transposed: bool  # whether to compute the transpose of C, from those of B and A
    block: tuple[int, int]  # the rows and columns of C that a work-group takes, unless the tile is `Dots`
    groups: int


@functools.lru_cache(maxsize=1024)
def plan(problem: Problem, limits: Limits) -> OpenclProductPlan:
    count, m, n, k, itemsize, a_by_columns, b_by_columns, c_by_columns = problem
    lanes = min(max(limits.vector_bytes, 16), 64) // itemsize if limits.is_cpu else 16 // itemsize
    group = min(limits.work_group, limits.work_items[0])
    # Vectors run along the rows of C, so those should be long, and then contiguous.
    transposed = m > n if min(m, n) < 2 * lanes else c_by_columns
    if transposed:
        m, n, b_by_columns = n, m, not a_by_columns

    if limits.is_cpu:
        few = m * n <= 32 or m * n * k <= 256 or (m <= 4 and b_by_columns and k >= lanes)
        if not few and m == 1 and limits.local_bytes >= ROW_BYTES:
            tile, cores = Rows(lanes, ROW_BYTES // itemsize // lanes), _blocks(limits.compute_units, count)
            across = _blocks(n * itemsize, ROW_BYTES * cores) * cores
            width = _blocks(n, across * lanes) * lanes
            return OpenclProductPlan(tile, transposed, (1, width), count * _blocks(n, width))
        if not few and (packed := _packed(lanes, itemsize, limits.local_bytes)):
            block = _share_out(packed, count, m, n, limits.compute_units)
            return OpenclProductPlan(packed, transposed, block, count * _blocks(m, block[0]) * _blocks(n, block[1]))
    elif m > 4 and m * n > 256 and k > 0:
        for shared in SHARED_TILES[itemsize]:
            rows, columns = shared.block
            if shared.group <= group and (rows + columns + 2 * lanes) * shared.kc * itemsize <= limits.local_bytes:
                return OpenclProductPlan(
                    shared, transposed, shared.block, count * _blocks(m, rows) * _blocks(n, columns)
                )
    dots = Dots(lanes, min(DOTS_GROUP, group))
    return OpenclProductPlan(dots, transposed, (1, 1), _blocks(count * m * n, dots.group))


def part_depth(k: int, result_bytes: int, limits: Limits) -> int:
    """How much of k to sum at a time. Parts keep a long sum from stalling, and give a small C work for every core."""
    room = min(PARTS_BYTES, limits.allocation_bytes, limits.memory_bytes // 16)
    parts = min(k // PART_DEPTH, room // result_bytes)
    return k if parts < 2 else _blocks(k, parts)


def _packed(lanes: int, itemsize: int, local_bytes: int) -> Packed | None:
    """The largest panels that fit, or None if local memory is too small to be worth packing into."""
    mr, vectors = REGISTER_TILES[lanes * itemsize]
    for kc in (PACKED_DEPTH, PACKED_DEPTH // 2, PACKED_DEPTH // 4, PACKED_DEPTH // 8):
        room = min(PACKED_BYTES, local_bytes - mr * kc * itemsize)
        if (panels := room // (kc * vectors * lanes * itemsize)) >= 2:
            return Packed(lanes, mr, vectors, kc, panels)
    return None


def _share_out(tile: Packed, count: int, m: int, n: int, cores: int) -> tuple[int, int]:
    """The largest blocks of whole tiles that keep the cores evenly busy."""
    strips, panels = _blocks(m, tile.mr), _blocks(n, tile.nr)
    down, across = 1, _blocks(panels, tile.panels)
    while (tasks := count * down * across) % cores and tasks < 8 * cores and (down < strips or across < panels):
        if across == panels or (down < strips and m // down > n // across):
            down += 1
        else:
            across += 1
    return _blocks(strips, down) * tile.mr, _blocks(panels, across) * tile.nr


def _blocks(length: int, step: int) -> int:
    return -(-length // step)
