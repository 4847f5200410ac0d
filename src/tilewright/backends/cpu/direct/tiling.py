"""What the direct kernels share. They read operands where they lie, for products too small or thin to repay packing.

One call does a whole stack, tile by tile. There are two ways to fill a vector: `rows` and `dots`.

A kernel may serve any shape. Then a tile that reaches past the edge repeats the last row or column, or masks its
lanes, and stores only what is real. Or it is *exact*: its strides are constants, and each edge has a smaller tile.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from tilewright.backends.cpu.counting import ceil_div
from tilewright.backends.cpu.formats import Format, Lanes
from tilewright.backends.cpu.plans import Work
from tilewright.backends.cpu.records import Matrix, Shape
from tilewright.jit import Number, Pointer, Value, Variable, either, loop, maximum, minimum, select, spans
from tilewright.jit.system import CACHE_LINE
from tilewright.machine.instruction_sets import InstructionSet

Count = Value | int  # an int is known while the code is written


class Loads(IntEnum):
    """How a kernel reads B."""

    PACKED = 0  # from panels, in whole vectors
    IN_PLACE = 1
    STREAMED = 2  # in place and from main memory: used by all rows of A while it is near
    GATHERED = 3  # an element at a time, with any strides
    TRANSPOSED = 4  # a few steps of each column at a time, where the columns are runs


class Ahead(IntEnum):
    """What a kernel prefetches of an A that is in main memory."""

    NOTHING = 0
    ROWS = 1  # the next ones, which are short and follow each other
    SLICE = 2  # the next steps of k, if the rows are few


class Exact(NamedTuple):
    """What a kernel for just one shape takes as known. The stack, and the number of whole tiles, may still vary."""

    heights: tuple[int, int]  # of the first tile and of the last
    widths: tuple[int, int]
    depth: int | None  # if every slice has the same
    chunk: int
    a: tuple[int, int]  # the steps between rows and between columns
    b: tuple[int, int]
    c: tuple[int, int]
    signs: tuple[float, float]  # of the imaginary parts of A and B


@dataclass(frozen=True)
class DirectKernel:
    """One variant of a direct kernel."""

    isa: InstructionSet
    format: Format
    output: Format
    dots: bool
    lanes: int
    rows: int
    across: int  # the vectors in a row of the tile, or for `dots` its columns
    ways: int  # sets of accumulators that take turns along k, where one set would leave the pipes waiting
    loads: Loads
    unroll: int  # a load of its own for each streamed row lets the hardware learn its stride
    prefetches_a: Ahead = Ahead.NOTHING
    prefetches_b: bool = False
    prefetches_c: bool = False
    interleaves: bool = False  # for a C of just `rows` rows whose columns follow each other
    exact: Exact | None = None

    @property
    def inputs(self) -> Lanes:
        return Lanes(self.isa, self.format, self.lanes, direct=True)

    def outputs(self, count: int) -> Lanes:
        return Lanes(self.isa, self.output, count, direct=True)

    @property
    def elements(self) -> int:
        """In one vector."""
        return self.lanes // self.format.parts

    @property
    def goes_down_first(self) -> bool:
        """Whether all the rows of A use one tile's columns of B before the next are read."""
        return self.loads in (Loads.STREAMED, Loads.TRANSPOSED)

    @property
    def columns(self) -> int:
        return self.across if self.dots else self.across * self.elements


def general_kernel(format: Format, isa: InstructionSet) -> DirectKernel:
    """The one that serves the most shapes."""
    lanes = isa.vector_bytes // format.direct_sum_size
    return DirectKernel(isa, format, format, False, lanes, 4, 2 // format.parts, 1, Loads.IN_PLACE, 1)


def has_quick_masks(isa: InstructionSet) -> bool:
    """Whether a load or store of part of a vector is about as quick as that of a whole one."""
    return isa.name == "avx512"


def run_ahead(isa: InstructionSet, side_by_side: Value | bool = False) -> Number:
    """The bytes beyond a tile at which to prefetch a long run of memory. Those for AVX2 were fitted on Zen 3.

    Runs that are read side by side each advance slowly, and must share the L1 cache.
    """
    return select(side_by_side, 384, 3072) if isa.name == "avx2" else 1024


def most_accumulators(format: Format, isa: InstructionSet) -> int:
    return isa.registers * 3 // 4 // format.parts


def known_to(kernel: DirectKernel, work: Work) -> Work:
    """A private copy of the work, with constants for all that the kernel knows."""
    work = work.private()
    if exact := kernel.exact:
        work.update(chunk=exact.chunk, a_sign=exact.signs[0], b_sign=exact.signs[1])
        if exact.depth is not None:
            work.shape.update(k=exact.depth)
        for stack, (row, column) in ((work.shape.a, exact.a), (work.shape.b, exact.b), (work.shape.c, exact.c)):
            stack.update(row_step=row, column_step=column)
    return work


@dataclass
class TileChunk:
    """One chunk of one tile, as the kernel's loops reach it."""

    kernel: DirectKernel  # with this tile's own rows and columns
    a_rows: list[Pointer]
    b: Matrix  # from the tile's first column on
    c: Matrix  # from its corner on
    rows: Count  # those that are real
    columns: Count
    start: Value
    stop: Value
    beta: Value


Cut = tuple[Value, Count]  # where a tile starts along one side, and its length


def clamped(index: int, count: Count) -> Count:
    """The row or column that stands for this one of a tile, of which `count` are real."""
    return min(index, count - 1) if isinstance(count, int) else minimum(count - 1, index)


def _cuts(total: Value, size: int, lengths: tuple[int, int] | None, masked: bool) -> Iterator[Cut]:
    """The tiles along one side. The caller's loop writes their code once for each kind."""
    if lengths:
        whole = total - total % size
        for length in dict.fromkeys(lengths):
            with loop(whole, step=size) if length == size else loop(total, whole, size) as start:
                yield start, length
    elif masked:  # masks are kept for the edge, since most CPUs are slower with them
        with spans(total, size) as (start, left), either(left == size) as (whole_tile, edge):
            with whole_tile:
                yield start, size
            with edge:
                yield start, left
    else:
        with spans(total, size) as span:
            yield span


def _tiles(kernel: DirectKernel, shape: Shape) -> Iterator[tuple[Cut, Cut]]:
    exact = kernel.exact
    down = shape.m, kernel.rows, exact.heights if exact else None, False
    across = shape.n, kernel.columns, exact.widths if exact else None, not kernel.dots
    if kernel.goes_down_first:
        return ((rows, columns) for columns in _cuts(*across) for rows in _cuts(*down))
    return ((rows, columns) for rows in _cuts(*down) for columns in _cuts(*across))


def tile_chunks(kernel: DirectKernel, work: Work) -> Iterator[TileChunk]:
    """The kernel's loops, round the body of the caller's."""
    shape = work.shape
    with loop(shape.count) as number:
        a, b, c = work.matrices(number)
        for (i, rows), (j, columns) in _tiles(kernel, shape):
            own = replace(kernel, rows=rows) if isinstance(rows, int) else kernel
            if isinstance(columns, int):
                own = replace(own, across=columns if kernel.dots else ceil_div(columns, kernel.elements))
            a_rows = [a.at(i, 0) + a.row_step * clamped(row, rows) for row in range(own.rows)]
            offset = j // kernel.columns * work.panel_step if kernel.loads is Loads.PACKED else j * b.column_step
            b_tile = b.private().update(data=b.data + offset)
            with loop(maximum(shape.k, 1), step=work.chunk) as start:  # k = 0 still writes zeros
                stop, beta = minimum(start + work.chunk, shape.k), select(start == 0, work.beta, 1)
                yield TileChunk(own, a_rows, b_tile, c.starting_at(i, j), rows, columns, start, stop, beta)


Sums = list[list[list[Variable]]]  # by row, then across, then for a complex product two


def sum_steps(
    kernel: DirectKernel, start: Value, stop: Value, stride: int, add_step: Callable[[Sums, Value], None]
) -> Sums:
    """Call `add_step` for each k from `start` that leaves room for `stride` steps before `stop`."""
    zero = kernel.inputs.sums.full(0)
    sets = [
        [
            [[Variable(zero) for _ in range(kernel.format.parts)] for _ in range(kernel.across)]
            for _ in range(kernel.rows)
        ]
        for _ in range(kernel.ways)
    ]
    unroll = max(kernel.ways, kernel.unroll)
    if unroll > 1:
        whole = stop - (stop - start) % (unroll * stride)
        with loop(whole, start, step=unroll * stride) as k:
            for step in range(unroll):
                add_step(sets[step % kernel.ways], k + step * stride)
        flat = [[total for row in sums for totals in row for total in totals] for sums in sets]
        for first, *others in zip(*flat, strict=True):
            for other in others:
                first.set(kernel.inputs.add(first, other))
        start = whole
    with loop(stop - (stride - 1), start, step=stride) as k:
        add_step(sets[0], k)
    return sets[0]


def prefetch_a(work: Work, tile: TileChunk, k: Number) -> None:
    """Fetch what is to come as fast as this tile uses its own part of A."""
    kernel, a = tile.kernel, work.shape.a
    if kernel.prefetches_a is Ahead.ROWS:
        used = kernel.rows * kernel.format.size  # in each step
        step = maximum(a.column_step, used)
        ahead = run_ahead(kernel.isa, side_by_side=a.column_step > used)
        for offset in range(0, used * (kernel.elements if kernel.dots else 1), CACHE_LINE):
            (tile.a_rows[-1] + step * k + (offset + ahead)).prefetch()
    elif kernel.prefetches_a is Ahead.SLICE:
        # If the rows are runs, a cache line lasts for at least eight steps, so the rows take turns.
        back = minimum(k % 8, kernel.rows - 1) * select(a.column_step == kernel.format.size, a.row_step, 0)
        (tile.a_rows[-1] + ((k + work.shape.k) * a.column_step - back)).prefetch()
