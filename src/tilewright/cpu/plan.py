"""Decide how to run a product: a pure function of its shape, strides, settings and the processor."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.cpu import paired, strassen, tuning
from tilewright.cpu.tiles import Order, Tile
from tilewright.machine.processor import Processor
from tilewright.settings import Settings

_THREAD_WORK = 600_000  # bytes of multiply-adds that repay one more thread: about 2 microseconds' worth
_LEAST_PAIRED_DEPTH, _LEAST_PAIRED_SIDE = 240, 128  # below these the guard costs more than pairing saves


class Steps(NamedTuple):
    """Where the matrices of one operand lie, in bytes."""

    offset: int
    stack: int
    row: int
    column: int

    @property
    def transposed(self) -> "Steps":
        return Steps(self.offset, self.stack, self.column, self.row)

    def starting_at(self, row: int, column: int) -> "Steps":
        return self._replace(offset=self.offset + row * self.row + column * self.column)

    def order(self, size: int) -> Order:
        return Order.of(self.row, self.column, size)


@dataclass(frozen=True)
class Problem:
    """`count` products of an m x k and a k x n matrix, with elements of `size` bytes."""

    size: int
    count: int
    m: int
    k: int
    n: int
    a: Steps
    b: Steps
    c: Steps
    reads_c: bool = False  # whether beta is other than 0

    @property
    def transposed(self) -> "Problem":
        """The same work as C' = B' @ A'."""
        return replace(self, m=self.n, n=self.m, a=self.b.transposed, b=self.a.transposed, c=self.c.transposed)

    def within(self, rows: range, depth: range, columns: range) -> "Problem":
        a, b = self.a.starting_at(rows.start, depth.start), self.b.starting_at(depth.start, columns.start)
        c = self.c.starting_at(rows.start, columns.start)
        return replace(self, m=len(rows), k=len(depth), n=len(columns), a=a, b=b, c=c)


@dataclass(frozen=True)
class Plan:
    problem: Problem  # with Strassen, m, k and n are those of one block
    swapped: bool  # whether `problem` is the transpose of what was asked
    accumulates: bool  # whether this adds to what an earlier plan wrote
    tile: Tile
    form: tuning.Form | None  # of the paired kernel, if the guard may choose it
    levels: int  # of Strassen
    kc: int  # the depth of a slice
    nc: int  # the columns of B that are packed at once
    rows_at_once: int  # the rows of A that are packed at once
    region_rows: int  # BLIS's mc
    region_columns: int
    batch: int  # the products of a stack in one task
    threads: int

    @property
    def tasks(self) -> int:
        problem = self.problem
        regions = _pieces(problem.m, self.region_rows) * _pieces(problem.n, self.region_columns)
        return regions * _pieces(problem.count, self.batch)


def choose(problem: Problem, settings: Settings, processor: Processor) -> list[Plan]:
    """The plans that together make the product, in order. `settings.threads` must be a number."""
    levels = strassen_levels(problem, tuning.core(processor)) if settings.arithmetic == "fast" else 0
    m, k, n = (side >> levels << levels for side in (problem.m, problem.k, problem.n))
    blocks = replace(problem, m=m >> levels, k=k >> levels, n=n >> levels)
    plans = [_plan(blocks, settings, processor, levels)]
    # Up to seven steps of k, columns and rows do not divide among Strassen's blocks.
    for rows, depth, columns in (
        (range(m), range(k, problem.k), range(n)),
        (range(m), range(problem.k), range(n, problem.n)),
        (range(m, problem.m), range(problem.k), range(problem.n)),
    ):
        if rows and depth and columns:
            fringe = _plan(problem.within(rows, depth, columns), settings, processor, 0)
            plans.append(replace(fringe, accumulates=depth.start > 0))
    return plans


def strassen_levels(problem: Problem, core: tuning.Core) -> int:
    """Each level saves an eighth of the arithmetic, and moves half as much memory again."""
    if problem.reads_c:
        return 0  # C must be free to start again if the data prove not to be finite
    memory = core.strassen_updates + core.strassen_packing * (1 / problem.m + 1 / problem.n)
    possible = [level for level in range(1, strassen.MAX_LEVELS + 1) if problem.k >> level >= core.depth // 2]
    possible = [level for level in possible if min(problem.m, problem.n) >> level]
    return min([0, *possible], key=lambda level: (7 / 8) ** level + memory * (1.5**level - 1))


def _plan(problem: Problem, settings: Settings, processor: Processor, levels: int) -> Plan:
    isa, core = processor.instruction_set(settings.isa), tuning.core(processor)
    size = problem.size
    worth_pairing = problem.k >= _LEAST_PAIRED_DEPTH and min(problem.m, problem.n) >= _LEAST_PAIRED_SIDE
    form = core.paired.get(isa.name) if settings.arithmetic != "classical" and worth_pairing else None
    mr, vectors = (tuning.PAIRED_TILES if form else tuning.CLASSICAL_TILES)[isa.name]
    tile = Tile(isa, size, mr, vectors * isa.vector_bytes // size)

    # Classical bits are the same either way round, so there a column-major C may as well be row-major.
    swapped = not form and not levels and problem.c.order(size) is Order.COLUMNS
    problem = problem.transposed if swapped else problem

    # kc shapes the sums, so it must not depend on the threads or the strides.
    kc = _even_size(problem.k, core.depth, paired.ROUND)
    columns_in_l2 = int(processor.l2_bytes * core.l2_fraction) // (kc * size)
    work = problem.count * problem.m * problem.n * max(problem.k, 8) * size * 7**levels
    threads = max(1, min(settings.threads or 1, work // _THREAD_WORK))
    region_rows, region_columns = _regions(problem, tile, core.packed_a_bytes // (kc * size + 64), threads)
    one_region = region_rows >= problem.m and region_columns >= problem.n
    return Plan(
        problem=problem,
        swapped=swapped,
        accumulates=False,
        tile=tile,
        form=form,
        levels=levels,
        kc=kc,
        nc=_even_size(region_columns, columns_in_l2, tile.nr),
        # Neighbouring rows of a column-major A share cache lines and pages, so more are packed together.
        rows_at_once=tile.mr if problem.a.order(size) is Order.ROWS else 256 // size,
        region_rows=region_rows,
        region_columns=region_columns,
        batch=max(1, problem.count * 16 * _THREAD_WORK // work // 16) if one_region else 1,
        threads=threads,
    )


def _regions(problem: Problem, tile: Tile, most_rows: int, threads: int) -> tuple[int, int]:
    """The rows and columns of a region: the cut of C that lets the slowest thread finish first."""

    def cut(down: int, across: int) -> tuple[int, int]:
        rows = _round_up(_pieces(problem.m, down), tile.mr)
        return rows, _round_up(_pieces(problem.n, across), tile.nr)

    def cost(region: tuple[int, int]) -> int:
        rows, columns = region
        turns = _pieces(problem.count * _pieces(problem.m, rows) * _pieces(problem.n, columns), threads)
        return turns * (rows * columns + 24 * rows + 12 * columns)  # packing a line costs as much as so many entries

    fewest = _pieces(problem.m, max(most_rows, 1))
    choices = [cut(fewest, 1)]
    for across in range(1, threads + 1):
        down = threads // across
        choices.append(cut(_round_up(fewest, down), across))
    return min(choices, key=cost)


def _pieces(total: int, size: int) -> int:
    return -(-total // size)


def _round_up(count: int, unit: int) -> int:
    return max(1, _pieces(count, unit)) * unit


def _even_size(total: int, most: int, unit: int) -> int:
    """A multiple of `unit`, near `most` at the greatest, that cuts `total` into pieces of about one size."""
    return _round_up(math.ceil(total / max(1, _pieces(total, max(most // unit, 1) * unit))), unit)
