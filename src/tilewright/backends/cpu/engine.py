"""`gemm(context, problem)`: the one way into the CPU's products.

It may be called on any thread, a task of the pool or another library's included. It uses nothing of Python's unless a
hook in the context does. It finds the shape's plan or makes one, and runs it.
"""

from typing import Any

from tilewright.backends.cpu.cost_model import SHALLOW, Outline
from tilewright.backends.cpu.formats import FLOAT32, FLOAT64, FORMATS, Format
from tilewright.backends.cpu.kernels import Family, Request, Variant, planner
from tilewright.backends.cpu.planning.cache import find_plan
from tilewright.backends.cpu.plans import Algorithm, Plan, Work
from tilewright.backends.cpu.records import WHOLE, Context, Job, Operands, Problem, Shape, sign_of
from tilewright.backends.cpu.tiles import Order, order_of
from tilewright.jit import (
    Value,
    Variable,
    call,
    either,
    loop,
    minimum,
    pick,
    quickly_compiled,
    return_,
    routine,
    select,
    when,
)
from tilewright.jit.outcome import OK, Outcome
from tilewright.jit.routines import this_routine
from tilewright.jit.stopwatch import kernel_phase
from tilewright.jit.values import INDEX, INT
from tilewright.machine.instruction_sets import InstructionSet
from tilewright.settings import ARITHMETICS

_GLANCES = 8  # at elements of each operand
CHECK_FOR_WHOLE_NUMBERS = planner("packed.whole_numbers", "check_operands")
CHECK_FOR_STRASSEN = planner("strassen.planner", "check_operands")


@routine
def gemm(context: Context, problem: Problem) -> Value:
    """Returns OK, or CANCELLED, OUT_OF_MEMORY or NO_KERNEL, after which C may be partly updated."""
    shape, operands = problem.shape, problem.operands
    with when((shape.count == 0) | (shape.m == 0) | (shape.n == 0)):
        return_(OK)
    outcome = Outcome.local(status=OK, cancel_hook=context.cancel_hook)
    request = Request.local(context=context.pointer, shared_outcome=outcome.pointer, format=problem.format)
    has_complex_factors = (operands.alpha_imaginary != 0) | (operands.beta_imaginary != 0)
    is_plain = (problem.triangle == WHOLE) & ~has_complex_factors & (operands.alpha != 0)
    size = pick(problem.format, [format.size for format in FORMATS])
    with either(is_plain & is_tiny(shape, size)) as (tiny, planned):
        with tiny:
            _multiply_tiny(request, problem)
        with planned:
            outline = _outline(problem, has_complex_factors)
            shortest, tuning = minimum(shape.m, outline.shape.k, shape.n), request.tuning
            with when(shortest >= minimum(tuning.whole_side, tuning.strassen_side)):
                _look_at_the_data(request, outline, operands, shortest)
            _multiply_by_plan(request, problem, outline)
    outcome.poll()  # A caller's loop may be made of brief calls alone.
    return outcome.status


def is_tiny(shape: Shape, size: Value) -> Any:
    """Whether one general kernel serves without a plan."""
    count, m, k, n = shape.count, shape.m, shape.k, shape.n
    small = (count <= 8) & (m <= 32) & (k <= SHALLOW) & (n <= 32)
    runs = (n == 1) | ((shape.b.column_step == size) & (shape.c.column_step == size))
    return small & runs & ((count * m * k <= 256) | ((count == 1) & (n * size > 96)))


@Family
def TINY_KERNEL(format: Format, isa: InstructionSet) -> Variant:
    from tilewright.backends.cpu.direct.rows import multiply_rows
    from tilewright.backends.cpu.direct.tiling import general_kernel

    return multiply_rows, general_kernel(format, isa)


def _multiply_tiny(request: Request, problem: Problem) -> None:
    kernel = TINY_KERNEL.find(request)
    with when(kernel.address != 0), kernel_phase(1, 1):
        work = Work.of(problem.shape, problem.operands).update(panel_step=0, chunk=SHALLOW, ahead=0)
        call(kernel, work.update(a_sign=sign_of(problem.conjugates_a), b_sign=sign_of(problem.conjugates_b)))


def _outline(problem: Problem, has_complex_factors: Value) -> Outline:
    shape, operands, a, b = problem.shape, problem.operands, problem.shape.a, problem.shape.b
    conjugates_a, conjugates_b = problem.conjugates_a != 0, problem.conjugates_b != 0
    reads_c = (operands.beta != 0) | (operands.beta_imaginary != 0)
    is_transpose = (a.step == b.step) & (a.row_step == b.column_step) & (a.column_step == b.row_step)
    is_symmetric = (operands.a.address == operands.b.address) & (shape.m == shape.n) & is_transpose
    outline = Outline.local(
        shape=shape, triangle=problem.triangle, conjugates_a=conjugates_a, conjugates_b=conjugates_b
    )
    outline.shape.k = select((operands.alpha != 0) | (operands.alpha_imaginary != 0), shape.k, 0)
    outline.is_symmetric = is_symmetric & ~reads_c & (problem.triangle == WHOLE) & (conjugates_a == conjugates_b)
    outline.update(has_whole_numbers=0, needs_float64_sums=0, strassen_levels=0)
    return outline.update(reads_c=reads_c, has_complex_factors=has_complex_factors)


@quickly_compiled
def _look_at_the_data(request: Request, outline: Outline, operands: Operands, shortest: Value) -> None:
    """Note in the outline whether the integer kernels or Strassen's algorithm are to take a product of real floats."""
    shape, is_single = outline.shape, request.format == FORMATS.index(FLOAT32)
    is_suitable = (is_single | (request.format == FORMATS.index(FLOAT64))) & request.may_compile
    for stack in (shape.a, shape.b, shape.c):
        is_suitable &= order_of(stack.row_step, stack.column_step, select(is_single, 4, 8)) != Order.SCATTERED
    with when(~is_suitable):
        return_()
    with when((shortest >= request.tuning.whole_side) & _may_be_whole(shape, operands, is_single)):
        CHECK_FOR_WHOLE_NUMBERS.call(request, outline, operands)
    is_fast = request.settings.arithmetic == ARITHMETICS.index("fast")
    with when(is_fast & (shortest >= request.tuning.strassen_side) & (outline.has_whole_numbers == 0)):
        CHECK_FOR_STRASSEN.call(request, outline, operands)


def _may_be_whole(shape: Shape, operands: Operands, is_single: Value) -> Value:
    """A few elements rule out nearly all other data, so the full check is seldom run or even compiled in vain."""
    # A whole number of 15 bits leaves the low 9 bits of a float32 clear, and at least the low 32 of a float64.
    (a, b, _), low_bits, seen = shape.matrices(operands, 0), select(is_single, 2**9 - 1, -1), Variable(0)
    with loop(_GLANCES, only_while=lambda: seen == 0) as number:
        i, k, j = (side * number // _GLANCES for side in (shape.m, shape.k, shape.n))
        x, y = (place.to(INT)[0].convert(INDEX) for place in (a.at(i, k), b.at(shape.k - 1 - k, j)))
        seen.set((x | y) & low_bits)
    return seen == 0


def _multiply_by_plan(request: Request, problem: Problem, outline: Outline) -> None:
    context, outcome, plan = request.settings, request.outcome, Plan.local()
    with when(outcome.running()):
        find_plan(request, outline, plan)
    with when(outcome.running()):
        with when(context.plan_hook.address != 0):
            call(context.plan_hook, plan, outcome)
        job = Job.local(plan=plan.main.pointer, operands=problem.operands, shared_outcome=outcome.pointer)
        job.update(verdicts=context.verdicts).survey.clear()
        with when(plan.swapped != 0):
            job.operands.update(a=problem.operands.b, b=problem.operands.a)
        direct = plan.main.method.direct
        is_brief = (plan.main.launch.algorithm == Algorithm.DIRECT) & (direct.is_brief != 0)
        with kernel_phase(plan.busiest.tasks, plan.busiest.threads), either(is_brief) as (brief, longer):
            with brief:
                call(direct.kernel, Work.of(direct.grid.shape, job.operands).following(direct))
            with longer:
                plan.main.launch.run(job)
        with when(plan.epilogue.address != 0):
            call(plan.epilogue, context, problem, plan, outcome, this_routine())
