"""One pass over an operand that finds its greatest magnitude, for the methods that suit only some data."""

from tilewright.backends.cpu.cost_model import real, threads_for, whole
from tilewright.backends.cpu.counting import ceil_div
from tilewright.backends.cpu.formats import Lanes
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.records import Operands, Shape, Stack
from tilewright.backends.cpu.tiles import Order
from tilewright.jit import (
    FLOAT64,
    INDEX,
    Pointer,
    Real,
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

_ELEMENTS_IN_A_TASK = 1 << 16


class Scan(Record):
    """One operand, which must lie by rows or by columns."""

    data: Pointer
    stack: Stack
    count: Value
    rows: Value
    columns: Value
    ceiling: Real  # The scan stops at a magnitude of this size, and at a NaN.
    rows_in_a_task: Value
    greatest: Real


def scans_of(shape: Shape, operands: Operands, ceiling: float) -> tuple[Scan, Scan]:
    """For A and for B."""
    a = Scan.local(data=operands.a, stack=shape.a, count=shape.count, rows=shape.m, columns=shape.k, ceiling=ceiling)
    return a, a.private().update(data=operands.b, stack=shape.b, rows=shape.k, columns=shape.n)


@routine
def _scan_rows(lanes: Lanes, wants_whole: bool, scan: Scan, task: Value) -> None:
    """The pool's task. It compares bits, so that no NaN raises a flag."""
    own, vectors, size = scan.private(), lanes.sums, lanes.format.size
    ceiling, strips = vectors.full(own.ceiling.convert(vectors.element)), ceil_div(own.rows, own.rows_in_a_task)
    matrix, top = own.stack.matrix(own.data, task // strips), task % strips * own.rows_in_a_task
    greatest, fractions = Variable(vectors.full(0)), Variable(constant(0, vectors.bits))

    def take(values: Value) -> None:
        bits = minimum(values.reinterpret(vectors.bits) & (2 ** (8 * size - 1) - 1), ceiling.reinterpret(vectors.bits))
        greatest.set(maximum(greatest, bits.reinterpret(vectors.type)))
        if wants_whole:
            fractions.set(fractions | (bits ^ exact("rint", bits.reinterpret(vectors.type)).reinterpret(vectors.bits)))

    with when(scan.place("greatest").atomic_load().reinterpret(FLOAT64) < own.ceiling):
        in_vectors = own.columns - own.columns % vectors.lanes
        bottom = minimum(top + own.rows_in_a_task, own.rows)
        with loop(bottom, top, only_while=lambda: vectors.every(fractions == 0)) as i:
            with loop(in_vectors, step=vectors.lanes) as j:
                take(vectors.load(matrix.at(i, 0) + j * size))
            take(vectors.load(matrix.at(i, in_vectors), vectors.first(own.columns - in_vectors)))
        found = maximum(*lanes_of(select(fractions == 0, greatest, ceiling)))
        scan.place("greatest").atomic("max", found.convert(FLOAT64).reinterpret(INDEX))


@quickly_compiled
def greatest_magnitude(lanes: Lanes, wants_whole: bool, request: Request, scan: Scan) -> Real:
    """It is at most the scan's ceiling, which with `wants_whole` also stands for a number that is not whole."""
    with when(scan.stack.order(lanes.format.size) == Order.COLUMNS):
        scan.update(stack=scan.stack.transposed(), rows=scan.columns, columns=scan.rows)
    scan.update(rows_in_a_task=ceil_div(_ELEMENTS_IN_A_TASK, scan.columns), greatest=0)
    count = select(scan.stack.step == 0, 1, scan.count)
    tasks = count * ceil_div(scan.rows, scan.rows_in_a_task)
    threads = threads_for(whole(real(count) * scan.rows * scan.columns / 4), request.settings.threads)
    with kernel_phase(0, 0):
        run_tasks(_scan_rows.pointer(lanes, wants_whole), scan.pointer, tasks, threads, request.outcome)
    return scan.greatest
