"""The direct kernel whose vectors hold neighbouring steps of k. It suits long rows of A against very few columns.

At the end, each entry of C is the sum of the lanes of one vector. Many vectors are summed together: each round adds
the halves of two and keeps the results in one, so an entry costs one add and two shuffles, however many the lanes.
"""

from tilewright.backends.cpu.direct.tiling import (
    DirectKernel,
    Sums,
    TileChunk,
    clamped,
    known_to,
    prefetch_a,
    sum_steps,
    tile_chunks,
)
from tilewright.backends.cpu.direct.writing import Column, write_columns
from tilewright.backends.cpu.formats import Lanes, alternating, swapped
from tilewright.backends.cpu.plans import Work
from tilewright.jit import FLOAT64, Number, Value, constant, every_lane, routine, shuffle, when

Place = tuple[int, int]  # a row and a column of the tile


@routine
def multiply_dots(kernel: DirectKernel, work: Work) -> None:
    """Rows of A and columns of B must be runs in memory. C may have any strides."""
    work = known_to(kernel, work)
    for tile in tile_chunks(kernel, work):
        _write(work, tile, _multiply_tile(work, tile))


def _multiply_tile(work: Work, tile: TileChunk) -> dict[Place, Value]:
    kernel, lanes, format = tile.kernel, tile.kernel.inputs, tile.kernel.format
    b_columns = [tile.b.at(0, clamped(j, tile.columns)) for j in range(kernel.columns)]

    def add_step(sums: Sums, k: Number, mask: Value | None = None) -> None:
        columns = [lanes.load(column + k * format.size, mask, zeros=True) for column in b_columns]
        prefetch_a(work, tile, k)
        factors = [[values, swapped(values)] if format.kind == "c" else [values] for values in columns]
        for a_row, row in zip(tile.a_rows, sums, strict=True):
            values = lanes.load(a_row + k * format.size, mask, zeros=True)
            for totals, others in zip(row, factors, strict=True):
                for total, other in zip(totals, others, strict=True):
                    total.set(lanes.multiply_add(values, other, total))

    sums = sum_steps(kernel, tile.start, tile.stop, kernel.elements, add_step)
    rest = (tile.stop - tile.start) % kernel.elements
    with when(rest != 0):
        add_step(sums, tile.stop - rest, lanes.sums.first(rest * format.parts))
    return {
        (i, j): _complex_terms(work, lanes, *totals) if format.kind == "c" else totals[0]
        for i, row in enumerate(sums)
        for j, totals in enumerate(row)
    }


def _complex_terms(work: Work, lanes: Lanes, straight: Value, crossed: Value) -> Value:
    """Complex products, from lanes that hold (re * re, im * im) and (re * im, im * re)."""
    count = straight.type.count
    straight *= alternating(lanes.sums, constant(1, FLOAT64), -work.a_sign * work.b_sign)
    crossed *= alternating(lanes.sums, work.b_sign, work.a_sign)
    firsts = [lane for pair in range(0, count, 2) for lane in (pair, count + pair)]
    return shuffle(straight, firsts, crossed) + shuffle(straight, [lane + 1 for lane in firsts], crossed)


def _across_lanes(lanes: Lanes, vectors: list[Value]) -> Value:
    """The sum of each vector's elements, side by side. Spare lanes repeat real sums, since junk might raise a flag."""
    width = lanes.count  # of what is left of each
    while width > lanes.format.parts:
        width, alone = width // 2, len(vectors) == 1
        count = vectors[0].type.count
        lows = [lane for lane in range(2 * count) if not lane & width]
        lows = lows[: max(count // 2, 16 // lanes.sums.size)] if alone else lows
        pairs, highs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False), [lane + width for lane in lows]
        vectors = [every_lane(lanes.add(shuffle(x, lows, y), shuffle(x, highs, y))) for x, y in pairs]
    return vectors[0]


def _runs(kernel: DirectKernel, places: list[Place]) -> list[list[Place]]:
    """The entries, grouped by those that are known to follow each other in C and fit in a vector."""
    if not kernel.exact:
        return [[place] for place in places]
    row_step, column_step = kernel.exact.c
    runs: list[list[Place]] = []
    end = None
    for offset, place in sorted((i * row_step + j * column_step, (i, j)) for i, j in places):
        if offset != end or len(runs[-1]) == kernel.elements:
            runs.append([])
        runs[-1].append(place)
        end = offset + kernel.output.size
    return runs


def _write(work: Work, tile: TileChunk, sums: dict[Place, Value]) -> None:
    kernel, parts, columns = tile.kernel, tile.kernel.format.parts, []
    runs = _runs(kernel, list(sums))
    longest = 1 << (max(map(len, runs)) - 1).bit_length()
    # LLVM would fill a register that two floats leave half empty with junk.
    output = kernel.outputs(max(longest * parts, 16 // kernel.inputs.sums.size) if longest > 1 else parts)
    together = kernel.elements // longest
    for first in range(0, len(runs), together):
        group = runs[first : first + together]
        totals, lane = _across_lanes(kernel.inputs, [sums[place] for run in group for place in run]), 0
        for run in group:
            (i, j), count = run[0], len(run) * parts
            values = shuffle(totals, [lane + each % count for each in range(output.count)])
            columns.append(Column(count, [(tile.c.at(clamped(i, tile.rows), clamped(j, tile.columns)), values)]))
            lane += count
    write_columns(output, work.alpha, tile.beta, columns)
