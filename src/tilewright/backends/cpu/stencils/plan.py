"""The sizes of passes, zones and tiles (see `driver`), as a pure function of the problem and the machine."""

import math
from dataclasses import dataclass

_WIDEST = 2**30  # a kernel counts a box's columns in 32 bits


@dataclass(frozen=True)
class StencilTuning:
    """Measured on Zen 5, and in proportion to the L2 cache where that decides."""

    thread_points: int = 16_384  # less of a sweep than this is not worth another thread
    thread_updates: int = 200_000  # nor is less of a pass
    most_zones: int = 256  # of a sweep; each has a partial result to add up
    streamed_bytes: int = 32 << 20  # an output of this size will have left the caches before it is read
    streamed_row: int = 128  # in a shorter row, too many lines are written in part
    far_bytes: int = 8 << 20  # a sweep over arrays of this size waits for memory unless it asks ahead
    ahead_bytes: int = 4096  # about what one core can have on its way
    deepest: int = 64
    row_bytes: int = 4096  # of a tile, in one array
    box_bytes: int = 32_768  # what a tile touches in one step, in all arrays, in one or two dimensions
    cache_share: float = 1.0  # of the L2 cache, for what a tile touches in all its steps


TUNING = StencilTuning()


@dataclass(frozen=True)
class StencilProblem:
    """Each tuple has the driver's three loops: planes, rows and columns."""

    shape: tuple[int, ...]
    reach: tuple[int, ...]  # the greater of backwards and forwards
    lanes: int
    vector_bytes: int
    point_bytes: int  # over all the arrays that a step uses
    threads: int
    l2_bytes: int


@dataclass(frozen=True)
class CpuStencilPlan:
    zones: tuple[int, ...]
    tile: tuple[int, ...]
    skew: tuple[int, ...]
    depth: int
    threads: int
    looks_ahead: bool


def sweep_plan(problem: StencilProblem, tuning: StencilTuning) -> CpuStencilPlan:
    """One step. The zones do not depend on the threads, and so neither does the order of a sum."""
    planes, rows, columns = problem.shape
    points = planes * rows * columns
    wanted = min(max(points // tuning.thread_points, 1), tuning.most_zones)
    # A plane's rows are read again for each of the next planes, and should still be in the cache.
    strips = -(-rows * columns * problem.point_bytes * (2 * problem.reach[0] + 1) // problem.l2_bytes)
    across = min(max(strips, -(-wanted // planes)), rows)
    thinnest = 1 if strips <= 1 or rows == 1 else 16 * max(problem.reach[0], 1)  # zones read each other's outer planes
    down = max(min(wanted // across, planes // thinnest), 1)
    along = max(min(wanted // (down * across), columns * problem.point_bytes // tuning.box_bytes), 1)
    zones = down, across, max(along, -(-columns // _WIDEST))
    return CpuStencilPlan(zones, problem.shape, (0, 0, 0), 1, problem.threads, looks_ahead=False)


def evolution_plan(problem: StencilProblem, steps: int, tuning: StencilTuning) -> CpuStencilPlan:
    """Up to `steps` steps at a time."""
    depth, tile = _tile(problem, tuning)
    depth, points = min(depth, steps), math.prod(problem.shape)
    threads = min(max(points * depth // tuning.thread_updates, 1), problem.threads)
    # Along a row, a skew of whole vectors keeps the boxes aligned.
    skew = (*problem.reach[:2], -(-problem.reach[2] // problem.lanes) * problem.lanes)
    while math.prod(zones := _zones(problem, skew, depth, threads)) < threads and depth > 1:
        depth //= 2
    whole = [count == 1 and side >= length for count, side, length in zip(zones, tile, problem.shape, strict=True)]
    skew = tuple(0 if uncut else each for uncut, each in zip(whole, skew, strict=True))
    # Along a single row, the hardware sees what is coming.
    spills = points * problem.point_bytes > 2 * threads * problem.l2_bytes and problem.shape[0] > 1
    return CpuStencilPlan(zones, tile, skew, depth, threads, looks_ahead=spills and depth > 1)


def _tile(problem: StencilProblem, tuning: StencilTuning) -> tuple[int, tuple[int, int, int]]:
    """The depth of a pass, and the tile. Tiles follow one another from plane to plane, like a wave."""
    planes, rows, columns = problem.shape
    reach, lanes = [max(each, 1) for each in problem.reach], problem.lanes
    box_points = max(tuning.box_bytes // problem.point_bytes, 1)
    if planes == rows == 1:
        return tuning.deepest, (1, 1, -(-box_points // lanes) * lanes)
    strips = max(round(columns * problem.vector_bytes / lanes / tuning.row_bytes), 1)
    width = -(-columns // (strips * lanes)) * lanes
    cached_rows = tuning.cache_share * problem.l2_bytes / (problem.point_bytes * min(width, columns))
    if rows == 1:
        depth = int(cached_rows / 2 / reach[0])
        return min(max(depth, 1), tuning.deepest), (max(box_points // width, 2 * reach[0]), 1, width)
    # The wave is depth + 2 reaches thick. It leans across the rows as well, and the next tile needs room too.
    depth = int(math.sqrt(cached_rows / (2 * reach[0] * reach[1])))
    height = max(int(cached_rows * 2 / 3 / ((depth + 2) * reach[0])), 4 * reach[1])
    return min(max(depth, 1), tuning.deepest), (max(box_points // (width * min(height, rows)), 1), height, width)


def _zones(problem: StencilProblem, skew: tuple[int, ...], depth: int, threads: int) -> tuple[int, ...]:
    """A zone for each thread if there is room, cutting the outer axes first. A zone must outlast the pass."""
    zones, wanted = [], threads
    for length, each, grain in zip(problem.shape, skew, (1, 1, problem.lanes), strict=True):
        zones.append(min(max(length // (2 * (depth - 1) * each + 2 * grain), 1), wanted))
        wanted = -(-wanted // zones[-1])
    return tuple(zones)
