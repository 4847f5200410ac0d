"""Plan a product: choose its method, and let that method's planner fill in the rest.

A plan is a pure function of the outline and the context. Only the packed method's planner is compiled with this one.
The others are compiled when a product first needs them.
"""

from tilewright.backends.cpu.cost_model import SHALLOW, THREAD_CYCLES, Method, Outline, total_cycles
from tilewright.backends.cpu.formats import FLOAT32, FLOAT64, Format
from tilewright.backends.cpu.kernels import Request, planner
from tilewright.backends.cpu.packed import planner as packed
from tilewright.backends.cpu.plans import Algorithm, Plan
from tilewright.backends.cpu.records import UPPER, WHOLE, Shape
from tilewright.backends.cpu.tiles import Order
from tilewright.jit import (
    Pointer,
    Value,
    Variable,
    call,
    constant,
    either,
    maximum,
    minimum,
    quickly_compiled,
    return_,
    select,
    when,
)
from tilewright.jit.values import floor_power_of_two
from tilewright.machine.instruction_sets import InstructionSet

_PIECES_BYTES = 4 << 20  # for the buffers of a deep product's pieces
_MOST_UPDATES = 64  # of an entry of C, each of which rounds; a deeper product is cut into pieces

# Each of these routines takes the request first.
OFFER_DIRECT = planner("direct.costs", "offer_methods")
TAILOR_DIRECT, LAY_OUT_DIRECT = planner("direct.planner", "tailor"), planner("direct.planner", "lay_out")
PLAN_STAGED, PLAN_STRASSEN = planner("staged.planner", "plan_staged"), planner("strassen.planner", "plan_strassen")
PLAN_WHOLE_NUMBERS = planner("packed.whole_numbers", "plan_whole_numbers")


@quickly_compiled
def make_plan(format: Format, isa: InstructionSet, request: Request, outline: Outline, plan: Plan) -> None:
    """The outline must not be empty. It is overwritten."""
    plan.clear()
    _simplify(format, outline)
    if format in (FLOAT32, FLOAT64):
        for is_chosen, family in (
            (outline.has_whole_numbers, PLAN_WHOLE_NUMBERS),
            (outline.strassen_levels, PLAN_STRASSEN),
        ):
            with when(is_chosen != 0):
                family.call(request, outline, plan)
                return_()

    method, as_run = Method.local(), outline.private()
    _choose_method(format, isa, request, outline, method)
    with when(method.swapped != 0):
        _transpose(outline, as_run)
    pieces, order = _depth_pieces(format, as_run.shape, method), as_run.shape.c.order(format.size)
    lay_out, writes_c = Variable(packed.lay_out.pointer(format, isa, False).address), Variable(order == Order.ROWS)
    with either(method.algorithm == Algorithm.PACKED) as (is_packed, is_direct):
        with is_packed:
            writes_c.set(writes_c | ((order == Order.COLUMNS) & (format.size == format.sum_size)))
            with when(as_run.is_symmetric != 0):  # Direct kernels give a symmetric result by themselves.
                as_run.triangle, plan.epilogue = constant(UPPER), packed.MIRROR.find(request)
        with is_direct:
            TAILOR_DIRECT.call(request, outline, as_run, method, pieces, plan)
            lay_out.set(LAY_OUT_DIRECT.find(request).address)
            writes_c.set(
                writes_c | (method.variant.dots | method.variant.interleaves | method.stack_kernel.address != 0)
            )
            writes_c.set(writes_c & (as_run.triangle == WHOLE) & (as_run.has_complex_factors == 0))
    request.stop_if_failed()

    plan.swapped = method.swapped
    rounds_once = (format.exact is format) | (as_run.shape.k <= method.kc)
    with either(writes_c & rounds_once & (pieces == 1)) as (in_place, staged):
        with in_place:
            call(Pointer.at(lay_out), request, as_run, as_run.shape, method, request.settings.threads, plan.main)
            plan.busiest = plan.main.launch
        with staged:
            PLAN_STAGED.call(request, as_run, method, pieces, lay_out, plan)


@quickly_compiled
def _transpose(outline: Outline, result: Outline) -> None:
    result.copy_of(outline.transposed())


def _simplify(format: Format, outline: Outline) -> None:
    """Make a stack times one matrix a single product if it can be, and give every unused stride one value."""
    shape = outline.shape
    a, b, c, is_stack = shape.a, shape.b, shape.c, (shape.count > 1) & (outline.triangle == WHOLE)
    shares_b, shares_a = is_stack & (b.step == 0), is_stack & (b.step != 0) & (a.step == 0)
    for is_shared, stack, side, along in ((shares_b, a, "m", "row_step"), (shares_a, b, "n", "column_step")):
        length = getattr(shape, side)
        steps = [select(length == 1, x.step, getattr(x, along)) for x in (stack, c)]
        with when(is_shared & (stack.step == length * steps[0]) & (c.step == length * steps[1])):
            shape.update(**{side: shape.count * length}, count=1)
            stack.update(**{along: steps[0]})
            c.update(**{along: steps[1]})
            outline.update(is_symmetric=0)
    count, m, k, n = shape.count, shape.m, shape.k, shape.n
    for stack, rows, columns in ((a, m, k), (b, k, n), (c, m, n)):
        stack.step = select(count > 1, stack.step, 0)
        stack.row_step = select(rows > 1, stack.row_step, format.size)
        stack.column_step = select(columns > 1, stack.column_step, format.size)


def _choose_method(format: Format, isa: InstructionSet, request: Request, outline: Outline, method: Method) -> None:
    """The order of C has a say only where no bit changes, or where a complex C would otherwise be staged."""
    _cheapest(format, isa, request, outline, constant(1), method)
    request.stop_if_failed()
    with when((outline.shape.c.order(format.size) == Order.COLUMNS) & (method.variant.dots == 0)):
        with either((outline.shape.k <= SHALLOW) | (format.kind == "c")) as (shallow, deep):
            with shallow:
                _transpose(outline, turned := Outline.local())
                _cheapest(format, isa, request, turned, constant(0), method)
                request.stop_if_failed()
                method.swapped = 1 - method.swapped
            with deep, when((method.algorithm == Algorithm.PACKED) & (method.why_unpaired != 0)):
                method.swapped = constant(1)


@quickly_compiled
def _cheapest(
    format: Format, isa: InstructionSet, request: Request, outline: Outline, allows_dots: Value, best: Method
) -> None:
    """The method that would be the cheapest if C lay by rows."""
    shape, side = outline.shape, request.tuning.direct_side
    m, k, n = shape.m, shape.k, shape.n
    packed.estimate(format, isa, False, request, shape, best)
    with when((minimum(m, k, n) <= side) | (maximum(m, k, n) <= 5 * side)):
        OFFER_DIRECT.call(request, outline, allows_dots, best)


def _depth_pieces(format: Format, shape: Shape, method: Method) -> Value:
    """A small C has too few regions to share out, so its depth is cut, the same way for any number of threads."""
    for_threads = minimum(total_cycles(format, shape, method, 1) // THREAD_CYCLES, shape.k // method.shortest_piece, 64)
    for_accuracy = 0 if format.integer else shape.k // (_MOST_UPDATES * minimum(method.kc, method.chunk))
    room = _PIECES_BYTES // (shape.m * shape.n * format.exact.size)
    pieces = maximum(minimum(maximum(select(shape.count < 16, for_threads, 1), for_accuracy), room), 1)
    return floor_power_of_two(pieces)  # which most teams divide
