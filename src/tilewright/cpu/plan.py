"""Decide how to run a product: a pure function of its shape, strides, settings and the processor."""

from dataclasses import dataclass, replace

from tilewright.cpu import methods, mirror, strassen, tuning
from tilewright.cpu.direct import Exact, Loads, Sweep
from tilewright.cpu.formats import FLOAT32, FLOAT64
from tilewright.cpu.methods import Context, Method
from tilewright.cpu.problem import Problem, Steps, even_size, pieces, round_up
from tilewright.cpu.stacks import Batch
from tilewright.cpu.tiles import Order, Tile
from tilewright.machine.instruction_sets import InstructionSet
from tilewright.machine.processor import Processor
from tilewright.settings import Settings

_THREAD_CYCLES = 25_000  # of work that repays one more thread
_TASK_CYCLES = 400_000  # that a batch of small products should take
# The bytes that a core moves in a cycle, up to that size and beyond.
_CACHED_BYTES, _CACHED_RATE, _MEMORY_RATE = 1 << 19, 40, 16
_COMPILE_CYCLES, _CALL_CYCLES = 100_000_000, 3000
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
        regions = pieces(self.problem.m, self.region_rows) * pieces(self.problem.n, self.region_columns)
        return regions * pieces(self.problem.count, self.batch)


def context_of(settings: Settings, processor: Processor, hot: bool = False) -> Context:
    isa = processor.instruction_set(settings.isa)
    return Context(isa, tuning.core(processor), processor.l2_bytes, settings.arithmetic, hot)


def choose(problem: Problem, settings: Settings, processor: Processor, hot: bool = False) -> list[Plan]:
    """The plans that together make the product, in order. `settings.threads` must be a number.

    A `hot` product has outlasted its plan's patience.
    """
    context = context_of(settings, processor, hot)
    problem, threads = problem.simplified(), settings.threads or 1
    levels = strassen_levels(problem, context.core) if settings.arithmetic == "fast" else 0
    if not levels:
        whole, special = _plan(problem, context, threads), methods.across_the_stack(problem, context.isa)
        method = whole.method
        assert method
        if special and not method.dots:  # which sums in another order
            if not (patience := _patience(20 * special[0].count, context)):
                return [_share_out(*special, context, threads)]
            whole = replace(whole, patience=patience)
        packed = isinstance(method.kernel, Tile)  # direct kernels are symmetric
        return [whole, _mirror(whole, context, threads)] if problem.symmetric and packed else [whole]

    cuts = strassen.depth_pieces(problem, levels)
    blocks = problem._replace(count=1, m=problem.m >> levels, k=problem.k // cuts >> levels, n=problem.n >> levels)
    m, k, n = blocks.m << levels, blocks.k * cuts << levels, blocks.n << levels
    main = _share_out(blocks, methods.packed(blocks, context), context, threads)
    plans = [replace(main, levels=levels, divided=problem._replace(m=m, k=k, n=n))]
    # A few steps of k, columns and rows do not divide among Strassen's blocks.
    for rows, depth, columns in (
        (range(m), range(k, problem.k), range(n)),
        (range(m), range(problem.k), range(n, problem.n)),
        (range(m, problem.m), range(problem.k), range(problem.n)),
    ):
        if rows and depth and columns:
            fringe = _plan(problem.within(rows, depth, columns), context, threads)
            plans.append(replace(fringe, accumulates=depth.start > 0))
    return plans


def strassen_levels(problem: Problem, core: tuning.Core) -> int:
    """Each level saves an eighth of the arithmetic, and moves more memory."""
    plain = problem.format in (FLOAT32, FLOAT64) and problem.c.order(problem.format.size) is not Order.SCATTERED
    if not plain or problem.symmetric or problem.reads_c:  # C must be free to start again if the data are not finite
        return 0
    costs = {0: 1.0}
    for level in range(1, strassen.MAX_LEVELS + 1):
        depth = problem.k // strassen.depth_pieces(problem, level)
        if depth >> level >= core.depth // 2 and min(problem.m, problem.n) >> level:
            memory = core.strassen_updates / depth + core.strassen_packing * (1 / problem.m + 1 / problem.n)
            costs[level] = (7 / 8) ** level + memory * strassen.TRAFFIC[level]
    return min(costs, key=costs.__getitem__)


def _cheapest(problem: Problem, context: Context) -> tuple[Method, bool]:
    """The method, and whether it is for the transposed problem. The order of C has a say only where no bit changes."""
    best, swapped = _ranked(problem, context)[0]
    if problem.c.order(problem.format.size) is not Order.COLUMNS or problem.format.kind == "c" or best.dots:
        return best, swapped
    if problem.k <= methods.SHALLOW:
        return next((each, not back) for each, back in _ranked(problem.transposed, context) if not each.dots)
    if isinstance(best.kernel, Tile) and not best.form:
        return methods.packed(problem.transposed, context)._replace(cycles=best.cycles), True
    return best, swapped


def _ranked(problem: Problem, context: Context) -> list[tuple[Method, bool]]:
    """The same for all methods, from the cheapest on, if C lies by rows."""
    side, sides, method = context.core.direct_side, (problem.m, problem.k, problem.n), methods.packed(problem, context)
    choices = [(method.cycles * (0.6 if problem.symmetric and problem.m > 64 else 1), method, False)]
    if min(sides) <= side or max(sides) <= 5 * side:
        choices += [(each.cycles, each, False) for each in methods.direct(problem, context)]
        swaps = methods.direct(problem.transposed, context)
        choices += [(each.cycles + _turning_cycles(problem, each), each, True) for each in swaps]
    return [choice[1:] for choice in sorted(choices, key=lambda choice: choice[0])]


def _turning_cycles(problem: Problem, method: Method) -> float:
    """What a direct method for the transposed problem takes to write C by rows."""
    sweep = method.kernel
    assert isinstance(sweep, Sweep)
    if sweep.dots or problem.m == 1 or problem.n == 1:
        return 0
    if sweep.loads is not Loads.PACKED and methods.can_interleave(problem.transposed, method):
        return problem.m * problem.n * min(problem.n - 1, 3) / sweep.lanes
    repacks = sweep.loads is Loads.PACKED and problem.a.stack == 0 and problem.count > 1
    return 1200 + 8 * problem.m * problem.n + repacks * problem.m * problem.k  # staged, one product at a time


def _plan(problem: Problem, context: Context, threads: int) -> Plan:
    method, swapped = _cheapest(problem, context)
    problem = problem.transposed if swapped else problem
    format, kernel, order, patience = problem.format, method.kernel, problem.c.order(problem.format.size), 0
    if isinstance(kernel, Sweep):
        problem, writable = problem._replace(symmetric=False), kernel.dots or order is Order.ROWS
        if patience := _patience(_cycles(problem, method), context):
            kernel = methods.generalised(kernel)
        elif not context.hot:
            patience = 1  # one call repays a fitted tile, which other shapes share; an exact kernel waits for a second
        dense = order is Order.COLUMNS and problem.c.column == problem.m * format.size
        if not writable and dense and methods.can_interleave(problem, method) and _depth_pieces(problem, method) == 1:
            kernel, writable = methods.interleaving(kernel, problem.m), True
        method = method._replace(kernel=kernel)
    else:
        writable = order is Order.ROWS or (order is Order.COLUMNS and format.size == format.sum_size)
    count = _depth_pieces(problem, method)
    if writable and count == 1 and (format.exact is format or problem.k <= method.kc):
        plan = _share_out(problem, method, context, threads)
    else:
        plan = _staged(problem, method, count, context, threads)
    return replace(_with_exact_kernel(plan) if context.hot else plan, swapped=swapped, patience=patience)


def _with_exact_kernel(plan: Plan) -> Plan:
    """Regions and blocks are whole numbers of tiles, so the only edges are those of the whole product."""
    method, problem = plan.method, plan.problem
    if not method or not isinstance(sweep := method.kernel, Sweep):
        return plan
    whole = plan.staging.problem if plan.staging else problem
    heights, widths = (
        frozenset((min(side, tile), side % tile or tile))
        for side, tile in ((whole.m, sweep.rows), (whole.n, sweep.columns))
    )
    depth = min(method.kc, problem.k)
    even = not depth or problem.k % depth == whole.k % depth == 0
    a, b, c = ((x.row, x.column) for x in (problem.a, problem.b, problem.c))
    b = sweep.panels(method.kc)[2] if sweep.loads is Loads.PACKED else b
    exact = Exact(heights, widths, depth if even else None, method.chunk, a, b, c)
    return replace(plan, method=method._replace(kernel=replace(sweep, exact=exact)))


def _patience(cycles: int, context: Context) -> int:
    """The calls that take as long as a compile. Waiting for so many costs at most twice the best choice."""
    return 0 if context.hot else _COMPILE_CYCLES // (cycles + _CALL_CYCLES)


def _depth_pieces(problem: Problem, method: Method) -> int:
    """A small C has too few regions to share out, so its depth is cut, the same way for any number of threads."""
    m, k, n = problem.m, problem.k, problem.n
    # A streamed B is best read in whole rows, each by one thread.
    streamed = isinstance(method.kernel, Sweep) and method.kernel.loads is Loads.STREAMED
    least = 1024 if method.form else _DOTS_RUN_BYTES // problem.format.size if method.dots else 256
    shortest = max(64 * m, 128) if streamed else max(3 * max(m, n), least)
    room = _STAGING_BYTES // 4 // (m * n * problem.format.exact.size)
    count = min(_cycles(problem._replace(count=1), method) // _THREAD_CYCLES, k // shortest, 64)
    accurate = 0 if problem.format.integer else k // (_MOST_UPDATES * min(method.kc, method.chunk or k or 1))
    count = max(1, min(max(count if problem.count < 16 else 1, accurate), room))
    return 1 << (count.bit_length() - 1)  # which most teams divide


def _staged(problem: Problem, method: Method, count: int, context: Context, threads: int) -> Plan:
    size, (mr, nr) = problem.format.exact.size, _tile_sides(problem, method)
    # Each thread of a stack has its own buffer. One shared by all may be as large as several of those.
    outer = _threads(_cycles(problem, method), threads) if problem.count >= 4 * threads else 1
    entries = _STAGING_BYTES * (1 if outer > 1 else min(threads, 16)) // (size * count)
    if isinstance(method.kernel, Sweep) and count == 1:
        entries = min(entries, context.l2_bytes * threads // size)
    columns = min(problem.n, even_size(problem.n, max(entries // problem.m, int(entries**0.5)), nr))
    rows = min(problem.m, even_size(problem.m, entries // columns, mr))
    depth = problem.k if count == 1 else round_up(pieces(problem.k, count), 16)
    pieces_of_block = problem._replace(
        count=pieces(problem.k, depth) if depth else 1,
        m=rows,
        k=depth,
        n=columns,
        a=problem.a._replace(offset=0, stack=depth * problem.a.column),
        b=problem.b._replace(offset=0, stack=depth * problem.b.row),
        c=Steps(0, round_up(rows * columns * size, 64), columns * size, size),
        symmetric=problem.symmetric and (rows, columns) == (problem.m, problem.n),
    )
    kernel = method.kernel
    if isinstance(kernel, Sweep):
        kernel = replace(kernel, output=problem.format.exact)
    method = method._replace(kernel=kernel, cycles=method.cycles * rows * columns / (problem.m * problem.n * count))
    inner = threads if outer == 1 else 1
    staging = Staging(problem, outer, _threads(rows * columns * count // 2, inner))
    return replace(_share_out(pieces_of_block, method, context, inner), batch=1, staging=staging)


def _mirror(plan: Plan, context: Context, threads: int) -> Plan:
    problem = (plan.staging.problem if plan.staging else plan.problem)._replace(symmetric=False)
    threads = _threads(problem.count * problem.m * problem.n, threads)
    return Plan(problem, None, mirror.STRIP, problem.n, 1, threads, isa=context.isa)


def byte_rate(size: int) -> int:
    """The bytes that a core moves in a cycle, for data of this size."""
    return _CACHED_RATE if size < _CACHED_BYTES else _MEMORY_RATE


def _cycles(problem: Problem, method: Method) -> int:
    entries = problem.m * problem.k + problem.k * problem.n + problem.m * problem.n
    size = problem.count * entries * problem.format.size
    return int(max(problem.count * method.cycles, size / byte_rate(size), 1))


def _threads(cycles: int, most: int) -> int:
    return max(1, min(most, cycles // _THREAD_CYCLES))


def _tile_sides(problem: Problem, method: Method) -> tuple[int, int]:
    kernel = method.kernel
    if isinstance(kernel, Batch):
        return kernel.m, kernel.n
    return (kernel.mr, kernel.nr // problem.format.parts) if isinstance(kernel, Tile) else (kernel.rows, kernel.columns)


def _share_out(problem: Problem, method: Method, context: Context, threads: int) -> Plan:
    """Cut the work into tasks."""
    cycles, (mr, nr) = _cycles(problem, method), _tile_sides(problem, method)
    threads = _threads(cycles, threads)
    if isinstance(method.kernel, Tile):
        row_bytes = method.kc * problem.format.parts * method.kernel.size // method.kernel.content.fold
        most_rows = context.core.packed_a_bytes // (row_bytes + 384)  # with each row's share of its panel's header
    else:
        most_rows = (1 << 28) // (
            method.kc * min(problem.n, max(method.most_columns, nr))
        )  # a call that Ctrl-C can await
    if problem.symmetric and problem.count < threads:
        strips = round_up(pieces(problem.m, max(most_rows, 1)), 2 * pieces(threads, problem.count))
        rows, columns = round_up(pieces(problem.m, strips), mr), round_up(problem.n, nr)
    elif isinstance(method.kernel, Batch):
        rows, columns = mr, nr
    else:
        rows, columns = _regions(problem, mr, nr, most_rows, threads)
    batch = 1
    if rows >= problem.m and columns >= problem.n:
        batch = even_size(pieces(problem.count, threads), _TASK_CYCLES * problem.count // cycles)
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
        return round_up(pieces(problem.m, down), mr), round_up(pieces(problem.n, across), nr)

    def cost(region: tuple[int, int]) -> int:
        rows, columns = region
        turns = pieces(problem.count * pieces(problem.m, rows) * pieces(problem.n, columns), threads)
        return turns * (rows * columns + row_cost * rows + 12 * columns)

    fewest = pieces(problem.m, max(most_rows, 1))
    choices = [cut(fewest, 1)]
    choices += [cut(round_up(fewest, threads // across), across) for across in range(1, threads + 1) if threads > 1]
    return min(choices, key=cost)
