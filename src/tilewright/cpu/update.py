"""Add a finished tile into C: c = alpha * tile + beta * c, where beta = 0 means that c is not read."""

from tilewright.cpu.packing import Block, pack
from tilewright.cpu.records import Matrix
from tilewright.cpu.tiles import Order, Tile
from tilewright.jit import (
    Pointer,
    Real,
    Record,
    Value,
    Variable,
    Vectors,
    constant,
    either,
    loop,
    routine,
    select,
    stack_array,
)


class Target(Record):
    """The part of C that one tile covers."""

    c: Matrix
    rows: Value
    columns: Value
    alpha: Real
    beta: Real


@routine
def update(tile: Tile, order: Order, watching: bool, result: Pointer, target: Target) -> Value:
    """Returns 1 if it is `watching` and wrote a value that is not finite, else 0."""
    target = target.private()
    if order is Order.COLUMNS:
        result = _transposed(tile, result, target.rows)
        tile = tile.transposed
        target.update(c=target.c.transposed(), rows=target.columns, columns=target.rows)
    vectors = Vectors(tile.size, 1) if order is Order.SCATTERED else tile.vectors
    result, c = tile.b.elements(result), target.c
    alpha, beta = (vectors.full(factor.convert(vectors.element)) for factor in (target.alpha, target.beta))
    poison = Variable(vectors.full(0))

    def combine(place: Pointer, product: Pointer, reads: bool, lanes: Value | None = None) -> None:
        value, mask = alpha * vectors.load(product), None if lanes is None else vectors.first(lanes)
        if reads and mask is None:
            value = value + beta * vectors.load(place)
        elif reads and mask is not None:  # the lanes beyond C compute 0 + beta * 1, which raises no flag
            value = select(mask, value, 0) + beta * vectors.load_masked(place, mask, vectors.full(1))
        if watching:
            poison.add(value - value)
        vectors.store(place, value) if mask is None else vectors.store_masked(place, mask, value)

    def combine_all(reads: bool) -> None:
        if order is Order.SCATTERED:
            with loop(target.rows) as i, loop(target.columns) as j:
                combine(c.at(i, j), result + i * tile.nr + j, reads)
            return
        with either(target.columns == tile.nr) as (whole, edge):
            with whole, loop(target.rows) as i:
                row, products = tile.b.elements(c.at(i, 0)), result + i * tile.nr
                for offset in tile.b.vector_offsets:
                    combine(row + offset, products + offset, reads)
            with edge, loop(target.rows) as i, loop(target.columns, step=vectors.lanes) as j:
                combine(c.at(i, j), result + i * tile.nr + j, reads, target.columns - j)

    with either(target.beta == 0) as (overwrite, add):
        with overwrite:
            combine_all(reads=False)
        with add:
            combine_all(reads=True)
    return select(vectors.every(poison == 0), 0, 1) if watching else constant(0)


def _transposed(tile: Tile, result: Pointer, rows: Value) -> Pointer:
    """Packing the rows of a tile as one panel transposes it."""
    transposed = stack_array(tile.vectors.element, tile.mr * tile.nr)
    source = Matrix.local(data=result, row_step=tile.nr * tile.size, column_step=tile.size)
    pack(
        tile.a,
        Order.ROWS,
        False,
        Block.local(source=source, lines=rows, depth=tile.nr, panels=transposed, panel_step=0),
    )
    return transposed
