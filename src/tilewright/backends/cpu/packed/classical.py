"""The classical micro-kernel: one multiply-add for each term."""

from tilewright.backends.cpu.packed import verdicts
from tilewright.backends.cpu.records import Survey
from tilewright.backends.cpu.tiles import Accumulators, Content, Tile
from tilewright.jit import Pointer, Record, Value, assembly, constant, fused, loop, routine, shuffle, spans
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
    survey: Survey

    def prefetch(self, tile: Tile, k: Value, steps: int) -> None:
        """Draw the upcoming memory into the cache as k advances, slowly enough to delay nothing."""
        for offset in range(0, steps * tile.prefetch_rate, CACHE_LINE):
            (self.upcoming + k * tile.prefetch_rate + offset).prefetch()


def _in_every_lane(tile: Tile, a: Pointer, i: int) -> Value:
    lanes = tile.vectors.lanes
    if tile.isa.name == "neon":  # it multiplies by one lane of a register, and has too few for eight broadcasts
        return shuffle(tile.vectors.load(a + i // lanes * lanes), [i % lanes] * lanes)
    return tile.vectors.broadcast(a + i)


def _multiply_add(tile: Tile, left: Value, right: Value, total: Value) -> Value:
    if tile.content.fold == 1:
        return fused(left, right, total)
    if "avx512vnni" not in tile.isa.features:
        # Left to itself, LLVM regroups the adds, and then runs out of registers.
        products = assembly("vpmaddwd $2, $1, $0", "=v,v,v", total.type, left, right)
        return assembly("vpaddd $1, $0, $0", "=v,v,0", total.type, products, total)
    # vpdpbusd takes one operand as unsigned, which changes nothing in the low byte that is kept.
    name = "vpdpbusd" if tile.content is Content.QUADS else "vpdpwssd"
    return assembly(f"{name} $2, $1, $0", "=v,v,v,0", total.type, left, right, total)


def add_step(tile: Tile, c: Accumulators, a: Pointer, b: Pointer) -> None:
    """c += the column of A at `a` times the row of B at `b`."""
    row = [tile.vectors.load(b + j * tile.vectors.lanes) for j in range(len(c[0]))]
    for i, totals in enumerate(c):
        scale = _in_every_lane(tile, a, i)
        for total, values in zip(totals, row, strict=True):
            total.set(_multiply_add(tile, scale, values, total))


@routine
def multiply_panels(tile: Tile, part: Tile, panels: Panels) -> Value:
    """One tile of C, or the `part` of it that an edge needs, held in registers while k runs over two panels.

    Like every micro-kernel, it returns one of the `verdicts`.
    """
    panels = panels.private()
    a, b, c = tile.a.elements(panels.a), tile.b.elements(panels.b), part.zeros()
    depth = (panels.depth + (tile.content.fold - 1)) // tile.content.fold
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
    return constant(verdicts.UNASKED)
