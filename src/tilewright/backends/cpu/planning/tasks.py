"""Cut a product, whose method is chosen, into tasks for the threads. No cut that depends on them changes a bit."""

from dataclasses import dataclass, replace

from tilewright.backends.cpu.direct.stacks import StackKernel
from tilewright.backends.cpu.direct.tiling import DirectKernel, Loads
from tilewright.backends.cpu.packed import mirror
from tilewright.backends.cpu.planning import methods
from tilewright.backends.cpu.planning.methods import Context, Method
from tilewright.backends.cpu.planning.problem import Problem, Steps, ceil_div, even_size, round_up
from tilewright.backends.cpu.tiles import Tile
from tilewright.machine.instruction_sets import InstructionSet

_THREAD_CYCLES = 25_000  # of work that repays one more thread
_TASK_CYCLES = 400_000  # that a batch of small products should take
# The bytes that a core moves in a cycle, up to that size and beyond.
_CACHED_BYTES, _CACHED_RATE, _MEMORY_RATE = 1 << 19, 40, 16
_STAGING_BYTES = 16 << 20
_DOTS_RUN_BYTES = 16384  # of a row, so that the hardware has time to learn to prefetch it
_MOST_UPDATES = 64  # of an entry of C, each of which rounds; a deeper product is cut into pieces


@dataclass(frozen=True)
class Staging:
    """The product goes through buffers. Its plan's `problem` is then the stack of pieces of one block of C."""

    problem: Problem
    threads: int  # that share out the stack; then each product has one
    finish_threads: int


@dataclass(frozen=True)
class Plan:
    problem: Problem  # with Strassen, m, k and n are those of one block
    method: Method | None  # None mirrors the upper triangle of C
    region_rows: int  # BLIS's mc
    region_columns: int
    batch: int  # the products of a stack in one task
    threads: int
    nc: int = 0  # the columns of B in a block
    swapped: bool = False  # whether `problem` is the transpose of what was asked
    accumulates: bool = False  # whether this adds to what an earlier plan wrote
    levels: int = 0  # of Strassen
    divided: Problem | None = None  # what those levels divide
    staging: Staging | None = None
    isa: InstructionSet | None = None  # of the mirror
    patience: int = 0  # the calls after which a kernel fitted to this shape would have repaid its compile

    @property
    def tasks(self) -> int:
        regions = ceil_div(self.problem.m, self.region_rows) * ceil_div(self.problem.n, self.region_columns)
        return regions * ceil_div(self.problem.count, self.batch)


def depth_pieces(problem: Problem, method: Method) -> int:
    """A small C has too few regions to share out, so its depth is cut, the same way for any number of threads."""
    m, k, n = problem.m, problem.k, problem.n
    # A streamed B is best read in whole rows, each by one thread.
    streamed = isinstance(method.kernel, DirectKernel) and method.kernel.loads is Loads.STREAMED
    least = 1024 if method.form else _DOTS_RUN_BYTES // problem.format.size if method.dots else 256
    shortest = max(64 * m, 128) if streamed else max(3 * max(m, n), least)
    room = _STAGING_BYTES // 4 // (m * n * problem.format.exact.size)
    count = min(total_cycles(problem._replace(count=1), method) // _THREAD_CYCLES, k // shortest, 64)
    accurate = 0 if problem.format.integer else k // (_MOST_UPDATES * min(method.kc, method.chunk or k or 1))
    count = max(1, min(max(count if problem.count < 16 else 1, accurate), room))
    return 1 << (count.bit_length() - 1)  # which most teams divide


def staged(problem: Problem, method: Method, count: int, context: Context, threads: int) -> Plan:
    size, (mr, nr) = problem.format.exact.size, _tile_sides(problem, method)
    # Each thread of a stack has its own buffer. One shared by all may be as large as several of those.
    outer = _threads(total_cycles(problem, method), threads) if problem.count >= 4 * threads else 1
    entries = _STAGING_BYTES * (1 if outer > 1 else min(threads, 16)) // (size * count)
    if isinstance(method.kernel, DirectKernel) and count == 1:
        entries = min(entries, context.l2_bytes * threads // size)
    columns = min(problem.n, even_size(problem.n, max(entries // problem.m, int(entries**0.5)), nr))
    rows = min(problem.m, even_size(problem.m, entries // columns, mr))
    depth = problem.k if count == 1 else round_up(ceil_div(problem.k, count), 16)
    pieces_of_block = problem._replace(
        count=ceil_div(problem.k, depth) if depth else 1,
        m=rows,
        k=depth,
        n=columns,
        a=problem.a._replace(offset=0, stack=depth * problem.a.column),
        b=problem.b._replace(offset=0, stack=depth * problem.b.row),
        c=Steps(0, round_up(rows * columns * size, 64), columns * size, size),
        symmetric=problem.symmetric and (rows, columns) == (problem.m, problem.n),
    )
    kernel = method.kernel
    if isinstance(kernel, DirectKernel):
        kernel = replace(kernel, output=problem.format.exact)
    method = method._replace(kernel=kernel, cycles=method.cycles * rows * columns / (problem.m * problem.n * count))
    inner = threads if outer == 1 else 1
    staging = Staging(problem, outer, _threads(rows * columns * count // 2, inner))
    return replace(share_out(pieces_of_block, method, context, inner), batch=1, staging=staging)


def mirrored(plan: Plan, context: Context, threads: int) -> Plan:
    problem = (plan.staging.problem if plan.staging else plan.problem)._replace(symmetric=False)
    threads = _threads(problem.count * problem.m * problem.n, threads)
    return Plan(problem, None, mirror.STRIP, problem.n, 1, threads, isa=context.isa)


def byte_rate(size: int) -> int:
    """The bytes that a core moves in a cycle, for data of this size."""
    return _CACHED_RATE if size < _CACHED_BYTES else _MEMORY_RATE


def total_cycles(problem: Problem, method: Method) -> int:
    entries = problem.m * problem.k + problem.k * problem.n + problem.m * problem.n
    size = problem.count * entries * problem.format.size
    return int(max(problem.count * method.cycles, size / byte_rate(size), 1))


def _threads(cycles: int, most: int) -> int:
    return max(1, min(most, cycles // _THREAD_CYCLES))


def _tile_sides(problem: Problem, method: Method) -> tuple[int, int]:
    kernel = method.kernel
    if isinstance(kernel, StackKernel):
        return kernel.m, kernel.n
    return (kernel.mr, kernel.nr // problem.format.parts) if isinstance(kernel, Tile) else (kernel.rows, kernel.columns)


def share_out(problem: Problem, method: Method, context: Context, threads: int) -> Plan:
    """Cut the work into tasks."""
    cycles, (mr, nr) = total_cycles(problem, method), _tile_sides(problem, method)
    threads = _threads(cycles, threads)
    if isinstance(method.kernel, Tile):
        row_bytes = method.kc * problem.format.parts * method.kernel.size // method.kernel.content.fold
        most_rows = context.core.packed_a_bytes // (row_bytes + 384)  # with each row's share of its panel's header
    else:
        most_rows = (1 << 28) // (
            method.kc * min(problem.n, max(method.most_columns, nr))
        )  # a call that Ctrl-C can await
    if problem.symmetric and problem.count < threads:
        strips = round_up(ceil_div(problem.m, max(most_rows, 1)), 2 * ceil_div(threads, problem.count))
        rows, columns = round_up(ceil_div(problem.m, strips), mr), round_up(problem.n, nr)
    elif isinstance(method.kernel, StackKernel):
        rows, columns = mr, nr
    else:
        rows, columns = _regions(problem, mr, nr, most_rows, threads)
    batch = 1
    if rows >= problem.m and columns >= problem.n:
        batch = even_size(ceil_div(problem.count, threads), _TASK_CYCLES * problem.count // cycles)
    return Plan(
        problem,
        method,
        rows,
        columns,
        batch,
        threads,
        nc=even_size(
            columns, method.most_columns + nr - 1 if method.most_columns >= problem.n else method.most_columns, nr
        ),
    )


def _regions(problem: Problem, mr: int, nr: int, most_rows: int, threads: int) -> tuple[int, int]:
    """The rows and columns of a region: the cut of C that lets the slowest thread finish first."""

    # Reading a line costs as much as computing some entries. A shallow product is mostly the writing of C, which
    # suffers when threads share the cache lines in each row.
    row_cost = 24 if problem.k > methods.SHALLOW else 400

    def cut(down: int, across: int) -> tuple[int, int]:
        return round_up(ceil_div(problem.m, down), mr), round_up(ceil_div(problem.n, across), nr)

    def cost(region: tuple[int, int]) -> int:
        rows, columns = region
        turns = ceil_div(problem.count * ceil_div(problem.m, rows) * ceil_div(problem.n, columns), threads)
        return turns * (rows * columns + row_cost * rows + 12 * columns)

    fewest = ceil_div(problem.m, max(most_rows, 1))
    choices = [cut(fewest, 1)]
    choices += [cut(round_up(fewest, threads // across), across) for across in range(1, threads + 1) if threads > 1]
    return min(choices, key=cost)
