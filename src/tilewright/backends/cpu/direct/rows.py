"""The direct kernel whose vectors hold neighbouring columns of B and C. It broadcasts A, which may have any strides."""

from collections.abc import Callable
from dataclasses import replace

from tilewright.backends.cpu.direct.tiling import (
    DirectKernel,
    Loads,
    Sums,
    TileChunk,
    clamped,
    known_to,
    prefetch_a,
    run_ahead,
    sum_steps,
    tile_chunks,
)
from tilewright.backends.cpu.direct.writing import Column, write_columns
from tilewright.backends.cpu.formats import ComplexSums
from tilewright.backends.cpu.plans import Work
from tilewright.jit import Value, interleave, loop, routine, shuffle
from tilewright.jit.system import CACHE_LINE

_HALF = 16  # bytes of an AVX2 vector. A shuffle that stays within the halves is the quickest.

Masks = dict[int, Value | None]  # for each vector of a row, by its first lane


@routine
def multiply_rows(kernel: DirectKernel, work: Work) -> None:
    work = known_to(kernel, work)
    for tile in tile_chunks(kernel, work):
        _multiply_tile(work, tile)


def _multiply_tile(work: Work, tile: TileChunk) -> None:
    kernel, lanes, format = tile.kernel, tile.kernel.inputs, tile.kernel.format
    firsts = range(0, kernel.across * kernel.lanes, kernel.lanes)
    masks = {first: lanes.mask(tile.columns * format.parts - first) for first in firsts}
    b_row = _row_reader(work, tile, masks)

    def add_row(sums: Sums, k: Value, row: list[Value]) -> None:
        along = k * work.shape.a.column_step
        prefetch_a(work, tile, k)
        for a_row, totals in zip(tile.a_rows, sums, strict=True):
            for part in range(format.parts):
                scale = lanes.broadcast(a_row + along + part * format.part_size)
                for total, values in zip(totals, row, strict=True):
                    total[part].set(lanes.multiply_add(scale, values, total[part]))

    def add_step(sums: Sums, k: Value) -> None:
        add_row(sums, k, b_row(k))

    def add_steps(sums: Sums, k: Value) -> None:
        for step, values in enumerate(_transposed_rows(work, tile, k)):
            add_row(sums, k + step, [values])

    if kernel.prefetches_c:
        _prefetch_c(tile)
    if kernel.loads is Loads.TRANSPOSED:
        steps = _HALF // format.size
        sums = sum_steps(kernel, tile.start, tile.stop, steps, add_steps)
        with loop(tile.stop, tile.stop - (tile.stop - tile.start) % steps) as k:  # The last few are gathered.
            add_step(sums, k)
    else:
        sums = sum_steps(kernel, tile.start, tile.stop, 1, add_step)
    columns = _interleaved(tile, sums) if kernel.interleaves else _by_rows(work, tile, sums)
    write_columns(kernel.outputs(kernel.lanes), work.alpha, tile.beta, columns)


def _prefetch_c(tile: TileChunk) -> None:
    """Fetch a later tile's part of C. A wide C is written as several runs side by side, and a tall one as one run."""
    kernel = tile.kernel
    ahead = run_ahead(kernel.isa, side_by_side=kernel.goes_down_first)
    for i in range(kernel.rows):
        for offset in range(0, kernel.columns * kernel.output.size, CACHE_LINE):
            (tile.c.at(i, 0) + (ahead + offset)).prefetch()


def _row_reader(work: Work, tile: TileChunk, masks: Masks) -> Callable[[Value], list[Value]]:
    """What loads the tile's part of row k of B."""
    kernel, lanes, format = tile.kernel, tile.kernel.inputs, tile.kernel.format
    gathers = kernel.loads in (Loads.GATHERED, Loads.TRANSPOSED)
    if gathers:
        columns = [tile.b.column_step * clamped(j, tile.columns) for j in range(kernel.columns)]
        places = [column + part * format.part_size for column in columns for part in range(format.parts)]

    def read(k: Value) -> list[Value]:
        run = tile.b.at(k, 0)
        if gathers:
            elements = [(run + place).to(lanes.stored.element)[0] for place in places]
            return [lanes.widen(lanes.stored.of(elements[first : first + kernel.lanes])) for first in masks]
        if kernel.prefetches_b:
            for offset in range(0, kernel.columns * format.size, CACHE_LINE):
                (run + (work.ahead + offset)).prefetch()
        padded = kernel.loads is Loads.PACKED
        return [lanes.load(run + first * format.part_size, None if padded else mask) for first, mask in masks.items()]

    return read


def _transposed_rows(work: Work, tile: TileChunk, k: Value) -> list[Value]:
    """The next few rows of a tile that is one vector wide. Each half of the vector is transposed by itself."""
    kernel, size = tile.kernel, tile.kernel.format.size
    half = replace(kernel.inputs.stored, lanes=_HALF // size)
    count, lanes = half.lanes, kernel.lanes
    runs = [half.load(tile.b.at(k, clamped(j, tile.columns))) for j in range(lanes)]
    # The columns follow each other if they are prefetched, and each step uses as many bytes as one vector has.
    for offset in range(0, lanes * _HALF if kernel.prefetches_b else 0, CACHE_LINE):
        (tile.b.data + (k * (lanes * size) + work.ahead + offset)).prefetch()
    rows = [shuffle(low, range(lanes), high) for low, high in zip(runs[:count], runs[count:], strict=True)]
    # As in `interleave`, each round zips the first lanes of two vectors, and then their last ones.
    firsts = [start + lane + side for start in (0, count) for lane in range(count // 2) for side in (0, lanes)]
    zipped = firsts, [lane + count // 2 for lane in firsts]
    for _ in range(count.bit_length() - 1):
        pairs = zip(rows[: count // 2], rows[count // 2 :], strict=True)
        rows = [shuffle(left, picks, right) for left, right in pairs for picks in zipped]
    return rows


def _by_rows(work: Work, tile: TileChunk, sums: Sums) -> list[Column]:
    kernel, columns = tile.kernel, []
    joined = ComplexSums(kernel.inputs.sums, work.a_sign, work.b_sign) if kernel.format.kind == "c" else None
    runs = [tile.c.at(clamped(i, tile.rows), 0) for i in range(kernel.rows)]
    for across in range(kernel.across):
        first = across * kernel.lanes
        places = [run + first * kernel.output.part_size for run in runs]
        totals = [joined(*row[across]) if joined else row[across][0] for row in sums]
        columns.append(Column(tile.columns * kernel.format.parts - first, list(zip(places, totals, strict=True))))
    return columns


def _interleaved(tile: TileChunk, sums: Sums) -> list[Column]:
    """The whole tile is one run of C."""
    kernel, columns = tile.kernel, []
    for across in range(kernel.across):
        for number, values in enumerate(interleave([row[across][0] for row in sums])):
            first = (across * kernel.rows + number) * kernel.lanes
            place = tile.c.data + first * kernel.output.size
            columns.append(Column(tile.columns * kernel.rows - first, [(place, values)]))
    return columns
