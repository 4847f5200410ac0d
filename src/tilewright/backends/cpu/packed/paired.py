"""The paired micro-kernel: three steps of k in the time of two, on cores with add pipes beside their FMA pipes.

Winograd's identity (1968) turns two products into two adds and one product:

    a0*b0 + a1*b1 = (a0 + b1)*(a1 + b0) - a0*a1 - b0*b1
                  = (b1 - a0)*(a1 - b0) + a0*a1 + b0*b1

The last two terms belong to one row of A or one column of B, so they are summed once for each panel, as its
*corrections*.
A *triple* is one pair and one plain multiply-add: two adds and two FMAs, which keeps all four pipes busy.

Two things keep the extra terms from costing accuracy. Triples alternate between the two forms, so that the terms
cancel even in data with a mean. And each *chunk* of steps is summed by itself, from its own corrections, so that
the accumulators stay small.
"""

import functools
from typing import NamedTuple

from tilewright.backends.cpu.packed.classical import Panels, add_step
from tilewright.backends.cpu.tiles import Accumulators, Tile
from tilewright.backends.cpu.tuning import Pairing
from tilewright.jit import Pointer, Value, Variable, assembly, loop, maximum, spans

ROUND = 6  # steps in two triples, one of each form
MOST_CHUNKS = 24  # short ones in a slice
LONG = 3  # short chunks in a long one


class Chunks(NamedTuple):
    steps: Value
    a_corrections: Pointer  # for each chunk, a number for each line
    b_corrections: Pointer


def short_chunk(depth: Value) -> Value:
    """Its steps. Starting a chunk takes about as long as three steps do."""
    return maximum((depth + (MOST_CHUNKS * ROUND - 1)) // (MOST_CHUNKS * ROUND), 2) * ROUND


class _Instructions:
    """Single x86 instructions. Left to itself, LLVM hoists the broadcasts and copies accumulators, for 15% less."""

    def __init__(self, tile: Tile, form: Pairing, a: Pointer) -> None:
        self.tile, self.form, self.a = tile, form, a
        self.suffix = "ps" if tile.size == 4 else "pd"

    def element(self, offset: int) -> Value | int:
        """An element of A as an operand: a register that holds it in every lane, or just its offset."""
        return offset if self.form == "embedded" else self.tile.vectors.broadcast(self.a + offset)

    def __call__(self, name: str, left: Value, right: Value | int, *total: Value) -> Value:
        operand, constraint = "$2", "v"
        if isinstance(right, int):
            operand, constraint = f"{right * self.tile.size}($2){{1to{self.tile.vectors.lanes}}}", "r"
        text, constraints = f"{name}{self.suffix} {operand}, $1, $0", f"=v,v,{constraint}" + ",0" * len(total)
        return assembly(text, constraints, left.type, left, self.a if isinstance(right, int) else right, *total)


def _add_round(tile: Tile, do: _Instructions, c: Accumulators, b: Pointer) -> None:
    """Two triples. With `vsub` the second pair is (b1 - a0)*(b0 - a1), and is subtracted.

    Every entry of every tile takes its steps in the same order, so that equal lines give equal bits.
    """
    b_row = functools.cache(lambda step: tile.b.step(b + step * tile.nr)[: len(c[0])])

    def pair(first: int, i: int) -> None:
        a0, a1 = (do.element((first + step) * tile.mr + i) for step in (0, 1))
        join, accumulate = ("vsub", "vfnmadd231") if first else ("vadd", "vfmadd231")
        for total, b0, b1 in zip(c[i], b_row(first), b_row(first + 1), strict=True):
            total.set(do(accumulate, do(join, b1, a0), do(join, b0, a1), total))

    def plain(first: int, i: int) -> None:
        a2 = do.element((first + 2) * tile.mr + i)
        for total, b2 in zip(c[i], b_row(first + 2), strict=True):
            total.set(do("vfmadd231", b2, a2, total))

    # An even mix of adds and FMAs is best, each accumulator's two FMAs far apart. So the plain steps follow half the
    # rows behind the pairs, if there are registers for a third row of B. Otherwise they follow each triple's pairs.
    mixed, waiting = tile.isa.registers >= (len(c) + 3) * len(c[0]) + 4, list[tuple[int, int]]()
    for first in (0, 3):
        for i in range(len(c)):
            pair(first, i)
            waiting.append((first, i))
            if mixed and len(waiting) > len(c) // 2:
                plain(*waiting.pop(0))
        while waiting and (first or not mixed):
            plain(*waiting.pop(0))


def multiply_pairs(tile: Tile, part: Tile, form: Pairing, panels: Panels, chunks: Chunks) -> Accumulators:
    """One tile of the product of two panels, or the `part` of it that an edge needs."""
    a, b, depth, vectors = tile.a.elements(panels.a), tile.b.elements(panels.b), panels.depth, tile.vectors
    rounds, c, chunk = depth - depth % ROUND, part.zeros(), Variable(0)
    with loop(depth, rounds) as k:
        add_step(tile, c, a + k * tile.mr, b + k * tile.nr)
    with spans(rounds, chunks.steps) as (start, steps), tile.set_aside(c, panels.result):
        rows, columns = chunks.a_corrections + chunk * tile.mr, tile.b.step(chunks.b_corrections + chunk * tile.nr)
        for i, totals in enumerate(c):
            row = vectors.broadcast(rows + i)
            for total, column in zip(totals, columns, strict=False):
                total.set(row + column)
        with loop(start + steps, start, step=ROUND) as k:
            do, b_k = _Instructions(tile, form, a + k * tile.mr), b + k * tile.nr
            panels.prefetch(tile, k, ROUND)
            _add_round(tile, do, c, b_k)
        chunk.add(1)
    return c
