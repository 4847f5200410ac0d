"""Strassen's algorithm: seven products of quarters in place of eight, up to three levels deep.

At the last level, the driver adds two quarters of A or B as it packs them. The levels above it form each sum in a
spare quarter first, since packing many terms at once would read far more. Every product is added straight into one
quarter of C, and two passes carry it to the others, so C needs no spare.
"""

import math
import mmap

from tilewright.backends.cpu.formats import Lanes
from tilewright.backends.cpu.plans import PackedPlan, Packing, Plan, StrassenPlan
from tilewright.backends.cpu.records import Context, Job, Matrix, Problem
from tilewright.jit import (
    FLOAT64,
    INDEX,
    Pointer,
    Real,
    Record,
    Value,
    call,
    constant,
    either,
    loop,
    minimum,
    quickly_compiled,
    return_,
    routine,
    select,
    stack_array,
    when,
)
from tilewright.jit.outcome import GAVE_UP, OK, Outcome
from tilewright.jit.pool import run_tasks
from tilewright.jit.system import FLOAT_STATE_WORDS, c_call
from tilewright.settings import ARITHMETICS

_LINES_AT_ONCE = 16

# Quarters are named by row and column, as 21. A sum lists them, negated where they are subtracted.
Sum = tuple[int, ...]
Pass = tuple[tuple[int, Sum], ...]  # each quarter that it writes, and the sum that goes there
_SPARE = 0

_GATHER: Pass = ((11, (11, 21, -12)),)
_CARRY: Pass = ((22, (11, 12, -21)),)
_CARRY_ONTO: Pass = ((22, (11, 12, -21, 22)),)
_UNDO: Pass = ((11, (11, -21, 12)), (22, (22, -11, -12, 21)))  # lets what C holds come through the others unchanged


def spares(levels: int) -> int:
    """What one operand's spares come to, in its smallest blocks."""
    return sum(4**level for level in range(1, levels))


class _Quartered(Record):
    matrix: Matrix
    rows: Value  # of one quarter
    columns: Value

    def quarter(self, name: int) -> Matrix:
        return self.matrix.starting_at(self.rows * (name // 10 - 1), self.columns * (name % 10 - 1))


class _Operand(Record):
    parts: _Quartered
    spare: Matrix


def _by_rows(matrix: Matrix, size: int) -> Value:
    """Whether its rows, and not its columns, are the nearer to being runs in memory."""
    nearer = abs(matrix.column_step) <= abs(matrix.row_step)
    return (matrix.column_step == size) | ((matrix.row_step != size) & nearer)


@routine
def _add_lines(lanes: Lanes, sums: Pass, operand: _Operand, task: Value) -> None:
    """The pool's task: one pass over a few rows, or over a few columns if those are the runs."""
    parts, size = operand.parts.private(), lanes.format.size
    by_rows, names = _by_rows(parts.matrix, size), sorted({abs(x) for name, terms in sums for x in (name, *terms)})
    lines, length = select(by_rows, parts.rows, parts.columns), select(by_rows, parts.columns, parts.rows)
    blocks = {name: parts.quarter(name) if name else operand.spare.private() for name in names}
    for block in blocks.values():
        down, across = block.row_step, block.column_step
        block.update(row_step=select(by_rows, down, across), column_step=select(by_rows, across, down))

    def add(lanes: Lanes, i: Value, j: Value) -> None:
        values = {name: lanes.load(blocks[name].at(i, j)) for name in names if name}
        for name, (first, *others) in sums:
            total = values[first]
            for other in others:
                total = total + values[other] if other > 0 else total - values[-other]
            lanes.store(blocks[name].at(i, j), total)

    whole = select(blocks[names[-1]].column_step == size, length - length % lanes.count, 0)
    with loop(minimum((task + 1) * _LINES_AT_ONCE, lines), task * _LINES_AT_ONCE) as i:
        with loop(whole, step=lanes.count) as j:
            for name in filter(None, names):
                blocks[name].at(i + 1, j).prefetch()
            add(lanes, i, j)
        with loop(length, whole) as j:
            add(Lanes(lanes.isa, lanes.format, 1), i, j)


class _Level:
    """Writes one level: C = A @ B + beta * C, where beta is 0 or 1."""

    def __init__(self, lanes: Lanes, levels: int, job: Job, matrices: list[Matrix], memory: Pointer) -> None:
        self.lanes, self.levels, self.job, size = lanes, levels, job, lanes.format.size
        self.plan = PackedPlan(job.plan)
        m, k, n = (getattr(self.plan.grid.shape, side) << (levels - 1) for side in "mkn")
        self.a, self.b, self.c = operands = [_Operand.local() for _ in matrices]
        for operand, matrix, (rows, columns) in zip(operands, matrices, ((m, k), (k, n), (m, n)), strict=True):
            operand.parts.update(matrix=matrix, rows=rows, columns=columns)
            if operand is not self.c:  # a spare has its operand's order, for which the driver's packing was chosen
                by_rows = _by_rows(matrix, size)
                down, across = select(by_rows, columns, 1) * size, select(by_rows, 1, rows) * size
                operand.spare.update(data=memory, row_step=down, column_step=across)
                memory += rows * columns * size
        self.memory = memory

    def add(self, operand: _Operand, sums: Pass) -> None:
        parts, job = operand.parts, self.job
        lines = select(_by_rows(parts.matrix, self.lanes.format.size), parts.rows, parts.columns)
        task, tasks = _add_lines.pointer(self.lanes, sums), (lines + (_LINES_AT_ONCE - 1)) // _LINES_AT_ONCE
        run_tasks(task, operand.pointer, tasks, self.plan.grid.launch.threads, job.outcome)

    def summed(self, operand: _Operand, terms: Sum, packing: Packing) -> Matrix:
        first, last = (operand.parts.quarter(abs(name)) for name in (terms[0], terms[-1]))
        if self.levels == 1:
            sign = math.copysign(len(terms) - 1, terms[-1])
            packing.partner.update(offset=last.data.address - first.data.address, sign=sign)
        elif len(terms) > 1:
            self.add(operand, ((_SPARE, terms),))
            return operand.spare
        return first

    def product(self, a: Sum, b: Sum, c: int, beta: Real | float = 1.0) -> None:
        matrices = self.summed(self.a, a, self.plan.a), self.summed(self.b, b, self.plan.b), self.c.parts.quarter(c)
        _multiply(self.lanes, self.levels - 1, self.job, *matrices, constant(beta, FLOAT64), self.memory)

    def write(self, beta: Real) -> None:
        with when(beta != 0):
            self.add(self.c, _UNDO)
        self.product((11, 12), (22,), 12, beta)
        self.product((22,), (21, -11), 21, beta)
        self.product((11, 22), (11, 22), 11, beta)
        self.add(self.c, _GATHER)
        self.product((11,), (12, -22), 12)
        self.product((21, 22), (11,), 21)
        with either(beta != 0) as branches:
            for branch, sums in zip(branches, (_CARRY_ONTO, _CARRY), strict=True):
                with branch:
                    self.add(self.c, sums)
        # The driver watches for values that are not finite, so it must be the last to write each quarter.
        self.product((21, -11), (11, 12), 22)
        self.product((12, -22), (21, 22), 11)


@routine
def _multiply(
    lanes: Lanes, levels: int, job: Job, a: Matrix, b: Matrix, c: Matrix, beta: Real, memory: Pointer
) -> None:
    if levels:
        _Level(lanes, levels, job, [a, b, c], memory).write(beta)
        return
    grid = PackedPlan(job.plan).grid
    for stack, matrix in ((grid.shape.a, a), (grid.shape.b, b), (grid.shape.c, c)):
        stack.update(row_step=matrix.row_step, column_step=matrix.column_step)
    job.operands.update(a=a.data, b=b.data, c=c.data, beta=beta)
    grid.launch.run(job)


@routine
def multiply_strassen(lanes: Lanes, levels: int, job: Job, task: Value) -> None:
    """The pool's only task. If it gives up, it leaves no floating-point flag raised."""
    plan, float_state = StrassenPlan(job.plan), stack_array(INDEX, FLOAT_STATE_WORDS)
    whole, least, inner = plan.shape, plan.inner.grid.shape, job.for_plan(plan.inner.private())
    c_call("fegetenv", float_state)
    size = (least.m + least.n) * least.k * (lanes.format.size * spares(levels)) + 1
    # Unlike a workspace, so much memory must go back to the system afterwards.
    access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    memory = c_call("mmap", 0, size, access, kind, -1, 0, returns=INDEX)
    with either(memory == -1) as (refused, granted):
        with refused:
            job.outcome.fail(GAVE_UP)
        with granted:
            c_call("madvise", memory, size, mmap.MADV_HUGEPAGE)
            with loop(whole.count, only_while=job.outcome.running) as number:
                a, b, c = whole.matrices(job.operands, number)
                with loop(whole.k, step=least.k << levels, only_while=job.outcome.running) as p:
                    beta = (p > 0).convert(INDEX).convert(FLOAT64)
                    _multiply(
                        lanes, levels, inner, a.starting_at(0, p), b.starting_at(p, 0), c, beta, Pointer.at(memory)
                    )
            c_call("munmap", memory, size)
    with when(job.outcome.status == GAVE_UP):
        c_call("fesetenv", float_state)


@quickly_compiled
def complete(context: Context, problem: Problem, plan: Plan, outcome: Outcome, gemm: Pointer) -> None:
    """The plan's epilogue: multiply the fringe that the blocks left over, or everything if Strassen gave up."""
    own = context.private().update(arithmetic=ARITHMETICS.index("classical"))
    with when(outcome.status == GAVE_UP):
        outcome.status = call(gemm, own, problem, returns=INDEX)
        return_()
    own.update(arithmetic=ARITHMETICS.index("guarded"))
    done, whole = plan.main.strassen.shape, plan.main.strassen.whole
    a, b, c = whole.matrices(problem.operands, 0)
    for (top, bottom), (start, stop), (left, right), beta in (
        ((0, done.m), (done.k, whole.k), (0, done.n), 1),
        ((0, done.m), (0, whole.k), (done.n, whole.n), 0),
        ((done.m, whole.m), (0, whole.k), (0, whole.n), 0),
    ):
        with when((stop > start) & (outcome.status == OK)):
            fringe = problem.private().update(shape=whole)
            fringe.shape.update(m=bottom - top, k=stop - start, n=right - left)
            fringe.operands.update(a=a.at(top, start), b=b.at(start, left), c=c.at(top, left), beta=beta)
            outcome.status = call(gemm, own, fringe, returns=INDEX)
