"""Plan Strassen's algorithm: its levels, the places of the leaves, and the packed method's plan for those."""

import numpy as np

from tilewright.backends.cpu import kernels, tuning
from tilewright.backends.cpu.cost_model import Method, Outline
from tilewright.backends.cpu.formats import Format, Lanes
from tilewright.backends.cpu.kernels import Family, Request, Variant
from tilewright.backends.cpu.magnitudes import greatest_magnitude, scans_of
from tilewright.backends.cpu.packed import planner as packed
from tilewright.backends.cpu.plans import Algorithm, Leaves, Plan
from tilewright.backends.cpu.records import Operands, Stack
from tilewright.backends.cpu.strassen import driver, scheme, sums
from tilewright.backends.cpu.tiles import Order
from tilewright.jit import Value, maximum, pick, quickly_compiled, select, when
from tilewright.jit.symbols import callback
from tilewright.machine import memory_budget
from tilewright.machine.instruction_sets import InstructionSet
from tilewright.machine.processor import this_processor

_SPARE_EXPONENT = 24  # Below the root of the greatest float by this, no sum of 2^33 products of sums overflows.


@callback
def _choose_levels(request: int, outline_address: int, unused: int) -> int:
    """The quickest number whose leaves fit in the memory that is free."""
    (format, _), outline = kernels.target_of(request), Outline.layout.from_address(outline_address)
    if paying := scheme.levels_that_pay(format, tuning.core(this_processor()), outline):
        # A new result has no pages yet.
        room = memory_budget.room_for_arrays() - outline.shape.count * outline.shape.m * outline.shape.n * format.size
        fitting = (levels for levels in paying if scheme.borrowed_bytes(format, outline.shape, levels) <= room)
        outline.strassen_levels = next(fitting, 0)
    return 0


@quickly_compiled
def check_operands(format: Format, isa: InstructionSet, request: Request, outline: Outline, operands: Operands) -> None:
    """Set the outline's `strassen_levels`. Sums would spread an infinity or a NaN, so data near those get none."""
    request.ask_python(_choose_levels, outline, operands)
    lanes = Lanes(isa, format, isa.vector_bytes // format.size)
    ceiling = 2.0 ** (np.finfo(format.name).maxexp // 2 - _SPARE_EXPONENT)
    for scan in scans_of(outline.shape, operands, ceiling):
        with when(outline.strassen_levels != 0):
            is_safe = greatest_magnitude(lanes, False, request, scan) < ceiling / maximum(abs(operands.alpha), 1)
            outline.strassen_levels = select(is_safe, outline.strassen_levels, 0)


@quickly_compiled
def plan_strassen(format: Format, isa: InstructionSet, request: Request, outline: Outline, plan: Plan) -> None:
    as_run, strassen, levels = outline.private(), plan.main.strassen, outline.strassen_levels
    with when(outline.shape.c.order(format.size) == Order.COLUMNS):
        as_run.copy_of(outline.transposed())
        plan.update(swapped=1)
    shape, inner = as_run.shape, levels - 1
    m, k, n = (scheme.leaf_side(format, side, levels) for side in (shape.m, shape.k, shape.n))
    count, threads = pick(inner, [1, 7, 49]), request.settings.threads
    strassen.update(whole=shape, shape=shape, levels=levels, pass_threads=threads)
    strassen.shape.update(m=m << levels, k=k << levels, n=n << levels)
    for number, (leaves, stack, rows, columns) in enumerate(
        ((strassen.a, shape.a, m, k), (strassen.b, shape.b, k, n), (strassen.c, shape.c, m, n))
    ):
        _place_leaves(format, leaves.update(rows=rows, columns=columns), stack, count)
        leaves.task = PASS.find(request, inner, number, leaves.lie_by_columns)

    shape.update(count=count, m=m, k=k, n=n, a=strassen.a.stack, b=strassen.b.stack, c=strassen.c.stack)
    packed.estimate(format, isa, False, request, shape, method := Method.local())
    packed.lay_out(format, isa, False, request, as_run, shape, method, threads, strassen.inner)
    strassen.inner.update(is_in_strassen=1)
    strassen.launch.update(algorithm=Algorithm.STRASSEN, task=driver.multiply_strassen.pointer(), tasks=1, threads=1)
    plan.update(busiest=strassen.inner.grid.launch, epilogue=driver.complete.pointer())


def _place_leaves(format: Format, leaves: Leaves, operand: Stack, count: Value) -> None:
    """They have their operand's order. The first rows of all come first, so that a pass moves through them together."""
    by_rows = operand.order(format.size) == Order.ROWS
    run = scheme.leaf_run(format, select(by_rows, leaves.columns, leaves.rows))
    down, across = select(by_rows, count * run, format.size), select(by_rows, format.size, count * run)
    leaves.stack.update(step=run, row_step=down, column_step=across)
    leaves.update(lie_by_columns=~by_rows, bytes=count * run * select(by_rows, leaves.rows, leaves.columns))


@Family
def PASS(format: Format, isa: InstructionSet, levels: int, operand: int, by_columns: int) -> Variant:
    """The operands A, B and C are numbered from 0."""
    kernel = sums.PassKernel(isa, format.size, levels)
    if operand == 2:
        return sums.gather, kernel
    signs = scheme.IN_B if operand else scheme.IN_A
    return sums.spread, kernel, scheme.transposed(signs) if by_columns else signs
