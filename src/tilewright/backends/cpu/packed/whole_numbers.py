"""Products of small whole numbers that are held as floats: counts, genotypes, pixels, graphs.

They are packed as 16-bit integers, which the CPU multiplies at twice the rate of float32. One pass over both operands
first makes sure that every element is whole, and that no slice's sum can overflow 32 bits. So each slice is exact.
"""

from tilewright.backends.cpu.cost_model import Method, Outline, real, threads_for, whole
from tilewright.backends.cpu.counting import ceil_div
from tilewright.backends.cpu.formats import Format, Lanes
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.packed import planner as packed
from tilewright.backends.cpu.packed.paired import ROUND
from tilewright.backends.cpu.plans import Plan
from tilewright.backends.cpu.records import UPPER, Operands, Stack
from tilewright.backends.cpu.tiles import Order
from tilewright.jit import (
    INDEX,
    Pointer,
    Record,
    Value,
    Variable,
    constant,
    loop,
    maximum,
    minimum,
    quickly_compiled,
    routine,
    select,
    when,
)
from tilewright.jit.mathematics import exact, lanes_of
from tilewright.jit.pool import run_tasks
from tilewright.jit.stopwatch import kernel_phase
from tilewright.machine.instruction_sets import InstructionSet

_TOO_LARGE = 2**15  # for 16 bits; it also stands for a number that is not whole
_ELEMENTS_IN_A_TASK = 1 << 16


class _Scan(Record):
    """One operand, as matrices whose rows are runs."""

    data: Pointer
    stack: Stack
    rows: Value
    columns: Value
    rows_in_a_task: Value
    greatest: Value  # The greatest magnitude so far, up to `_TOO_LARGE`


@routine
def _scan_rows(lanes: Lanes, scan: _Scan, task: Value) -> None:
    """The pool's task. It compares bits, so that no NaN raises a flag."""
    own, vectors, size = scan.private(), lanes.sums, lanes.format.size
    ceiling, strips = vectors.full(_TOO_LARGE).reinterpret(vectors.bits), ceil_div(own.rows, own.rows_in_a_task)
    matrix, top = own.stack.matrix(own.data, task // strips), task % strips * own.rows_in_a_task
    greatest, fractions = Variable(vectors.full(0)), Variable(constant(0, vectors.bits))

    def take(values: Value) -> None:
        bits = minimum(values.reinterpret(vectors.bits) & (2 ** (8 * size - 1) - 1), ceiling)
        rounded = exact("rint", bits.reinterpret(vectors.type))
        greatest.set(maximum(greatest, rounded))
        fractions.set(fractions | (bits ^ rounded.reinterpret(vectors.bits)))

    with when(scan.place("greatest").atomic_load() < _TOO_LARGE):
        in_vectors = own.columns - own.columns % vectors.lanes
        bottom = minimum(top + own.rows_in_a_task, own.rows)
        with loop(bottom, top, only_while=lambda: vectors.every(fractions == 0)) as i:
            with loop(in_vectors, step=vectors.lanes) as j:
                take(vectors.load(matrix.at(i, 0) + j * size))
            take(vectors.load(matrix.at(i, in_vectors), vectors.first(own.columns - in_vectors)))
        found = lanes_of(select(fractions == 0, greatest, _TOO_LARGE))
        scan.place("greatest").atomic("max", maximum(*found).convert(INDEX))


def _greatest(format: Format, isa: InstructionSet, request: Request, scan: _Scan, count: Value) -> Value:
    """The greatest magnitude in `count` matrices that lie by rows or by columns, or `_TOO_LARGE`."""
    with when(scan.stack.order(format.size) == Order.COLUMNS):
        scan.update(stack=scan.stack.transposed(), rows=scan.columns, columns=scan.rows)
    scan.update(rows_in_a_task=ceil_div(_ELEMENTS_IN_A_TASK, scan.columns), greatest=0)
    count = select(scan.stack.step == 0, 1, count)
    tasks = count * ceil_div(scan.rows, scan.rows_in_a_task)
    threads = threads_for(whole(real(count) * scan.rows * scan.columns / 4), request.settings.threads)
    lanes = Lanes(isa, format, isa.vector_bytes // format.size)
    with kernel_phase(0, 0):
        run_tasks(_scan_rows.pointer(lanes), scan.pointer, tasks, threads, request.outcome)
    return scan.greatest


@quickly_compiled
def check_operands(format: Format, isa: InstructionSet, request: Request, outline: Outline, operands: Operands) -> None:
    """Set the outline's `has_whole_numbers`."""
    shape = outline.shape
    a = _Scan.local(data=operands.a, stack=shape.a, rows=shape.m, columns=shape.k)
    b = _Scan.local(data=operands.b, stack=shape.b, rows=shape.k, columns=shape.n)
    in_a = _greatest(format, isa, request, a, shape.count)
    in_b = Variable(in_a)
    with when((in_a < _TOO_LARGE) & (outline.is_symmetric == 0)):
        in_b.set(_greatest(format, isa, request, b, shape.count))
    deepest_slice = minimum(shape.k, 2 * (request.tuning.depth + ROUND))
    outline.has_whole_numbers = (in_b < _TOO_LARGE) & (in_a * in_b * deepest_slice < 2**31)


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
    threads = request.settings.threads
    packed.lay_out(format, isa, True, request, as_run, as_run.shape, method, threads, plan.main.method.packed)
    plan.busiest = plan.main.launch
