"""Decide how to run a product: a pure function of its shape, strides, settings and the processor."""

from dataclasses import replace

from tilewright.backends.cpu import tuning
from tilewright.backends.cpu.direct import methods as direct_methods
from tilewright.backends.cpu.direct.tiling import DirectKernel, Exact, Loads
from tilewright.backends.cpu.formats import FLOAT32, FLOAT64
from tilewright.backends.cpu.planning import methods
from tilewright.backends.cpu.planning.methods import Context, Method
from tilewright.backends.cpu.planning.problem import Problem, first_and_last
from tilewright.backends.cpu.planning.tasks import Plan, depth_pieces, mirrored, share_out, staged, total_cycles
from tilewright.backends.cpu.strassen import recursion
from tilewright.backends.cpu.tiles import Order, Tile
from tilewright.machine.processor import Processor
from tilewright.settings import Settings

_COMPILE_CYCLES, _CALL_CYCLES = 100_000_000, 3000
_EXACT_CYCLES, _EXACT_DEPTH = 3_000_000, 64  # past both, a product spends too little on its edges and on starting tiles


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
        whole, special = _plan(problem, context, threads), direct_methods.across_the_stack(problem, context.isa)
        method = whole.method
        assert method
        if special and not method.dots:  # which sums in another order
            if not (patience := _patience(20 * special[0].count, context)):
                return [share_out(*special, context, threads)]
            whole = replace(whole, patience=patience)
        packed = isinstance(method.kernel, Tile)  # direct kernels are symmetric
        return [whole, mirrored(whole, context, threads)] if problem.symmetric and packed else [whole]

    cuts = recursion.depth_pieces(problem, levels)
    blocks = problem._replace(count=1, m=problem.m >> levels, k=problem.k // cuts >> levels, n=problem.n >> levels)
    m, k, n = blocks.m << levels, blocks.k * cuts << levels, blocks.n << levels
    main = share_out(blocks, methods.packed(blocks, context), context, threads)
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
    for level in range(1, recursion.MAX_LEVELS + 1):
        depth = problem.k // recursion.depth_pieces(problem, level)
        if depth >> level >= core.depth // 2 and min(problem.m, problem.n) >> level:
            memory = core.strassen_updates / depth + core.strassen_packing * (1 / problem.m + 1 / problem.n)
            costs[level] = (7 / 8) ** level + memory * recursion.TRAFFIC[level]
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
    """Each method, and whether it is for the transposed problem, from the cheapest on if C lies by rows."""
    side, sides, method = context.core.direct_side, (problem.m, problem.k, problem.n), methods.packed(problem, context)
    choices = [(method.cycles * (0.6 if problem.symmetric and problem.m > 64 else 1), method, False)]
    if min(sides) <= side or max(sides) <= 5 * side:
        choices += [(each.cycles, each, False) for each in direct_methods.direct(problem, context)]
        swaps = direct_methods.direct(problem.transposed, context)
        choices += [(each.cycles + _turning_cycles(problem, each), each, True) for each in swaps]
    return [choice[1:] for choice in sorted(choices, key=lambda choice: choice[0])]


def _turning_cycles(problem: Problem, method: Method) -> float:
    """What a direct method for the transposed problem takes to write C by rows."""
    sweep = method.kernel
    assert isinstance(sweep, DirectKernel)
    if sweep.dots or problem.m == 1 or problem.n == 1:
        return 0
    if direct_methods.can_interleave(problem.transposed, method):
        return problem.m * problem.n * min(problem.n - 1, 3) / sweep.lanes
    repacks = sweep.loads is Loads.PACKED and problem.a.stack == 0 and problem.count > 1
    return 1200 + 8 * problem.m * problem.n + repacks * problem.m * problem.k  # staged, one product at a time


def _plan(problem: Problem, context: Context, threads: int) -> Plan:
    method, swapped = _cheapest(problem, context)
    problem = problem.transposed if swapped else problem
    format, kernel, order, patience = problem.format, method.kernel, problem.c.order(problem.format.size), 0
    count, is_short = depth_pieces(problem, method), method.cycles < _EXACT_CYCLES or method.kc <= _EXACT_DEPTH
    if isinstance(kernel, DirectKernel):
        problem, writable = problem._replace(symmetric=False), kernel.dots or order is Order.ROWS
        storing = 12 * problem.count * problem.m * problem.n if kernel.dots else 0  # singly, in the general kernel
        if patience := _patience(total_cycles(problem, method) + storing, context):
            kernel = direct_methods.generalised(kernel)
        elif is_short and not context.hot:
            patience = 1  # one call repays a fitted tile, which other shapes share; an exact kernel waits for a second
        dense = order is Order.COLUMNS and problem.c.column == problem.m * format.size
        if not writable and dense and count == 1 and direct_methods.can_interleave(problem, method):
            kernel, writable = direct_methods.interleaving(kernel, problem.m), True
        method = method._replace(kernel=kernel)
    else:
        writable = order is Order.ROWS or (order is Order.COLUMNS and format.size == format.sum_size)
    if writable and count == 1 and (format.exact is format or problem.k <= method.kc):
        plan = share_out(problem, method, context, threads)
    else:
        plan = staged(problem, method, count, context, threads)
    return replace(_with_exact_kernel(plan) if is_short and context.hot else plan, swapped=swapped, patience=patience)


def _with_exact_kernel(plan: Plan) -> Plan:
    """Regions and blocks are whole numbers of tiles, so the only edges are those of the whole product."""
    method, problem = plan.method, plan.problem
    if not method or not isinstance(sweep := method.kernel, DirectKernel):
        return plan
    whole = plan.staging.problem if plan.staging else problem
    heights, widths = first_and_last(whole.m, sweep.rows), first_and_last(whole.n, sweep.columns)
    depth = min(method.kc, problem.k)
    even = not depth or problem.k % depth == whole.k % depth == 0
    a, b, c = ((x.row, x.column) for x in (problem.a, problem.b, problem.c))
    b = sweep.panels(method.kc).steps if sweep.loads is Loads.PACKED else b
    exact = Exact(heights, widths, depth if even else None, method.chunk, a, b, c)
    return replace(plan, method=method._replace(kernel=replace(sweep, exact=exact)))


def _patience(cycles: int, context: Context) -> int:
    """The calls that take as long as a compile. Waiting for so many costs at most twice the best choice."""
    return 0 if context.hot else _COMPILE_CYCLES // (cycles + _CALL_CYCLES)
