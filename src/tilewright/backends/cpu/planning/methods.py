"""A method is a way to compute one product on one thread, with its blocks and a rough cost, so that the cheapest wins.

The packed method is here, and the others are in `direct_methods`.

Costs are in cycles of a core that starts two multiply-adds and two loads in each. The method and its depths decide
the order of the sums, so they may not depend on the number of threads, nor on the strides within one matrix of C.
"""

from typing import NamedTuple

from tilewright.backends.cpu import tuning
from tilewright.backends.cpu.direct.stacks import StackKernel
from tilewright.backends.cpu.direct.tiling import DirectKernel
from tilewright.backends.cpu.formats import FLOAT16, Format
from tilewright.backends.cpu.packed import classical, paired
from tilewright.backends.cpu.planning.problem import Problem, even_size, round_up
from tilewright.backends.cpu.tiles import Content, Order, Tile
from tilewright.machine.instruction_sets import InstructionSet

SHALLOW = 32  # up to this depth every method but `dots` sums a real product in the same order
_LEAST_PAIRED_DEPTH, _LEAST_PAIRED_SIDE = 240, 128  # below these the guard costs more than pairing saves


class Context(NamedTuple):
    isa: InstructionSet
    core: tuning.Core
    l2_bytes: int
    arithmetic: str
    hot: bool  # whether the product has run long enough to repay a kernel of its own


class Method(NamedTuple):
    cycles: float
    kernel: Tile | DirectKernel | StackKernel
    kc: int  # the depth of a slice
    most_columns: int  # in a block of B
    form: tuning.Pairing | None = None  # of the paired kernel, if the guard may choose it
    chunk: int = 0  # for a direct kernel, as in its `Work`
    ahead: int = 0

    @property
    def dots(self) -> bool:
        return isinstance(self.kernel, DirectKernel) and self.kernel.dots


def packing_cycles(order: Order, size: int, lines: int, depth: int) -> float:
    if order is Order.COLUMNS:
        return 100 + lines * depth * max(size / 40, 2 / lines)
    if order is Order.ROWS:
        return 100 + lines * round_up(depth, min(64 // size, 16)) * max(size / 16, 0.2)
    return 100 + lines * (depth * 1.1 + 3)


def memory_cycles(problem: Problem, context: Context) -> tuple[float, float]:
    """To read one A and one B, for each that is too large to have stayed in the cache."""
    sizes = (rows * columns * problem.format.size for rows, columns in ((problem.m, problem.k), (problem.k, problem.n)))
    stacks = (problem.count if x.stack else 1 for x in (problem.a, problem.b))
    a, b = (size / 10 if size * count > 8 * context.l2_bytes else 0 for size, count in zip(sizes, stacks, strict=True))
    return a, b


def _content(format: Format, isa: InstructionSet) -> Content:
    if not format.integer:
        return Content.HALF if format is FLOAT16 else Content.FLOAT
    if format.size > 2 or isa.architecture != "x86_64":
        return Content.INTEGER
    return Content.QUADS if format.size == 1 and "avx512vnni" in isa.features else Content.PAIRS


def why_unpaired(problem: Problem, context: Context) -> str:
    """What keeps the paired kernel from a packed product, whatever its data; or nothing."""
    parts = problem.format.parts
    if context.arithmetic == "classical":
        return "the arithmetic is classical"
    if problem.format.integer:
        return "only floating-point products are paired"
    if context.isa.name not in context.core.paired:
        return f"pairing is not known to pay on this CPU with {context.isa.name}"
    if problem.k * parts < _LEAST_PAIRED_DEPTH or min(problem.m, problem.n * parts) < _LEAST_PAIRED_SIDE:
        return f"pairing pays from {_LEAST_PAIRED_SIDE} rows and columns and a depth of {_LEAST_PAIRED_DEPTH}"
    return ""


def packed(problem: Problem, context: Context) -> Method:
    """BLIS's way, with both operands packed."""
    format, isa, core, content = problem.format, context.isa, context.core, _content(problem.format, context.isa)
    size, parts = format.sum_size, format.parts
    m, k, n = problem.m, problem.k * parts, problem.n * parts
    form = None if why_unpaired(problem, context) else core.paired[isa.name]
    mr, vectors = (tuning.PAIRED_TILES if form else tuning.CLASSICAL_TILES)[isa.name]
    tile = Tile(isa, size, mr, vectors * isa.vector_bytes // size, content)
    # B's block must hold four panels: it takes that many tiles to prefetch the next panel of A.
    room = int(context.l2_bytes * core.l2_fraction) // size
    depth = min(core.depth, max(room // (4 * tile.nr), classical.CHUNK))
    kc = even_size(k, depth * content.fold, paired.ROUND * content.fold)
    most_columns = room * content.fold // kc

    entries = round_up(m, mr // 2) * round_up(n, tile.vectors.lanes)
    cycles = entries * (k / content.fold / (2.5 if form else 2) / tile.vectors.lanes + 170 / (tile.mr * tile.nr)) + 500
    cycles += 0.35 * (m + n) * k if form else 0  # for the guard to examine the panels
    for steps, lines, width in ((problem.a, m, tile.mr), (problem.b.transposed, problem.n, tile.nr // parts)):
        cycles += packing_cycles(steps.order(format.size), format.size, round_up(lines, width), problem.k) * (
            1 if format.size == size else 2
        )
    a_memory, b_memory = memory_cycles(problem, context)  # packing hides none of it
    cycles += a_memory * (2 if problem.a.order(format.size) is Order.COLUMNS else 1) + b_memory
    return Method(cycles, tile, kc // parts, most_columns // parts, form)
