"""Plan Strassen's algorithm: how many levels pay, and the packed method's plan for the smallest products."""

from typing import Any

from tilewright.backends.cpu.cost_model import Method, Outline, real, whole
from tilewright.backends.cpu.formats import Format, Lanes
from tilewright.backends.cpu.kernels import Family, Request, Variant
from tilewright.backends.cpu.packed import planner as packed
from tilewright.backends.cpu.packing import pack
from tilewright.backends.cpu.plans import Algorithm, Plan
from tilewright.backends.cpu.records import WHOLE, Shape
from tilewright.backends.cpu.strassen import recursion
from tilewright.backends.cpu.tiles import Order
from tilewright.backends.cpu.tuning import Tuning
from tilewright.jit import Value, maximum, minimum, pick, quickly_compiled, return_, select, when
from tilewright.machine.instruction_sets import InstructionSet

_MOST_LEVELS = 3
_TRAFFIC = (0, 1, 4.35, 10)  # the cost in memory of so many levels beside that of one, fresh pages for spares included


def _depth_pieces(format: Format, tuning: Tuning, shape: Shape, levels: int) -> Any:
    """Into how many k must be cut, so that the spares take no more memory than C does."""
    room = maximum(real(shape.m) * shape.n, tuning.strassen_room // format.size)
    share = real(shape.k) * (shape.m + shape.n) * recursion.spares(levels) / (4**levels * room)
    return maximum(whole(share) + select(real(whole(share)) < share, 1, 0), 1)


@quickly_compiled
def levels_that_pay(format: Format, tuning: Tuning, outline: Outline) -> Value:
    """Each level saves an eighth of the arithmetic, and moves more memory."""
    shape = outline.shape
    # C must be free to start again if the data are not finite.
    is_plain = (outline.is_symmetric | outline.reads_c == 0) & (outline.triangle == WHOLE)
    is_plain &= shape.c.order(format.size) != Order.SCATTERED
    best: Any = 0
    least: Any = 1.0
    for levels in range(1, _MOST_LEVELS + 1):
        depth = shape.k // _depth_pieces(format, tuning, shape, levels)
        memory = tuning.strassen_updates / maximum(depth, 1) + tuning.strassen_packing * (1 / shape.m + 1 / shape.n)
        cost = (7 / 8) ** levels + memory * _TRAFFIC[levels]
        divides = (depth >> levels >= maximum(tuning.depth // 2, 1)) & (minimum(shape.m, shape.n) >> levels > 0)
        is_better = is_plain & divides & (tuning.strassen_levels >= levels) & (cost < least)
        best, least = select(is_better, levels, best), select(is_better, cost, least)
    return best  # type: ignore[no-any-return]


@quickly_compiled
def plan_strassen(format: Format, isa: InstructionSet, request: Request, outline: Outline, plan: Plan) -> None:
    """Leaves the plan alone if no level pays."""
    shape, strassen, levels = outline.shape, plan.main.strassen, levels_that_pay(format, request.tuning, outline)
    with when(levels == 0):
        return_()
    pieces = pick(levels - 1, [_depth_pieces(format, request.tuning, shape, each + 1) for each in range(_MOST_LEVELS)])
    m, k, n = shape.m >> levels, shape.k // pieces >> levels, shape.n >> levels
    least, method, inner = outline.private(), Method.local(), strassen.inner
    least.shape.update(count=1, m=m, k=k, n=n)
    packed.estimate(format, isa, False, request, least.shape, method)
    inner.update(is_in_strassen=1)
    packed.lay_out(format, isa, False, request, least, least.shape, method, request.settings.threads, inner)
    pairs = method.why_unpaired == 0
    for is_b, (packing, order) in enumerate(zip((inner.a, inner.b), packed.orders(format, shape), strict=True)):
        packing.add = PACK_SUM.find(request, pairs, is_b, order)

    strassen.update(whole=shape, shape=shape, levels=levels).shape.update(
        m=m << levels, k=k * pieces << levels, n=n << levels
    )
    strassen.launch.update(algorithm=Algorithm.STRASSEN, task=TASK.find(request, levels), tasks=1, threads=1)
    plan.update(busiest=inner.grid.launch, epilogue=recursion.complete.pointer())


@Family
def PACK_SUM(format: Format, isa: InstructionSet, pairs: int, is_b: int, order: int) -> Variant:
    tile = packed.tile_of(format, isa, pairs)
    return pack, tile.b if is_b else tile.a, Order(order), True


@Family
def TASK(format: Format, isa: InstructionSet, levels: int) -> Variant:
    return recursion.multiply_strassen, Lanes(isa, format, isa.vector_bytes // format.size), levels
