"""The methods for small, thin and stacked products: which kernel, its tile and blocks, and what it would cost."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tilewright.backends.cpu.direct.stacks import Layout, StackKernel
from tilewright.backends.cpu.direct.tiling import DirectKernel, Loads
from tilewright.backends.cpu.formats import FLOAT16, Format
from tilewright.backends.cpu.packed import classical
from tilewright.backends.cpu.planning.methods import SHALLOW, Context, Method, memory_cycles, packing_cycles
from tilewright.backends.cpu.planning.problem import Problem, ceil_div, even_size, round_up
from tilewright.backends.cpu.tiles import Order
from tilewright.machine.instruction_sets import InstructionSet

_SHORT_SLICE = 48 << 10  # bytes of B whose rows end too soon to prefetch along them, so the next slice is fetched
_L1_BYTES = 32 << 10
_LATENCY = 4.4  # of a multiply-add, with a margin: a tile whose sums only just hide it falls behind


def is_tiny(shape: Any, size: Any) -> Any:
    """Whether `general_sweep` serves without a plan. It takes a `Shape` in Python or in generated code."""
    small = (shape.count <= 8) & (shape.m <= 32) & (shape.k <= SHALLOW) & (shape.n <= 32)
    runs = (shape.n == 1) | ((shape.b.column_step == size) & (shape.c.column_step == size))
    return small & runs & ((shape.count * shape.m * shape.k <= 256) | ((shape.count == 1) & (shape.n * size > 96)))


def general_sweep(format: Format, isa: InstructionSet) -> DirectKernel:
    lanes = isa.vector_bytes // format.direct_sum_size
    return DirectKernel(isa, format, format, False, lanes, 4, 2 // format.parts, 1, Loads.IN_PLACE, 1)


def generalised(sweep: DirectKernel) -> DirectKernel:
    """One of a few kernels that serve all shapes, and that sums in the same order as `sweep`."""
    if sweep.ways > 1 or (sweep.loads is Loads.STREAMED and sweep.rows == 1):  # of such tiles there are few
        return replace(sweep, prefetches_a=False)
    if sweep.loads is Loads.GATHERED:
        return replace(sweep, rows=4, prefetches_a=False, across=1)
    general = general_sweep(sweep.format, sweep.isa)
    general = replace(general, dots=sweep.dots, loads=sweep.loads, prefetches_b=sweep.prefetches_b)
    if sweep.across == 1:
        return replace(general, rows=4 if sweep.dots or sweep.rows <= 4 else 8 // sweep.format.parts, across=1)
    return replace(general, rows=2, across=2 * general.across) if sweep.rows <= 2 < sweep.across else general


def can_interleave(problem: Problem, method: Method) -> bool:
    """Whether one pass of one tile could hold all the rows of C."""
    return problem.m <= 8 and problem.k <= method.kc and problem.format.parts == 1


def interleaving(sweep: DirectKernel, rows: int) -> DirectKernel:
    across = min(sweep.across, _accumulators(sweep.format, sweep.isa) // rows)
    return replace(sweep, rows=rows, across=across, interleaves=True)


def direct(problem: Problem, context: Context) -> Iterator[Method]:
    """The direct methods that can do the product this way round."""
    size, m, k, n = problem.format.size, problem.m, problem.k, problem.n
    if problem.b.column == size:
        yield _rows(problem, context, Loads.IN_PLACE)
    elif n * problem.format.parts <= 8:
        yield _rows(problem, context, Loads.GATHERED)
    if problem.b.column != size or m > 16:
        yield _rows(problem, context, Loads.PACKED)
    if problem.a.column == size and n <= min(m, 64) and k > _shallowest_dots(problem, context.isa):
        yield _dots(problem, context)


def _shallowest_dots(problem: Problem, isa: InstructionSet) -> int:
    """`dots` sums in an order of its own, so it leaves alone what might be tiny or run across the stack."""
    if problem.m <= 32:
        return SHALLOW if problem.n > 1 else 16
    return min(16, max(4, isa.vector_bytes // problem.format.sum_size // 2) * problem.n)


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
    cycles = ceil_div(group * m * n, lanes) * (k + 2) / group
    return problem, Method(cycles, StackKernel(isa, format, m, k, n, a, b, group), k, n)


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


def _blocks_of_b(problem: Problem, context: Context, loads: Loads, lanes: int) -> tuple[Loads, int, int]:
    """How `multiply_rows` is to read B, and the depth and the greatest width of a block."""
    size, m, k, n, room = problem.format.size, problem.m, problem.k, problem.n, context.l2_bytes // 4
    if k * n * size <= (room if loads is Loads.PACKED or m > 8 else 3 * room):
        large_stack = problem.count * abs(problem.b.stack) > 2 * context.l2_bytes
        return Loads.STREAMED if loads is Loads.IN_PLACE and large_stack else loads, max(k, 1), n
    if loads is Loads.PACKED:
        columns = min(n, max(room // (k * size), 256))
        return loads, even_size(k, max(room // (round_up(columns, lanes) * size), SHALLOW)), columns
    # Memory delivers best when few rows are read side by side; but each slice is a pass over C.
    side_by_side = SHALLOW if (k <= SHALLOW and m > 1) or m > 8 else 16
    kc, columns = even_size(k, max(16384 // (n * size), side_by_side)), room // (m * problem.format.exact.size)
    return Loads.STREAMED if loads is Loads.IN_PLACE else loads, kc, columns


def _best_tile(problem: Problem, isa: InstructionSet, loads: Loads, lanes: int, kc: int) -> tuple[float, int, int]:
    """The cycles of `multiply_rows` with its best tile, and that tile's rows and vectors."""
    format, m, k = problem.format, problem.m, problem.k
    vectors, accumulators = ceil_div(problem.n * format.parts, lanes), _accumulators(format, isa)
    straddles = lanes * format.part_size == 64  # two cache lines, in most loads that are in place
    reads, slack = {Loads.PACKED: (1, 1), Loads.GATHERED: (lanes, 1)}.get(loads, (1 + straddles, 1.04))
    widening = 1 if format.part_size >= 4 else 1.5
    # Each row of tiles reads the whole block of B, at 32 bytes a cycle if that has left the L1 cache.
    from_l2 = lanes * format.part_size / 32 if m > 4 and kc * problem.n * format.size > _L1_BYTES else 0

    def tile(across: int) -> tuple[float, int, int]:
        spare = isa.registers - across - 1  # beside a row of B and an element of A
        rows = even_size(m, min(8, accumulators // across, spare // (across * format.parts)))
        sums = rows * across * format.parts
        reading = max((rows * format.parts + across * reads) / 2, across * from_l2)
        step = max(sums / 2 * slack, reading, _LATENCY / _ways(problem, rows * across, kc))
        each = k * step * widening + ceil_div(k, kc) * (10 + 1.5 * sums)
        return ceil_div(m, rows) * ceil_div(vectors, across) * each, rows, across

    return min(
        tile(across) for across in (1, 2, 3, 4, 8) if across <= min(vectors, accumulators // 2, isa.registers // 4)
    )


def _uses_of_b(problem: Problem) -> int:
    return problem.count if problem.b.stack == 0 else 1


def _overlapped(arithmetic: float, memory: float) -> float:
    return arithmetic + memory - 0.7 * min(arithmetic, memory)


def _chunk(format: Format, kc: int, steps: int) -> int:
    """Integers need no chunks to stay accurate, and a float16 C could not hold the sums between them."""
    return kc if format is FLOAT16 or format.integer else steps


def _distance_ahead(problem: Problem, kc: int, whole_b: bool, is_far: bool) -> int:
    """The bytes from a load of a streamed B to its prefetch, or 0 for none."""
    if whole_b:  # in a later product
        return problem.b.stack * ceil_div(2048, problem.k * problem.n * problem.format.size or 1)
    if is_far and 0 < kc * problem.b.row <= _SHORT_SLICE:
        return kc * problem.b.row
    # Along the rows. With one row of A the loads follow so closely that the hardware does better by itself.
    return {1: 0, 2: 512}.get(problem.m, 1024)


def _rows(problem: Problem, context: Context, loads: Loads) -> Method:
    format, isa, m, k, n = problem.format, context.isa, problem.m, problem.k, problem.n
    size, lanes = format.size, isa.vector_bytes // format.direct_sum_size
    while lanes >= 2 * n * format.parts and lanes * format.direct_sum_size > 16:
        lanes //= 2
    loads, kc, most_columns = _blocks_of_b(problem, context, loads, lanes)
    cycles, rows, across = _best_tile(problem, isa, loads, lanes, kc)

    a_memory, b_memory = memory_cycles(problem, context)
    whole_b = kc >= k and most_columns >= n
    if loads is Loads.PACKED:
        packing = packing_cycles(problem.b.transposed.order(size), size, round_up(n, lanes // format.parts), k) + 100
        cycles = _overlapped(cycles, a_memory) + b_memory + packing / _uses_of_b(problem)
    else:
        crowded = not whole_b and kc + m * (k <= kc) > 24  # more runs of memory at once than the hardware follows
        cycles = _overlapped(cycles, a_memory + b_memory) + crowded * (a_memory + b_memory)
    if abs(problem.a.column) > abs(problem.a.row) > 0 and kc > SHALLOW and m * kc * size > context.l2_bytes // 2:
        cycles += m * k  # each row of such an A is spread over more pages and lines than stay near

    ways = _ways(problem, rows * across, kc)
    unroll = 8 if loads is Loads.STREAMED and m <= 2 and ways == 1 else 1  # with more ways it would reorder the sums
    ahead = _distance_ahead(problem, kc, whole_b, b_memory > 0) if loads is Loads.STREAMED else 0
    sweep = DirectKernel(isa, format, format, False, lanes, rows, across, ways, loads, unroll)
    sweep = replace(sweep, prefetches_a=_streams_a(problem, context), prefetches_b=ahead != 0)
    return Method(cycles, sweep, kc, most_columns, chunk=_chunk(format, kc, classical.CHUNK * ways), ahead=ahead)


def _dots(problem: Problem, context: Context) -> Method:
    format, isa, m, k, n = problem.format, context.isa, problem.m, problem.k, problem.n
    lanes = isa.vector_bytes // format.direct_sum_size
    elements, most = lanes // format.parts, _accumulators(format, isa) * 2 // 3
    across = even_size(n, 4 if most >= 16 else 2)
    rows = even_size(m, min(most // across, 4 if k > 4 * elements else 16))  # long rows are streams of memory
    ways, sums = 1 if k < 4 * elements else max(1, 4 // (rows * across)), rows * across * format.parts
    kc = even_size(k, context.l2_bytes // 4 // (n * format.size), elements)
    step = max(sums / 2, (rows + across) * (1 if kc * n * format.size < _L1_BYTES else 1.5), 4 / ways)
    cycles = ceil_div(m, rows) * ceil_div(n, across) * (ceil_div(k, elements) * step + 10 + 1.5 * sums)
    loads = Loads.IN_PLACE if problem.b.row == format.size else Loads.PACKED
    if loads is Loads.PACKED:
        cycles += packing_cycles(Order.SCATTERED, format.size, n, k) / _uses_of_b(problem)
    sweep = DirectKernel(isa, format, format, True, lanes, rows, across, ways, loads, 1, _streams_a(problem, context))
    cycles = _overlapped(cycles, sum(memory_cycles(problem, context)))
    return Method(cycles, sweep, kc, n, chunk=_chunk(format, kc, 64 * elements * ways))
