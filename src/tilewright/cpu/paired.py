"""The paired micro-kernel: three steps of k in the time of two, on cores with add pipes beside their FMA pipes.

Winograd's identity (1968) turns two products into two adds and one product:

    a0*b0 + a1*b1 = (a0 + b1)*(a1 + b0) - a0*a1 - b0*b1
                  = (b1 - a0)*(a1 - b0) + a0*a1 + b0*b1

The last two terms belong to one row of A or one column of B, so `guard` sums them once for each panel.
A *triple* is one pair and one plain multiply-add: two adds and two FMAs, which keeps all four pipes busy.

Two things keep the extra terms from costing accuracy. Triples alternate between the two forms, so that the terms
cancel even in data with a mean. And the accumulators start afresh every `CHUNK` steps, so that they stay small.
"""

from tilewright.cpu.classical import add_step
from tilewright.cpu.tiles import Accumulators, Tile
from tilewright.cpu.tuning import Form
from tilewright.jit import Pointer, Value, assembly, loop, routine, spans

ROUND = 6  # steps in two triples, one of each form
CHUNK = 8 * ROUND


class _Instructions:
    """Single x86 instructions. Left to itself, LLVM hoists the broadcasts and copies accumulators, for 15% less."""

    def __init__(self, tile: Tile, form: Form, a: Pointer) -> None:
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


def _add_triple(tile: Tile, do: _Instructions, c: Accumulators, b: Pointer, first: int, join: str) -> None:
    """Steps `first` to `first + 2`. With `vsub` the pair is (b1 - a0)*(b0 - a1), and is subtracted."""
    b0, b1 = (tile.b.step(b + (first + step) * tile.nr) for step in (0, 1))
    for i, totals in enumerate(c):
        a0, a1 = (do.element((first + step) * tile.mr + i) for step in (0, 1))
        for j, total in enumerate(totals):
            left, right = do(join, b1[j], a0), do(join, b0[j], a1)
            total.set(do("vfmadd231" if join == "vadd" else "vfnmadd231", left, right, total))
    b2 = tile.b.step(b + (first + 2) * tile.nr)
    for i, totals in enumerate(c):
        a2 = do.element((first + 2) * tile.mr + i)
        for j, total in enumerate(totals):
            total.set(do("vfmadd231", b2[j], a2, total))


@routine
def multiply_pairs(tile: Tile, form: Form, a: Pointer, b: Pointer, depth: Value, result: Pointer) -> None:
    """One tile of the product of two panels, with the terms that belong to one line still in it."""
    a, b, vectors = tile.a.elements(a), tile.b.elements(b), tile.vectors
    rounds = depth - depth % ROUND
    c = tile.zeros()
    with loop(depth, rounds) as k:
        add_step(tile, c, a + k * tile.mr, b + k * tile.nr)
    for place, total in tile.places(result, c):
        vectors.store(place, total)

    with spans(rounds, CHUNK) as (start, steps):
        c = tile.zeros()
        with loop(start + steps, start, step=ROUND) as k:
            do, b_k = _Instructions(tile, form, a + k * tile.mr), b + k * tile.nr
            _add_triple(tile, do, c, b_k, 0, "vadd")
            _add_triple(tile, do, c, b_k, 3, "vsub")
        for place, total in tile.places(result, c):
            vectors.store(place, vectors.load(place) + total)
