"""Strassen's algorithm: seven products of quarters in place of eight, up to three levels deep.

At the last level, the driver adds two quarters of A or B as it packs them. The levels above it form each sum in a
spare quarter first, since packing many terms at once would read far more. Every product is added straight into one
quarter of C, and two passes carry it to the others, so C needs no spare.
"""

import math
import mmap

from tilewright.backends.cpu.formats import Lanes
from tilewright.backends.cpu.planning.problem import Problem, ceil_div
from tilewright.backends.cpu.records import Job, Matrix, Packing
from tilewright.jit import (
    FLOAT64,
    INDEX,
    Pointer,
    Real,
    Record,
    Value,
    constant,
    either,
    loop,
    minimum,
    routine,
    select,
    when,
)
from tilewright.jit.interpreter import GAVE_UP
from tilewright.jit.pool import run_tasks
from tilewright.jit.stopwatch import note_launch
from tilewright.jit.system import c_call

MAX_LEVELS = 3
TRAFFIC = (0, 1, 4.35, 10)  # the cost in memory of so many levels beside that of one, fresh pages for spares included
_LEAST_ROOM = 16 << 20  # for the spares, in bytes, if C is smaller than this
_LINES_AT_ONCE = 16

# Quarters are named by row and column, as 21. A sum lists them, negated where they are subtracted.
Sum = tuple[int, ...]
Pass = tuple[tuple[int, Sum], ...]  # each quarter that it writes, and the sum that goes there
_SPARE = 0

_GATHER: Pass = ((11, (11, 21, -12)),)
_CARRY: Pass = ((22, (11, 12, -21)),)
_CARRY_ONTO: Pass = ((22, (11, 12, -21, 22)),)
_UNDO: Pass = ((11, (11, -21, 12)), (22, (22, -11, -12, 21)))  # lets what C holds come through the others unchanged


def _spares(levels: int) -> int:
    """What one operand's spares come to, in its smallest blocks."""
    return sum(4**level for level in range(1, levels))


def depth_pieces(problem: Problem, levels: int) -> int:
    """Into how many k must be cut, so that the spares take no more memory than C does."""
    room = max(problem.m * problem.n, _LEAST_ROOM // problem.format.size)
    return max(1, ceil_div(problem.k * (problem.m + problem.n) * _spares(levels), 4**levels * room))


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
        m, k, n = (getattr(job.program.shape, side) << (levels - 1) for side in "mkn")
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
        task, tasks = _add_lines.address(self.lanes, sums), (lines + (_LINES_AT_ONCE - 1)) // _LINES_AT_ONCE
        run_tasks(Pointer.at(task), operand.pointer, tasks, job.program.nest.threads, job.outcome)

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
        program = self.job.program
        matrices = self.summed(self.a, a, program.a), self.summed(self.b, b, program.b), self.c.parts.quarter(c)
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
    shape, nest = job.program.shape, job.program.nest
    for stack, matrix in ((shape.a, a), (shape.b, b), (shape.c, c)):
        stack.update(offset=0, row_step=matrix.row_step, column_step=matrix.column_step)
    job.update(a=a.data, b=b.data, c=c.data, beta=beta)
    run_tasks(nest.task, job.pointer, nest.tasks, nest.threads, job.outcome)


@routine
def multiply_strassen(lanes: Lanes, levels: int, job: Job, task: Value) -> None:
    """The pool's only task. The program's own shape is that of the smallest products."""
    whole, least, inner = job.program.nest.shape, job.program.shape, Job.local().copy_of(job)
    note_launch(job.program.nest.tasks, job.program.nest.threads)
    size = (least.m + least.n) * least.k * (lanes.format.size * _spares(levels)) + 1
    # Unlike a workspace, so much memory must go back to the system afterwards.
    access, kind = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    memory = c_call("mmap", 0, size, access, kind, -1, 0, returns=INDEX)
    with either(memory == -1) as (refused, granted):
        with refused:
            job.outcome.fail(GAVE_UP)
        with granted:
            c_call("madvise", memory, size, mmap.MADV_HUGEPAGE)
            with loop(whole.count, only_while=job.outcome.running) as number:
                a, b, c = whole.matrices(job, number)
                with loop(whole.k, step=least.k << levels, only_while=job.outcome.running) as p:
                    beta = (p > 0).convert(INDEX).convert(FLOAT64)
                    _multiply(
                        lanes, levels, inner, a.starting_at(0, p), b.starting_at(p, 0), c, beta, Pointer.at(memory)
                    )
            c_call("munmap", memory, size)
