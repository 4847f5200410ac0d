"""The ways to compute one product on one thread, each with its blocks and a rough cost, so that the cheapest can win.

Costs are in cycles of a core that starts two multiply-adds and two loads in each. Nothing here may depend on the
number of threads, or on the strides of C, since the method and its depths decide the order of the sums.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tilewright.cpu import classical, paired, tuning
from tilewright.cpu.direct import Loads, Sweep
from tilewright.cpu.formats import FLOAT16, Format
from tilewright.cpu.problem import Problem, even_size, pieces, round_up
from tilewright.cpu.stacks import Batch, Layout
from tilewright.cpu.tiles import Content, Order, Tile
from tilewright.machine.instruction_sets import InstructionSet

SHALLOW = 32  # up to this depth every method sums a real matrix product in the same order
_LEAST_PAIRED_DEPTH, _LEAST_PAIRED_SIDE = 240, 128  # below these the guard costs more than pairing saves
_SPECIAL_WORK = 200_000  # multiply-adds below which a few general kernels serve, since no other would repay its compile


class Context(NamedTuple):
    isa: InstructionSet
    core: tuning.Core
    l2_bytes: int
    arithmetic: str


class Method(NamedTuple):
    cycles: float
    kernel: Tile | Sweep | Batch
    kc: int  # the depth of a slice
    most_columns: int  # in a block of B
    form: tuning.Form | None = None  # of the paired kernel, if the guard may choose it
    chunk: int = 0  # for a direct kernel, as in its `Work`
    ahead: int = 0


def _packing_cycles(order: Order, size: int, lines: int, depth: int) -> float:
    if order is Order.COLUMNS:
        return 100 + lines * depth * max(size / 40, 2 / lines)
    if order is Order.ROWS:
        return 100 + lines * round_up(depth, min(64 // size, 16)) * max(size / 16, 0.2)
    return 100 + lines * (depth * 1.6 + 6)


def _memory_cycles(problem: Problem, context: Context) -> tuple[float, float]:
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


def packed(problem: Problem, context: Context) -> Method:
    """BLIS's way, with both operands packed."""
    format, isa, core, content = problem.format, context.isa, context.core, _content(problem.format, context.isa)
    size, parts = format.sum_size, format.parts
    m, k, n = problem.m, problem.k * parts, problem.n * parts
    pairs = context.arithmetic != "classical" and not format.integer
    form = core.paired.get(isa.name) if pairs and k >= _LEAST_PAIRED_DEPTH and min(m, n) >= _LEAST_PAIRED_SIDE else None
    mr, vectors = (tuning.PAIRED_TILES if form else tuning.CLASSICAL_TILES)[isa.name]
    tile = Tile(isa, size, mr, vectors * isa.vector_bytes // size, content)
    kc = even_size(k, core.depth * content.fold, paired.ROUND * content.fold)
    most_columns = int(context.l2_bytes * core.l2_fraction) * content.fold // (kc * size)

    entries = round_up(m, mr // 2) * round_up(n, tile.vectors.lanes)
    cycles = entries * (k / content.fold / (2.6 if form else 2) / tile.vectors.lanes + 120 / (tile.mr * tile.nr)) + 500
    for steps, lines, width in ((problem.a, m, tile.mr), (problem.b.transposed, problem.n, tile.nr // parts)):
        cycles += _packing_cycles(steps.order(format.size), format.size, round_up(lines, width), problem.k) * (
            1 if format.size == size else 2
        )
    a_memory, b_memory = _memory_cycles(problem, context)  # packing hides none of it
    cycles += a_memory * (2 if problem.a.order(format.size) is Order.COLUMNS else 1) + b_memory
    return Method(cycles, tile, kc // parts, most_columns // parts, form)


def is_tiny(shape: Any, size: Any) -> Any:
    """Whether `general_sweep` serves without a plan. It takes a `Shape` in Python or in generated code."""
    small = (shape.count <= 8) & (shape.m <= 32) & (shape.k <= SHALLOW) & (shape.n <= 32)
    runs = (shape.n == 1) | ((shape.b.column_step == size) & (shape.c.column_step == size))
    return small & runs & ((shape.count * shape.m * shape.k <= 256) | ((shape.count == 1) & (shape.n * size > 96)))


def general_sweep(format: Format, isa: InstructionSet) -> Sweep:
    lanes = isa.vector_bytes // format.sum_size
    return Sweep(isa, format, format, False, lanes, 4, 2 // format.parts, 1, Loads.IN_PLACE, 1)


def direct(problem: Problem, context: Context) -> Iterator[Method]:
    """The direct methods that can do the product this way round."""
    size, special = problem.format.size, problem.count * problem.m * problem.k * problem.n * problem.format.size
    specialise = special >= _SPECIAL_WORK
    if problem.b.column == size:
        yield _rows(problem, context, Loads.IN_PLACE, specialise)
    elif problem.n * problem.format.parts <= 8:
        yield _rows(problem, context, Loads.GATHERED, specialise)
    if problem.b.column != size or problem.m > 16:
        yield _rows(problem, context, Loads.PACKED, specialise)
    if (
        problem.a.column == size
        and problem.n <= min(problem.m, 64)
        and (problem.k > SHALLOW or (problem.n == 1 and problem.k > 16))
    ):
        yield _dots(problem, context, specialise)


def across_the_stack(problem: Problem, isa: InstructionSet) -> tuple[Problem, Method] | None:
    """The method for a stack of tiny matrices that lie close together, and the product as such a stack."""
    format, size = problem.format, problem.format.size
    if problem.count == 1:  # a tall matrix is a stack of rows
        rows, results = (x._replace(stack=x.row) for x in (problem.a, problem.c))
        problem = problem._replace(count=problem.m, m=1, a=rows, c=results)
    count, m, k, n, lanes = problem.count, problem.m, problem.k, problem.n, isa.vector_bytes // format.sum_size
    dense = problem.c.stack == m * n * size and problem.c.column == size and (m == 1 or problem.c.row == n * size)
    if size != format.sum_size or format.kind == "c" or not dense or count < 256 or not 0 < k <= lanes:
        return None
    a, b = (Layout(*(step // size for step in steps[1:])) for steps in (problem.a, problem.b))
    group = max(1, min(lanes // (m * n), 2 * lanes // (k * max(m, n * (b.stack != 0)))))
    reaches = [
        abs(x.stack) * (group - 1) + abs(x.row) * (rows - 1) + abs(x.column) * (columns - 1) + 1
        for x, rows, columns in ((a, m, k), (b, k, n))
    ]
    if max(reaches) > 2 * lanes or m * n > 2 * lanes:  # one shuffle draws on two registers
        return None
    cycles = pieces(group * m * n, lanes) * (k + 2) / group
    return problem, Method(cycles, Batch(isa, format, m, k, n, a, b, group), k, n)


def _accumulators(format: Format, isa: InstructionSet) -> int:
    return isa.registers * 3 // 4 // format.parts


def _ways(problem: Problem, sums: int, steps: int) -> int:
    """Eight sums in flight hide the latency of two pipes."""
    return max(1, 8 // (sums * problem.format.parts)) if steps > SHALLOW else 1


def _streams_a(problem: Problem, context: Context) -> bool:
    """Whether A is large and has short rows that follow each other, in either order of memory."""
    a, size = problem.a, problem.format.size
    large = (problem.count if a.stack else 1) * problem.m * problem.k * size > 2 * context.l2_bytes
    runs = (a.column == size and a.row == problem.k * size <= 4096) or (a.row == size and problem.k <= SHALLOW)
    return large and problem.n <= 64 and runs


def _rows(problem: Problem, context: Context, loads: Loads, specialise: bool) -> Method:
    format, isa, m, k, n = problem.format, context.isa, problem.m, problem.k, problem.n
    size, parts, room = format.size, format.parts, context.l2_bytes // 4
    lanes = isa.vector_bytes // format.sum_size
    while lanes >= 2 * n * parts and lanes * format.sum_size > 16:
        lanes //= 2
    vectors = pieces(n * parts, lanes)

    kc, most_columns, cycles, ahead = max(k, 1), n, 0.0, 1024
    if k * n * size > (room if loads is Loads.PACKED or m > 2 else 3 * room):
        if loads is Loads.PACKED:
            most_columns = min(n, max(room // (k * size), 256))
            kc = even_size(k, max(room // (round_up(most_columns, lanes) * size), SHALLOW))
        else:
            loads = Loads.STREAMED if loads is Loads.IN_PLACE else loads
            # Memory delivers best when few rows are read side by side; but each slice is a pass over C.
            side_by_side = SHALLOW if k <= SHALLOW and m > 1 else 8 if m <= 2 else 16 if m <= 8 else SHALLOW
            kc, most_columns = even_size(k, max(16384 // (n * size), side_by_side)), room // (m * format.exact.size)
            cycles += sum(_memory_cycles(problem, context)) * (kc + m * (k <= kc) > 24)
    elif loads is Loads.IN_PLACE and problem.count * abs(problem.b.stack) > 2 * context.l2_bytes:
        loads, ahead = Loads.STREAMED, problem.b.stack * pieces(2048, k * n * size or 1)  # a later product's
    if loads is Loads.PACKED:
        once = problem.count if problem.b.stack == 0 else 1
        cycles += (_packing_cycles(problem.b.transposed.order(size), size, vectors * lanes // parts, k) + 100) / once
    if abs(problem.a.column) > abs(problem.a.row) > 0 and kc > SHALLOW and m * kc * size > 2 * room:
        cycles += m * k  # each row of such an A is spread over more pages and lines than stay near

    def tile_cycles(across: int) -> tuple[float, int, int]:
        rows = min(8, _accumulators(format, isa) // across)
        rows = even_size(m, rows) if specialise else rows if m > 4 else min(rows, 4)
        sums, reads = (
            rows * across * parts,
            across * (lanes if loads is Loads.GATHERED else 1 + (loads is not Loads.PACKED)),
        )
        step = max(
            sums / 2 * (1.04 - 0.04 * (loads is Loads.PACKED)),
            (rows * parts + reads) / 2,
            4 / _ways(problem, rows * across, kc),
        )
        tiles = pieces(m, rows) * pieces(vectors, across)
        return (
            tiles * (k * step * (1 if format.part_size >= 4 else 1.5) + pieces(k, kc) * (15 + 2 * sums)),
            rows,
            across,
        )

    widths = (1, 2, 3, 4, 8) if specialise else (1, 2, 4)
    most = min(max(vectors, 1), _accumulators(format, isa) // 2, isa.registers // 4)
    kernel_cycles, rows, across = min(tile_cycles(across) for across in widths if across <= most)
    ways = _ways(problem, rows * across, kc) if specialise else 1
    chunk = kc if format is FLOAT16 or format.integer else classical.CHUNK * ways
    sweep = Sweep(
        isa,
        format,
        format,
        False,
        lanes,
        rows,
        across,
        ways,
        loads,
        8 if loads is Loads.STREAMED and m <= 2 else 1,
        _streams_a(problem, context),
    )
    a_memory, b_memory = _memory_cycles(problem, context)
    hidden, bare = (a_memory, b_memory) if loads is Loads.PACKED else (a_memory + b_memory, 0)
    cycles += bare + kernel_cycles + hidden - 0.7 * min(kernel_cycles, hidden)
    return Method(cycles, sweep, kc, most_columns, chunk=chunk, ahead=ahead)


def _dots(problem: Problem, context: Context, specialise: bool) -> Method:
    format, isa, m, k, n = problem.format, context.isa, problem.m, problem.k, problem.n
    lanes = isa.vector_bytes // format.sum_size
    elements, most = lanes // format.parts, _accumulators(format, isa) * 2 // 3
    across = even_size(n, 4 if most >= 16 else 2) if specialise else 1
    rows = even_size(m, min(most // across, 4)) if specialise else 4 if m > 1 else 1
    ways = 1 if k < 4 * elements else max(1, 4 // (rows * across))
    kc = even_size(k, context.l2_bytes // 4 // (n * format.size), elements)
    step = max(
        rows * across * format.parts / 2, (rows + across) * (1 if kc * n * format.size < 32768 else 1.5), 4 / ways
    )
    cycles = pieces(m, rows) * pieces(n, across) * (pieces(k, elements) * step + 25 + 4 * rows * across * format.parts)
    loads = Loads.IN_PLACE if problem.b.row == format.size else Loads.PACKED
    if loads is Loads.PACKED:
        cycles += _packing_cycles(Order.SCATTERED, format.size, n, k)
    chunk = kc if format is FLOAT16 or format.integer else 64 * elements * ways
    memory = sum(_memory_cycles(problem, context))
    cycles += memory - 0.7 * min(cycles, memory)
    sweep = Sweep(isa, format, format, True, lanes, rows, across, ways, loads, 1, _streams_a(problem, context))
    return Method(cycles, sweep, kc, n, chunk=chunk)
