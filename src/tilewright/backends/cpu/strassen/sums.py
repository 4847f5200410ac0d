"""The passes over memory: `spread` forms the leaves of A or B, and `gather` adds those of C into it.

Any way to halve a side will do for Strassen, provided that A, B and C agree. The inner levels deal out groups of rows
or columns in turn, each a cache line wide. So the sixteen blocks that are summed lie in just four runs of memory.
"""

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from tilewright.backends.cpu.records import Matrix, Stack
from tilewright.backends.cpu.strassen.scheme import IN_C, Signs
from tilewright.jit import Pointer, Real, Record, Value, Variable, Vectors, either, fence, fused, loop, routine
from tilewright.jit.system import CACHE_LINE
from tilewright.machine.instruction_sets import InstructionSet

_AHEAD = 4 * CACHE_LINE


class Term(Record):
    """One quarter of the matrix."""

    offset: Value  # from the start of the matrix
    factor: Real
    beta: Real  # for a quarter of C


class Pass(Record):
    """Rows must be runs. For an operand that lies by columns, these are the transposes."""

    matrix: Matrix
    terms: Pointer
    count: Value  # of the terms
    first_leaf: Pointer
    leaves: Stack
    rows: Value  # of a leaf
    columns: Value


class PassKernel(NamedTuple):
    isa: InstructionSet
    size: int
    levels: int  # the inner ones

    @property
    def line(self) -> Vectors:
        return Vectors(self.size, CACHE_LINE // self.size)

    @property
    def blocks(self) -> list[tuple[int, int]]:
        """The row and the column of each, quarter by quarter."""
        blocks = [(0, 0)]
        for _ in range(self.levels):
            blocks = [(2 * row + i, 2 * column + j) for row, column in blocks for i in (0, 1) for j in (0, 1)]
        return blocks

    def rows(self, task: Value) -> AbstractContextManager[Value]:
        """A task takes one group of the leaves' rows."""
        return loop((task + 1) * self.line.lanes, task * self.line.lanes)

    def places(self, work: Pass, term: Term, i: Value, j: Value) -> list[Pointer]:
        """Where each block has its line for row i and column j of the leaves."""
        group, side = self.line.lanes, 2**self.levels
        first = work.matrix.at((i // group * side) * group + i % group, j * side) + term.offset
        return [first + work.matrix.row_step * (row * group) + column * CACHE_LINE for row, column in self.blocks]


def _signed_sum(signs: Sequence[int], values: Sequence[Value]) -> Value:
    """At least one sign must be positive."""
    (_, total), *others = sorted(itertools.compress(zip(signs, values, strict=True), signs), key=lambda x: -x[0])
    for sign, value in others:
        total = total + value if sign > 0 else total - value
    return total


def _transformed(signs: Signs, values: Sequence[Value]) -> list[Value]:
    """Cut the values into as many parts as a row has signs, take each row's sum of those, and so on within the sums."""
    if len(values) == 1:
        return list(values)
    length = len(values) // len(signs[0])
    sums = ([_signed_sum(row, values[place::length]) for place in range(length)] for row in signs)
    return [value for each in sums for value in _transformed(signs, each)]


@routine
def spread(kernel: PassKernel, signs: Signs, work: Pass, task: Value) -> None:
    """The pool's task."""
    work, line = work.private(), kernel.line
    with kernel.rows(task) as i, loop(work.columns, step=line.lanes) as j:
        blocks = [Variable(line.full(0)) for _ in kernel.blocks]
        with loop(work.count) as term_number:
            term = Term.element(work.terms, term_number).private()
            factor = line.full(term.factor.convert(line.element))
            for total, place in zip(blocks, kernel.places(work, term, i, j), strict=True):
                (place + _AHEAD).prefetch()
                total.add_product(factor, line.load(place))
        first = work.leaves.matrix(work.first_leaf, 0).at(i, j)
        for number, values in enumerate(_transformed(signs, blocks)):
            line.stream(first + work.leaves.step * number, values)
    fence()


@routine
def gather(kernel: PassKernel, work: Pass, task: Value) -> None:
    """The pool's task."""
    work, line = work.private(), kernel.line
    with kernel.rows(task) as i, loop(work.columns, step=line.lanes) as j:
        first = work.leaves.matrix(work.first_leaf, 0).at(i, j)
        leaves = [first + work.leaves.step * number for number in range(7**kernel.levels)]
        next_rows = work.first_leaf + work.leaves.row_step * (i + 1) + j * (kernel.size * len(leaves))
        for number in range(len(leaves)):  # Memory delivers them best in its own order.
            (next_rows + number * CACHE_LINE).prefetch()
        blocks = _transformed(tuple(zip(*IN_C, strict=True)), [line.load(leaf) for leaf in leaves])
        with loop(work.count) as term_number:
            term = Term.element(work.terms, term_number).private()
            factor, beta = (line.full(x.convert(line.element)) for x in (term.factor, term.beta))
            places = kernel.places(work, term, i, j)
            with either(term.beta != 0) as branches:
                for branch, reads in zip(branches, (True, False), strict=True):
                    with branch:
                        for place, values in zip(places, blocks, strict=True):
                            (place + _AHEAD).prefetch()
                            old = beta * line.load(place) if reads else line.full(0)
                            line.store(place, fused(factor, values, old))
