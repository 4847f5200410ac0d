"""Kernels that read their operands where they lie, for products too small or thin to repay packing.

One call does a whole stack, tile by tile. There are two ways to fill a vector:

- `multiply_rows` puts neighbouring columns of B and C in it, and broadcasts elements of A, which may have any strides.
- `multiply_dots` puts neighbouring steps of k in it, and sums across the lanes at the end. It suits long rows of A
  against very few columns.

A tile that reaches past the edge repeats the last row or column, or masks its lanes, and stores only what is real.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto

from tilewright.cpu.formats import Entry, Format, Lanes, Output
from tilewright.cpu.records import Matrix, Shape
from tilewright.jit import (
    INDEX,
    Number,
    Pointer,
    Real,
    Record,
    Value,
    Variable,
    either,
    fused,
    interleave,
    loop,
    maximum,
    minimum,
    routine,
    select,
    shuffle,
    spans,
    stack_array,
    when,
)
from tilewright.jit.system import CACHE_LINE
from tilewright.machine.instruction_sets import InstructionSet

_A_AHEAD = 1024  # bytes beyond the tile's own rows


class Loads(Enum):
    """How a kernel reads B."""

    PACKED = auto()  # from panels, in whole vectors
    IN_PLACE = auto()
    STREAMED = auto()  # in place and from main memory: prefetched, and used by all rows of A while it is there
    GATHERED = auto()  # an element at a time, with any strides


@dataclass(frozen=True)
class Sweep:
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
    prefetches_a: bool = False  # for short rows that follow each other in main memory
    interleaves: bool = False  # for a C of just `rows` rows whose columns follow each other

    @property
    def inputs(self) -> Lanes:
        return Lanes(self.isa, self.format, self.lanes)

    @property
    def elements(self) -> int:
        """In one vector."""
        return self.lanes // self.format.parts

    @property
    def columns(self) -> int:
        return self.across if self.dots else self.across * self.elements


class Work(Record):
    shape: Shape  # whose offsets are addresses
    tile_step: Value  # the bytes from one tile's columns of B to the next's
    ahead: Value  # how far on a streamed B is prefetched
    chunk: Value  # the steps that are summed in registers before they are added into C
    alpha: Real
    beta: Real


@dataclass
class _Tile:
    """One chunk of one tile, as the kernel's loops reach it."""

    a_rows: list[Pointer]
    b: Matrix  # from the tile's first column on
    c_rows: Callable[[int], Pointer]
    c_step: Value  # from one column to the next
    columns: Value
    start: Value
    stop: Value
    beta: Value


@contextmanager
def _tiles(sweep: Sweep, work: Work) -> Iterator[_Tile]:
    shape, sides = work.shape, [(work.shape.m, sweep.rows), (work.shape.n, sweep.columns)]
    order = -1 if sweep.loads is Loads.STREAMED else 1
    # The offset of each row in A and in C, for a whole tile and for the last.
    offsets, last = stack_array(INDEX, 4 * sweep.rows), (shape.m - 1) % sweep.rows
    for row in range(sweep.rows):
        for index, stack in enumerate((shape.a, shape.c)):
            offsets[index * sweep.rows + row] = stack.row_step * row
            offsets[(2 + index) * sweep.rows + row] = stack.row_step * minimum(last, row)
    with loop(shape.count) as number:
        a, b, c = (stack.matrix(Pointer.at(0), number) for stack in (shape.a, shape.b, shape.c))
        with spans(*sides[::order][0]) as outer, spans(*sides[::order][1]) as inner:
            (i, rows), (j, columns) = [outer, inner][::order]
            table, a_corner, c_corner = offsets + select(rows < sweep.rows, 2 * sweep.rows, 0), a.at(i, 0), c.at(i, j)
            a_rows = [a_corner + table[row] for row in range(sweep.rows)]
            b = Matrix.local().copy_of(b).update(data=b.data + j // sweep.columns * work.tile_step)
            with loop(maximum(shape.k, 1), step=work.chunk) as start:  # k = 0 still writes zeros
                stop, beta = minimum(start + work.chunk, shape.k), select(start == 0, work.beta, 1)
                yield _Tile(
                    a_rows, b, lambda row: c_corner + table[sweep.rows + row], c.column_step, columns, start, stop, beta
                )


Sums = list[list[list[Variable]]]  # by row, then across, then for a complex product two


def _sum_steps(sweep: Sweep, start: Value, stop: Value, stride: int, add_step: Callable[[Sums, Value], None]) -> Sums:
    """Call `add_step` for each k from `start` that leaves room for `stride` steps before `stop`."""
    zero = sweep.inputs.sums.full(0)
    sets = [
        [[[Variable(zero) for _ in range(sweep.format.parts)] for _ in range(sweep.across)] for _ in range(sweep.rows)]
        for _ in range(sweep.ways)
    ]
    unroll = max(sweep.ways, sweep.unroll)
    if unroll > 1:
        whole = stop - (stop - start) % (unroll * stride)
        with loop(whole, start, step=unroll * stride) as k:
            for step in range(unroll):
                add_step(sets[step % sweep.ways], k + step * stride)
        flat = [[total for row in sums for totals in row for total in totals] for sums in sets]
        for first, *others in zip(*flat, strict=True):
            for other in others:
                first.set(sweep.inputs.add(first, other))
        start = whole
    with loop(stop - (stride - 1), start, step=stride) as k:
        add_step(sets[0], k)
    return sets[0]


def _prefetch_a(sweep: Sweep, work: Work, tile: _Tile, k: Number) -> None:
    """Fetch the rows to come in the order of memory, as fast as this tile uses its own."""
    used = sweep.rows * sweep.format.size  # in each step
    step = maximum(work.shape.a.column_step, used)
    for offset in range(0, used * (sweep.elements if sweep.dots else 1) if sweep.prefetches_a else 0, CACHE_LINE):
        (tile.a_rows[-1] + step * k + (offset + _A_AHEAD)).prefetch()


def _swapped(pairs: Value) -> Value:
    return shuffle(pairs, [lane ^ 1 for lane in range(pairs.type.count)])


@routine
def multiply_rows(sweep: Sweep, work: Work) -> None:
    work, offsets = work.private(), range(0, sweep.across * sweep.lanes, sweep.lanes)
    # Masks are kept for the edge, since most CPUs are slower with them.
    with _tiles(sweep, work) as tile, either(tile.columns == sweep.columns) as (whole, edge):
        with whole:
            _multiply_tile(sweep, work, tile, dict.fromkeys(offsets))
        with edge:
            lanes = tile.columns * sweep.format.parts
            _multiply_tile(sweep, work, tile, {offset: sweep.inputs.sums.first(lanes - offset) for offset in offsets})


Masks = dict[int, Value | None]  # for each vector of a row, by its first lane


def _row_reader(sweep: Sweep, work: Work, tile: _Tile, masks: Masks) -> Callable[[Value], list[Value]]:
    """What loads the tile's part of row k of B."""
    lanes, format = sweep.inputs, sweep.format
    if sweep.loads is Loads.GATHERED:
        columns = [tile.b.column_step * minimum(tile.columns - 1, j) for j in range(sweep.columns)]
        places = [column + part * format.part_size for column in columns for part in range(format.parts)]

    def read(k: Value) -> list[Value]:
        run = tile.b.at(k, 0)
        if sweep.loads is Loads.GATHERED:
            elements = [(run + place).to(lanes.stored.element)[0] for place in places]
            return [lanes.widen(lanes.stored.of(elements[first : first + sweep.lanes])) for first in masks]
        if sweep.loads is Loads.STREAMED:
            for offset in range(0, sweep.columns * format.size, CACHE_LINE):
                (run + (work.ahead + offset)).prefetch()
        padded = sweep.loads is Loads.PACKED
        return [lanes.load(run + first * format.part_size, None if padded else mask) for first, mask in masks.items()]

    return read


def _multiply_tile(sweep: Sweep, work: Work, tile: _Tile, masks: Masks) -> None:
    lanes, format, b_row = sweep.inputs, sweep.format, _row_reader(sweep, work, tile, masks)

    def add_step(sums: Sums, k: Value) -> None:
        row, along = b_row(k), k * work.shape.a.column_step
        _prefetch_a(sweep, work, tile, k)
        for a_row, totals in zip(tile.a_rows, sums, strict=True):
            for part in range(format.parts):
                scale = lanes.broadcast(a_row + along + part * format.part_size)
                for total, values in zip(totals, row, strict=True):
                    total[part].set(lanes.multiply_add(scale, values, total[part]))

    sums = _sum_steps(sweep, tile.start, tile.stop, 1, add_step)
    entries = (_interleaved if sweep.interleaves else _by_rows)(sweep, tile, masks, sums)
    Output(Lanes(sweep.isa, sweep.output, sweep.lanes), work.alpha, tile.beta).write(entries)


def _by_rows(sweep: Sweep, tile: _Tile, masks: Masks, sums: Sums) -> list[Entry]:
    lanes, format, entries = sweep.inputs, sweep.format, []
    for i, row in enumerate(sums):
        run = tile.c_rows(i)
        for (first, mask), totals in zip(masks.items(), row, strict=True):
            total: Value = totals[0]
            if format.kind == "c":  # re(a) * b + i * im(a) * b
                total = fused(_swapped(totals[1]), lanes.sums.of([-1, 1] * sweep.elements), total)
            entries.append((run + first * sweep.output.part_size, total, mask))
    return entries


def _interleaved(sweep: Sweep, tile: _Tile, masks: Masks, sums: Sums) -> list[Entry]:
    """The whole tile is one run of C."""
    entries = []
    for across, (column, edge) in enumerate(masks.items()):
        for number, values in enumerate(interleave([row[across][0] for row in sums])):
            first = column * sweep.rows + number * sweep.lanes
            mask = None if edge is None else sweep.inputs.sums.first(tile.columns * sweep.rows - first)
            entries.append((tile.c_rows(0) + first * sweep.output.size, values, mask))
    return entries


def _across_lanes(lanes: Lanes, values: Value, keep: int) -> Value:
    """Sum a vector down to `keep` lanes. Registers stay full of real sums, since junk might raise a flag."""
    distance = values.type.count // 2
    while distance >= keep:
        width = max(distance, 16 // lanes.sums.size)
        values = lanes.add(shuffle(values, range(width)), shuffle(values, [lane ^ distance for lane in range(width)]))
        distance //= 2
    return shuffle(values, range(keep))


def _complex_terms(straight: Value, crossed: Value) -> Value:
    """Complex products, from lanes that hold (re * re, im * im) and (re * im, im * re)."""
    count = straight.type.count
    firsts = [lane for pair in range(0, count, 2) for lane in (pair, count + pair)]
    return shuffle(straight, firsts, crossed) + shuffle(-straight, [lane + 1 for lane in firsts], crossed)


@routine
def multiply_dots(sweep: Sweep, work: Work) -> None:
    """Rows of A and columns of B must be runs in memory. C may have any strides."""
    work, lanes, format = work.private(), sweep.inputs, sweep.format
    with _tiles(sweep, work) as tile:
        b_columns = [tile.b.at(0, minimum(tile.columns - 1, j)) for j in range(sweep.columns)]

        def add_step(sums: Sums, k: Number, mask: Value | None = None) -> None:
            columns = [lanes.load(column + k * format.size, mask, zeros=True) for column in b_columns]
            _prefetch_a(sweep, work, tile, k)
            factors = [[values, _swapped(values)] if format.kind == "c" else [values] for values in columns]
            for a_row, row in zip(tile.a_rows, sums, strict=True):
                values = lanes.load(a_row + k * format.size, mask, zeros=True)
                for totals, others in zip(row, factors, strict=True):
                    for total, other in zip(totals, others, strict=True):
                        total.set(lanes.multiply_add(values, other, total))

        sums, rest = (
            _sum_steps(sweep, tile.start, tile.stop, sweep.elements, add_step),
            (tile.stop - tile.start) % sweep.elements,
        )
        with when(rest != 0):
            add_step(sums, tile.stop - rest, lanes.sums.first(rest * format.parts))

        entries = []
        for i, row in enumerate(sums):
            for j, totals in enumerate(row):
                total = _complex_terms(*totals) if format.kind == "c" else totals[0]
                place = tile.c_rows(i) + tile.c_step * minimum(tile.columns - 1, j)
                entries.append((place, _across_lanes(lanes, total, format.parts), None))
        Output(Lanes(sweep.isa, sweep.output, format.parts), work.alpha, tile.beta).write(entries)
