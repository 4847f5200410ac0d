"""Products of small whole numbers that are held as floats: counts, genotypes, pixels, graphs.

They are packed as 16-bit integers, which the CPU multiplies at twice the rate of float32. One pass over both operands
first makes sure that every element is whole, and that no slice's sum can overflow 32 bits. So each slice is exact.
Where the total might be too large for float32, the slices are added in a float64 buffer, which is rounded once.
"""

from tilewright.backends.cpu.cost_model import Method, Outline
from tilewright.backends.cpu.formats import FLOAT32, Format, Lanes
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.magnitudes import greatest_magnitude, scans_of
from tilewright.backends.cpu.packed import planner as packed
from tilewright.backends.cpu.packed.paired import ROUND
from tilewright.backends.cpu.plans import Plan
from tilewright.backends.cpu.records import UPPER, Operands
from tilewright.backends.cpu.staged.planner import plan_staged
from tilewright.backends.cpu.tiles import Order
from tilewright.jit import Variable, constant, minimum, quickly_compiled, return_, when
from tilewright.machine.instruction_sets import InstructionSet

_TOO_LARGE = 2**15  # for 16 bits


@quickly_compiled
def check_operands(format: Format, isa: InstructionSet, request: Request, outline: Outline, operands: Operands) -> None:
    """Set the outline's `has_whole_numbers` and `needs_float64_sums`."""
    shape, lanes = outline.shape, Lanes(isa, format, isa.vector_bytes // format.size)
    a, b = scans_of(shape, operands, _TOO_LARGE)
    in_a = greatest_magnitude(lanes, True, request, a)
    in_b = Variable(in_a)
    with when((in_a < _TOO_LARGE) & (outline.is_symmetric == 0)):
        in_b.set(greatest_magnitude(lanes, True, request, b))
    deepest_slice = minimum(shape.k, 2 * (request.tuning.depth + ROUND))
    with when((in_b < _TOO_LARGE) & (in_a * in_b * deepest_slice < 2**31)):
        outline.update(has_whole_numbers=1, needs_float64_sums=format is FLOAT32 and in_a * in_b * shape.k > 2**24)


@quickly_compiled
def plan_whole_numbers(format: Format, isa: InstructionSet, request: Request, outline: Outline, plan: Plan) -> None:
    """C must lie by rows or by columns."""
    as_run, method = outline.private(), Method.local()
    with when(outline.shape.c.order(format.size) == Order.COLUMNS):
        as_run.copy_of(outline.transposed())
        plan.update(swapped=1)
    with when(as_run.is_symmetric != 0):
        as_run.triangle, plan.epilogue = constant(UPPER), packed.MIRROR.find(request)
    packed.estimate(format, isa, True, request, as_run.shape, method)
    with when((as_run.needs_float64_sums != 0) & (as_run.shape.k > method.kc)):
        plan_staged(format, isa, request, as_run, method, constant(1), packed.lay_out.pointer(format, isa, True), plan)
        return_()
    threads = request.settings.threads
    packed.lay_out(format, isa, True, request, as_run, as_run.shape, method, threads, plan.main.method.packed)
    plan.busiest = plan.main.launch
