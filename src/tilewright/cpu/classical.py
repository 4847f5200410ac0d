"""The classical micro-kernel: one multiply-add for each term."""

from tilewright.cpu.tiles import Accumulators, Tile
from tilewright.jit import Pointer, Record, Value, constant, loop, routine, spans
from tilewright.jit.system import CACHE_LINE

_UNROLL = 4
CHUNK = 256  # steps that are summed by themselves; a whole slice would be less accurate than OpenBLAS's short ones


class Panels(Record):
    """What a micro-kernel works on."""

    a: Pointer
    b: Pointer
    depth: Value
    result: Pointer  # where it stores the tile, row by row
    upcoming: Pointer  # memory that later tiles will need

    def prefetch(self, tile: Tile, k: Value, steps: int) -> None:
        """Draw the upcoming memory into the cache as k advances, slowly enough to delay nothing."""
        for offset in range(0, steps * tile.prefetch_rate, CACHE_LINE):
            (self.upcoming + k * tile.prefetch_rate + offset).prefetch()


def add_step(tile: Tile, c: Accumulators, a: Pointer, b: Pointer) -> None:
    """c += the column of A at `a` times the row of B at `b`."""
    row = [tile.vectors.load(b + j * tile.vectors.lanes) for j in range(len(c[0]))]
    for i, totals in enumerate(c):
        scale = tile.vectors.broadcast(a + i)
        for total, values in zip(totals, row, strict=True):
            total.add_product(scale, values)


@routine
def multiply_panels(tile: Tile, part: Tile, panels: Panels) -> Value:
    """One tile of C, or the `part` of it that an edge needs, held in registers while k runs over two panels.

    Like every micro-kernel, it returns 1 if it used the paired scheme.
    """
    panels = panels.private()
    a, b, depth, c = tile.a.elements(panels.a), tile.b.elements(panels.b), panels.depth, part.zeros()
    unrolled = depth - depth % _UNROLL
    with spans(unrolled, CHUNK) as (start, steps), tile.set_aside(c, panels.result):
        with loop(start + steps, start, step=_UNROLL) as k:
            a_k, b_k = a + k * tile.mr, b + k * tile.nr
            panels.prefetch(tile, k, _UNROLL)
            for step in range(_UNROLL):
                add_step(tile, c, a_k + step * tile.mr, b_k + step * tile.nr)
    with loop(depth, unrolled) as k:
        add_step(tile, c, a + k * tile.mr, b + k * tile.nr)
    for place, total in tile.places(panels.result, c):
        tile.vectors.store(place, total)
    return constant(0)
