"""Matrices that are too large for a lane: copy each to where it can be overwritten, and hand it to `solvers`.

An input may have any strides. A matrix that is only an output must lie by rows or by columns.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from tilewright.backends.cpu.blas.blocks import Block, Target
from tilewright.backends.cpu.copying import copy_matrix
from tilewright.backends.cpu.cost_model import threads_for
from tilewright.backends.cpu.counting import ceil_div, round_up
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.linalg.calls import Call
from tilewright.backends.cpu.linalg.scaling import Determinant
from tilewright.backends.cpu.numbers import Numbers, Parts
from tilewright.backends.cpu.records import LOWER, UPPER, WHOLE, Matrix, other_triangle
from tilewright.backends.cpu.solvers import cholesky, inverses, lu, qr
from tilewright.jit import (
    BYTE,
    INDEX,
    Number,
    Pointer,
    Record,
    Value,
    Variable,
    constant,
    loop,
    maximum,
    minimum,
    return_,
    routine,
    select,
    stack_array,
    when,
)
from tilewright.jit.mathematics import lanes_of
from tilewright.jit.pool import run_tasks
from tilewright.jit.scratch import scratch
from tilewright.jit.system import CACHE_LINE, c_call
from tilewright.machine.instruction_sets import InstructionSet

_TASK_SIDE, _TASK_LENGTH = 32, 2048  # the rows and the columns that one task copies


class Kernel(NamedTuple):
    format: Format
    isa: InstructionSet
    name: str  # of a method of `_Matrix`


@routine
def run_task(kernel: Kernel, call: Call, task: Value) -> None:
    """The pool's task: some matrices, one after another."""
    with loop(minimum((task + 1) * call.share, call.count), task * call.share) as number:
        call.request.stop_if_failed()
        getattr(_Matrix(Target(kernel.format, kernel.isa), call, number), kernel.name)()


class _Matrix:
    """Each public method writes one kernel."""

    def __init__(self, target: Target, call: Call, number: Value) -> None:
        self.target, self.call, self.request = target, call, call.request
        self.a, self.b, self.c = (operand.block(number) for operand in (call.a, call.b, call.c))

    def solve(self) -> None:
        with self._lu() as (factors, pivots, buffer), self._unless_singular(factors):
            self._copy(self.b, self.c)
            lu.solve(self.target, self.request, factors, pivots, constant(0), self.c, buffer)

    def inv(self) -> None:
        with self._lu() as (factors, pivots, buffer), self._unless_singular(factors):
            lu.invert(self.target, self.request, factors, pivots, constant(0), self.c, buffer)

    def det(self) -> None:
        with self._lu() as (factors, pivots, _):
            value, overflows = self._determinant(factors, pivots).value()
            _store_first_lane(self.b, value)
            with when(lanes_of(overflows)[0]):
                self.call.update(has_trouble=1)

    def slogdet(self) -> None:
        with self._lu() as (factors, pivots, _):
            sign, logarithm = self._determinant(factors, pivots).sign_and_logarithm()
            _store_first_lane(self.b, sign)
            _store_first_lane(self.c, logarithm)

    def cholesky(self) -> None:
        self._copy(self.a, self.c, UPPER)
        with scratch(cholesky.BUFFER_BYTES, self.request.outcome) as buffer:
            self._fail_if(cholesky.factorise(self.target, self.request, self.c, buffer) != 0)

    def reflectors(self) -> None:
        with self._by_columns(self.a, self.a.columns) as (work, tau, buffer):
            qr.factorise(self.target, self.request, work, tau.matrix.data, buffer)
            self._copy(work, self.a)
            self._copy(tau, self.b)

    def form_q(self) -> None:
        with self._by_columns(self.c, minimum(self.a.rows, self.a.columns)) as (work, tau, buffer):
            self._copy(self.b, tau)
            self._write_q(self.c, work, tau, buffer)

    def qr(self) -> None:
        with self._by_columns(self.b, self.a.columns) as (work, tau, buffer):
            qr.factorise(self.target, self.request, work, tau.matrix.data, buffer)
            self._copy(work, self.c, UPPER)
            with when(self.b.columns > 0):
                self._write_q(self.b, work, tau, buffer)

    def _write_q(self, q: Block, work: Block, tau: Block, buffer: Pointer) -> None:
        qr.form_q(self.target, self.request, work.some_columns(0, q.columns), tau.rows, tau.matrix.data, buffer)
        self._copy(work, q)

    @contextmanager
    def _by_columns(self, result: Block, columns: Value) -> Iterator[tuple[Block, Block, Pointer]]:
        """The first columns of a, in the order that QR needs and with room for the result; then tau and a buffer.

        They are in the result's own memory if that will do.
        """
        format, rows, wide = self.target.format, self.a.rows, maximum(columns, result.columns)
        lies = result.matrix
        will_do = (lies.row_step == format.size) & (lies.column_step >= rows * format.size) & (result.columns == wide)
        steps = minimum(rows, columns)
        tau_bytes = round_up(steps * format.size, CACHE_LINE)
        more = tau_bytes + qr.buffer_bytes(format, rows, wide)
        with self._room(select(will_do, 0, wide), rows, more) as (room, tau):
            work = room.transposed().update(columns=columns)
            with when(will_do):
                work.matrix = lies
            self._copy(self.a, work)
            column = Matrix.local(data=tau, row_step=format.size, column_step=format.size)
            with when(self.request.outcome.running()):
                yield work, Block.of(column, steps, 1), tau + tau_bytes

    def _copy(self, source: Block, target: Block, triangle: int = WHOLE) -> None:
        _copy(self.target, self.request, _Copy.local(source=source, target=target, triangle=triangle))

    @contextmanager
    def _room(self, rows: Value, columns: Value, more: Number) -> Iterator[tuple[Block, Pointer]]:
        """A matrix that lies by rows, each an odd number of cache lines long, and `more` bytes."""
        run = round_up(columns * self.target.format.size, CACHE_LINE) | CACHE_LINE
        with scratch(rows * run + more, self.request.outcome) as memory:
            matrix = Matrix.local(data=memory, row_step=run, column_step=self.target.format.size)
            yield Block.of(matrix, rows, columns), memory + rows * run

    @contextmanager
    def _lu(self) -> Iterator[tuple[Block, Pointer, Pointer]]:
        """The factors, the pivots and a buffer. The block runs only if the factorisation has ended."""
        side = self.a.rows
        pivots_bytes = round_up(8 * side, CACHE_LINE)
        with self._room(side, side, pivots_bytes + lu.buffer_bytes(self.target.format, side, side)) as (a, pivots):
            self._copy(self.a, a)
            lu.factorise(self.target, self.request, a, pivots, pivots + pivots_bytes)
            with when(self.request.outcome.running()):
                yield a, pivots.to(INDEX), pivots + pivots_bytes

    def _unless_singular(self, factors: Block) -> AbstractContextManager[None]:
        self._fail_if(is_singular := inverses.first_zero_on_diagonal(self.target, factors) != 0)
        return when(~is_singular)

    def _fail_if(self, condition: Value) -> None:
        """A matrix that has failed gives NaNs, as in NumPy."""
        with when(condition):
            one, nan = Numbers(self.target.format), stack_array(BYTE, self.target.format.size)
            one.store(nan, one.full(math.nan, math.nan))
            self._copy(self.c.private().update(matrix=Matrix.local(data=nan, row_step=0, column_step=0)), self.c)
            self.call.update(has_trouble=1)

    def _determinant(self, factors: Block, pivots: Pointer) -> Determinant:
        numbers = Numbers.widest(*self.target)
        sign = Variable(numbers.vectors.full(1))
        with loop(factors.rows) as i:
            sign.set(select(pivots[i] == i, sign, -sign))
        return Determinant(self.target, factors.rows, lambda i: numbers.broadcast(factors.matrix.at(i, i)), sign)


def _store_first_lane(target: Block, values: Parts) -> None:
    for index, part in enumerate(values.parts):
        target.matrix.data.to(part.type.element)[index] = lanes_of(part)[0]


class _Copy(Record):
    source: Block
    target: Block  # which gives the sides
    triangle: Value  # Unless it is WHOLE, the rest of the target gets zeros.


@routine
def _copy(target: Target, request: Request, copy: _Copy) -> None:
    """On all the threads. A matrix may be its own source, and must otherwise lie apart from it."""
    with when(copy.source.matrix.data.address == copy.target.matrix.data.address):
        return_()
    with when(copy.target.matrix.column_step != target.format.size):
        copy.update(source=copy.source.transposed(), target=copy.target.transposed())
        copy.triangle = other_triangle(copy.triangle)
    rows, columns = copy.target.rows, copy.target.columns
    tasks = ceil_div(rows, _TASK_SIDE) * ceil_div(columns, _TASK_LENGTH)
    threads = threads_for(rows * columns * target.format.size // 8, request.settings.threads)
    run_tasks(_copy_piece.pointer(target), copy.pointer, tasks, threads, request.outcome)


@routine
def _copy_piece(target: Target, copy: _Copy, task: Value) -> None:
    source, into, strips = copy.source.matrix, copy.target.matrix, ceil_div(copy.target.rows, _TASK_SIDE)
    top, left = task % strips * _TASK_SIDE, task // strips * _TASK_LENGTH
    bottom, right = minimum(top + _TASK_SIDE, copy.target.rows), minimum(left + _TASK_LENGTH, copy.target.columns)

    def kept(row: Value) -> tuple[Value, Value]:
        """Where the triangle starts and stops in this piece of a row."""
        start, stop = select(copy.triangle == UPPER, row, left), select(copy.triangle == LOWER, row + 1, right)
        return minimum(maximum(start, left), right), minimum(maximum(stop, left), right)

    first, last = kept(top)[0], kept(bottom - 1)[1]
    copy_matrix(*target, source.starting_at(top, first), into.starting_at(top, first), bottom - top, last - first)
    with when(copy.triangle != WHOLE), loop(bottom, top) as i:
        start, stop = kept(i)
        c_call("memset", into.at(i, left), 0, (start - left) * target.format.size)
        c_call("memset", into.at(i, stop), 0, (right - stop) * target.format.size)
