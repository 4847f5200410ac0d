"""Add a finished tile into C."""

from tilewright.backends.cpu.formats import ComplexSums, Format, Lanes, Output
from tilewright.backends.cpu.packing import Block, pack
from tilewright.backends.cpu.records import Matrix
from tilewright.backends.cpu.tiles import Order, Tile
from tilewright.jit import Pointer, Real, Record, Value, either, loop, minimum, routine, stack_array


class Target(Record):
    """The part of C that one tile covers."""

    c: Matrix
    rows: Value
    columns: Value  # This and the next two count real numbers, of which a complex one is two.
    start: Value  # the columns of its first row that lie in the triangle; see `records.columns_in`
    stop: Value
    alpha: Real
    beta: Real
    alpha_imaginary: Real
    beta_imaginary: Real
    a_sign: Real  # of the operands' imaginary parts
    b_sign: Real


@routine
def update(tile: Tile, format: Format, order: Order, result: Pointer, target: Target) -> None:
    """`order` is ROWS or COLUMNS."""
    target = target.private()
    if order is Order.COLUMNS:
        result, tile = _transposed(tile, result, target.rows), tile.transposed
        target.update(c=target.c.transposed(), rows=target.columns, columns=target.rows)
        target.update(start=1 - target.stop, stop=1 - target.start)
    vectors, result, lanes = tile.vectors, tile.b.elements(result), Lanes(tile.isa, format, tile.vectors.lanes)
    imaginary = (target.alpha_imaginary, target.beta_imaginary) if format.kind == "c" else None
    output = Output(lanes, target.alpha, target.beta, imaginary)
    joined = ComplexSums(vectors, target.a_sign, target.b_sign) if format.kind == "c" else None

    def combine(i: Value, j: Value | int, reads: bool, mask: Value | None = None) -> None:
        sums = [vectors.load(result + (i * format.parts + part) * tile.nr + j) for part in range(format.parts)]
        if vectors.integer and not format.integer:
            sums = [sums[0].convert(lanes.sums.type)]
        place, values = target.c.at(i, 0) + j * format.part_size, output.scaled(joined(*sums) if joined else sums[0])
        lanes.store(place, output.added(values, place, mask) if reads else values, mask)

    is_whole = (target.columns == tile.nr) & (target.start + tile.mr <= format.parts) & (target.stop >= tile.nr)
    with either(output.reads) as branches:
        for branch, reads in zip(branches, (True, False), strict=True):
            with branch, either(is_whole) as (whole, edge):
                with whole, loop(target.rows) as i:
                    for offset in tile.b.vector_offsets:
                        combine(i, offset, reads)
                with edge, loop(target.rows) as i, loop(target.columns, step=vectors.lanes) as j:
                    start, stop = (
                        target.start + i * format.parts,
                        minimum(target.stop + i * format.parts, target.columns),
                    )
                    combine(i, j, reads, vectors.first(stop - j) & ~vectors.first(start - j))


def _transposed(tile: Tile, result: Pointer, rows: Value) -> Pointer:
    """Packing the rows of a tile as one panel transposes it."""
    transposed = stack_array(tile.vectors.element, tile.mr * tile.nr)
    source = Matrix.local(data=result, row_step=tile.nr * tile.size, column_step=tile.size)
    block = Block.local(source=source, lines=rows, depth=tile.nr, panels=transposed, panel_step=0)
    pack(tile.a, Order.ROWS, block)
    return transposed
