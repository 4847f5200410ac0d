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

from tilewright.cpu.formats import Format, Lanes, Output
from tilewright.cpu.records import Matrix, Shape
from tilewright.jit import (
    Number,
    Pointer,
    Real,
    Record,
    Value,
    Variable,
    either,
    fused,
    loop,
    maximum,
    minimum,
    routine,
    select,
    shuffle,
    spans,
    when,
)
from tilewright.jit.system import CACHE_LINE
from tilewright.machine.instruction_sets import InstructionSet

_AHEAD = 512  # bytes along a row that streams from memory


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
    chunk: Value  # the steps that are summed in registers before they are added into C
    alpha: Real
    beta: Real


@dataclass
class _Tile:
    """One chunk of one tile, as the kernel's loops reach it."""

    a_rows: list[Pointer]
    b: Matrix  # from the tile's first column on
    c: Matrix
    rows: Value
    columns: Value
    start: Value
    stop: Value
    beta: Value


@contextmanager
def _tiles(sweep: Sweep, work: Work) -> Iterator[_Tile]:
    shape, sides = work.shape, [(work.shape.m, sweep.rows), (work.shape.n, sweep.columns)]
    order = -1 if sweep.loads is Loads.STREAMED else 1
    with loop(shape.count) as number:
        a, b, c = (stack.matrix(Pointer.at(0), number) for stack in (shape.a, shape.b, shape.c))
        with spans(*sides[::order][0]) as outer, spans(*sides[::order][1]) as inner:
            (i, rows), (j, columns) = [outer, inner][::order]
            a_rows = [a.at(i + minimum(rows - 1, row), 0) for row in range(sweep.rows)]
            b = Matrix.local().copy_of(b).update(data=b.data + j // sweep.columns * work.tile_step)
            with loop(maximum(shape.k, 1), step=work.chunk) as start:  # k = 0 still writes zeros
                stop, beta = minimum(start + work.chunk, shape.k), select(start == 0, work.beta, 1)
                yield _Tile(a_rows, b, c.starting_at(i, j), rows, columns, start, stop, beta)


Sums = list[list[list[Variable]]]  # by row, then across, then for a complex product two


def _sum_steps(sweep: Sweep, start: Value, stop: Value, stride: int, add_step: Callable[[Sums, Value], None]) -> Sums:
    """Call `add_step` for each k from `start` that leaves room for `stride` steps before `stop`."""
    zero = sweep.inputs.sums.full(0)
    sets = [
        [[[Variable(zero) for _ in range(sweep.format.parts)] for _ in range(sweep.across)] for _ in range(sweep.rows)]
        for _ in range(sweep.ways)
    ]
    if sweep.ways > 1:
        whole = stop - (stop - start) % (sweep.ways * stride)
        with loop(whole, start, step=sweep.ways * stride) as k:
            for way, sums in enumerate(sets):
                add_step(sums, k + way * stride)
        flat = [[total for row in sums for totals in row for total in totals] for sums in sets]
        for first, *others in zip(*flat, strict=True):
            for other in others:
                first.set(sweep.inputs.add(first, other))
        start = whole
    with loop(stop - (stride - 1), start, step=stride) as k:
        add_step(sets[0], k)
    return sets[0]


def _swapped(pairs: Value) -> Value:
    return shuffle(pairs, [lane ^ 1 for lane in range(pairs.type.count)])


@routine
def multiply_rows(sweep: Sweep, work: Work) -> None:
    work, lanes, format = work.private(), sweep.inputs, sweep.format
    offsets, a_step = range(0, sweep.across * sweep.lanes, sweep.lanes), work.shape.a.column_step
    with _tiles(sweep, work) as tile:
        masks = [lanes.sums.first(tile.columns * format.parts - offset) for offset in offsets]
        if sweep.loads is Loads.GATHERED:
            columns = [tile.b.column_step * minimum(tile.columns - 1, j) for j in range(sweep.columns)]
            places = [column + part * format.part_size for column in columns for part in range(format.parts)]

        def b_row(k: Value) -> list[Value]:
            run = tile.b.at(k, 0)
            if sweep.loads is Loads.GATHERED:
                elements = [(run + place).to(lanes.stored.element)[0] for place in places]
                return [lanes.widen(lanes.stored.of(elements[first : first + sweep.lanes])) for first in offsets]
            if sweep.loads is Loads.STREAMED:
                for offset in range(0, sweep.columns * format.size, CACHE_LINE):
                    (run + (offset + _AHEAD)).prefetch()
            return [
                lanes.load(run + offset * format.part_size, None if sweep.loads is Loads.PACKED else mask)
                for offset, mask in zip(offsets, masks, strict=True)
            ]

        def add_step(sums: Sums, k: Value) -> None:
            row, along = b_row(k), k * a_step
            for a_row, totals in zip(tile.a_rows, sums, strict=True):
                for part in range(format.parts):
                    scale = lanes.broadcast(a_row + along + part * format.part_size)
                    for total, values in zip(totals, row, strict=True):
                        total[part].set(lanes.multiply_add(scale, values, total[part]))

        sums = _sum_steps(sweep, tile.start, tile.stop, 1, add_step)
        if format.kind == "c":  # re(a) * b + i * im(a) * b
            signs = lanes.sums.of([-1, 1] * sweep.elements)
            for real, imaginary in (totals for row in sums for totals in row):
                real.set(fused(_swapped(imaginary), signs, real))
        _store_rows(sweep, tile, work.alpha, [[totals[0] for totals in row] for row in sums], masks)


def _store_rows(sweep: Sweep, tile: _Tile, alpha: Value, sums: list[list[Variable]], masks: list[Value]) -> None:
    lanes = Lanes(sweep.isa, sweep.output, sweep.lanes)
    output, vector_bytes = Output(lanes, alpha, tile.beta), sweep.lanes * sweep.output.part_size
    # A repeated row is stored twice, with the same values; so all of C is read before any is written.
    runs = [tile.c.at(minimum(tile.rows - 1, row), 0) for row in range(sweep.rows)]
    entries = [
        (run + index * vector_bytes, total, mask)
        for run, totals in zip(runs, sums, strict=True)
        for index, (total, mask) in enumerate(zip(totals, masks, strict=True))
    ]
    for _, total, _ in entries:
        total.set(output.scaled(total))
    with when(output.reads):
        for place, total, mask in entries:
            total.set(output.added(total, place, mask))
    with either(tile.columns == sweep.columns) as branches:
        for branch, whole in zip(branches, (True, False), strict=True):
            with branch:
                for place, total, mask in entries:
                    lanes.store(place, total, None if whole else mask)


def _across_lanes(lanes: Lanes, values: Value, keep: int) -> Value:
    """Sum a vector down to `keep` lanes. Registers stay full of real sums, since junk might raise a flag."""
    distance = values.type.count // 2
    while distance >= keep:
        width = max(distance, 16 // lanes.sums.size)
        values = lanes.add(shuffle(values, range(width)), shuffle(values, [lane ^ distance for lane in range(width)]))
        distance //= 2
    return shuffle(values, range(keep))


@routine
def multiply_dots(sweep: Sweep, work: Work) -> None:
    """Rows of A and columns of B must be runs in memory. C may have any strides."""
    work, lanes, format = work.private(), sweep.inputs, sweep.format
    single = Lanes(sweep.isa, sweep.output, format.parts)
    with _tiles(sweep, work) as tile:
        b_columns = [tile.b.at(0, minimum(tile.columns - 1, j)) for j in range(sweep.columns)]

        def add_step(sums: Sums, k: Number, mask: Value | None = None) -> None:
            columns = [lanes.load(column + k * format.size, mask, zeros=True) for column in b_columns]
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

        output, entries = Output(single, work.alpha, tile.beta), []
        for i, row in enumerate(sums):
            for j, totals in enumerate(row):
                total: Value = totals[0]
                if format.kind == "c":  # the lanes hold (re * re, im * im) and (re * im, im * re)
                    even, odd = (
                        [lane - lane % 2 + lane % 2 * sweep.lanes + side for lane in range(sweep.lanes)]
                        for side in (0, 1)
                    )
                    total = shuffle(totals[0], even, totals[1]) + shuffle(-totals[0], odd, totals[1])
                place = tile.c.at(minimum(tile.rows - 1, i), minimum(tile.columns - 1, j))
                entries.append((place, Variable(output.scaled(_across_lanes(lanes, total, format.parts)))))
        with when(output.reads):
            for place, entry in entries:
                entry.set(output.added(entry, place))
        for place, entry in entries:
            single.store(place, entry)
