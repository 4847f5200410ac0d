"""Reduce a Hermitian matrix to tridiagonal form, or any matrix to bidiagonal form, as LAPACK's `hetrd` and `gebrd` do.

Each step multiplies what remains of the matrix by a reflector, and then subtracts an update of rank two. Reading the
matrix takes longer than the arithmetic. So the update waits for the next step, and one pass does all of it.

The pass works on a copy that is padded with zeros, and whose complex numbers are split as by `Numbers.store_split`.
Groups of columns are dealt out to *pieces*, whose number depends on the shape alone. Each piece sums into a vector of
its own, so the thread count changes no bit.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tilewright.backends.cpu.blas.blocks import Block, Target
from tilewright.backends.cpu.copying import copy_matrix, copy_triangle
from tilewright.backends.cpu.counting import round_up
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.numbers import Numbers, Parts, PartsVariable
from tilewright.backends.cpu.records import LOWER
from tilewright.backends.cpu.solvers import householder
from tilewright.backends.cpu.solvers.reflectors import packed, packed_bytes
from tilewright.jit import (
    Number,
    Pointer,
    Record,
    Value,
    Variable,
    constant,
    either,
    loop,
    maximum,
    minimum,
    routine,
    select,
    when,
)
from tilewright.jit.mathematics import lanes_of
from tilewright.jit.pool import run_tasks
from tilewright.jit.system import c_call
from tilewright.jit.values import floor_power_of_two

_PAD = 16  # The copy's sides are multiples of this, which any vector and any group divides.
_PIECE_ELEMENTS, _MOST_PIECES = 40_000, 16  # The caller alone adds up the pieces' sums, so they must be few.
_LEAST_SHARED = 10_000  # elements that repay a second thread
# Vectors lie to the left of the copy's first column, and are zero where the matrix is finished. The update that waits
# is outer(P, Q.conj()) + outer(R, S.conj()). U is the reflector of a column and V that of a row, and Y is the next Q.
_P, _Q, _R, _S, _U, _V, _Y, _SCALE = range(-8, 0)  # The last holds what V is scaled by in the product with it.
_SUMS = _P - _MOST_PIECES  # the first of the pieces' own


class _Pass(Record):
    a: Block
    step: Value
    pieces: Value
    tau: Pointer  # of U
    is_repeated: Value  # whether only the product with V is wanted


def buffer_bytes(format: Format, a: Block) -> Value:
    return packed_bytes(format, a.rows, round_up(a.columns, _PAD) - _SUMS)


class _Writer:
    """What the steps and the passes are written with."""

    def __init__(self, target: Target, work: _Pass, is_hermitian: bool) -> None:
        self.target, self.work, self.is_hermitian = target, work, is_hermitian
        self.numbers, self.one = Numbers.widest(*target), Numbers(target.format)
        self.a, self.rows = work.a.matrix.private(), work.a.rows
        self.update = ((_P, _R), (_R, _P)) if is_hermitian else ((_P, _Q), (_R, _S))

    def place(self, column: Number, i: Number) -> Pointer:
        return self.a.data + self.a.column_step * column + i * self.target.format.size

    def load(self, column: Number, i: Value) -> Parts:
        return self.numbers.load_split(self.place(column, i))

    def store(self, column: Number, i: Value, values: Parts) -> None:
        self.numbers.store_split(self.place(column, i), values)

    def _parts_of(self, column: Number, i: Number) -> list[Pointer]:
        lanes, parts = self.numbers.lanes, self.target.format.parts
        lane = i % lanes if parts > 1 else 0
        return [self.place(column, i - lane).to(self.one.vectors.element) + (lane + x * lanes) for x in range(parts)]

    def entry(self, column: Number, i: Number) -> Parts:
        return Parts(*map(self.numbers.vectors.broadcast, self._parts_of(column, i)))

    def set_entry(self, column: Number, i: Number, value: Parts) -> None:
        for place, part in zip(self._parts_of(column, i), value.first_lane().parts, strict=True):
            self.one.vectors.store(place, part)

    def split(self) -> None:
        if self.target.format.kind == "c":
            with loop(self.work.a.columns) as j, loop(self.rows, step=self.numbers.lanes) as i:
                self.store(j, i, self.numbers.load(self.place(j, i)))

    @contextmanager
    def along(self) -> Iterator[Value]:
        """Run the block for each vector's worth of the rows that remain."""
        step, lanes = self.work.step, self.numbers.lanes
        with loop(self.rows, step - step % lanes, step=lanes) as i:
            yield i

    def fill(self, vector: int, first: Value, values: Callable[[Value], Parts]) -> None:
        """With zeros before `first`. Those of earlier steps remain."""
        with self.along() as i:
            self.store(vector, i, self.numbers.full(0).where(self.numbers.vectors.first(first - i), values(i)))

    def total(self, values: Parts) -> Parts:
        return self.numbers.full(*(sum(lanes[1:], start=lanes[0]) for lanes in map(lanes_of, values.parts)))

    def dot(self, conjugated: int, other: int) -> Parts:
        total = PartsVariable(self.numbers.full(0))
        with self.along() as i:
            total.set(total.plus_product(self.load(conjugated, i).conjugate(), self.load(other, i)))
        return self.total(total)

    def summed(self, i: Value) -> Parts:
        total = PartsVariable(self.load(_SUMS, i))
        with loop(self.work.pieces, 1) as piece:
            total.set(total + self.load(_SUMS + piece, i))
        return total

    def take_column(self, first: Value) -> None:
        """Fill U with this step's column, brought up to date."""
        (p, q), (r, s), j = *self.update, self.work.step
        x, y = self.entry(q, j).conjugate(), self.entry(s, j).conjugate()
        self.fill(
            _U, first, lambda i: self.load(j, i).minus_product(self.load(p, i), x).minus_product(self.load(r, i), y)
        )

    def make_reflector(
        self, vector: int, first: Value, result: Block, conjugates: bool = False
    ) -> tuple[householder.Reflector, Value]:
        """In place, and in LAPACK's form in this step's column of the result. Returns its scale too."""
        numbers, head, j = self.numbers, self.entry(vector, first), self.work.step
        greatest, squares = (Variable(numbers.vectors.full(0)) for _ in range(2))
        self.set_entry(vector, first, numbers.full(0))
        with self.along() as i:
            greatest.set(maximum(self.load(vector, i).magnitude(), greatest))
        others = numbers.vectors.full(maximum(*lanes_of(greatest)))
        scale = householder.scale_for(numbers, maximum(head.magnitude(), others))
        with self.along() as i:
            squares.add(householder.sum_of_squares(*(self.load(vector, i) * scale).parts))
        made = householder.reflector(numbers, head, scale, self.total(Parts(squares)).real, others)
        with self.along() as i:
            self.store(vector, i, self.load(vector, i) * scale * made.reciprocal)
        self.set_entry(vector, first, numbers.full(1))
        self.one.store(result.matrix.at(first, j), made.beta.first_lane())
        with loop(result.rows, first + 1) as i:
            self.one.store(result.matrix.at(i, j), self.entry(vector, i).first_lane().conjugate(conjugates))
        return made, scale

    def run_pass(self, request: Request) -> None:
        work = self.work
        elements = (work.a.rows - work.step) * (work.a.columns - work.step) * self.target.format.parts**2
        elements //= 2 if self.is_hermitian else 1
        pieces = floor_power_of_two(minimum(maximum(elements // _PIECE_ELEMENTS, 2), _MOST_PIECES))
        work.pieces = select(elements < _LEAST_SHARED, 1, pieces)
        task = _do_piece.pointer(self.target, self.is_hermitian)
        run_tasks(task, work.pointer, work.pieces, request.settings.threads, request.outcome)

    def sweep(
        self, left: Value, top: Value, bottom: Value, sums: Value, dots: list[PartsVariable], factors: list[Parts]
    ) -> None:
        """A group's columns. With `dots`, update them and multiply them by U. With `factors`, add them to the sums."""
        numbers, count = self.numbers, max(len(dots), len(factors))
        columns = [self.place(left + k, 0) for k in range(count)]
        updates = [[(x, self.entry(y, left + k).conjugate()) for x, y in self.update] for k in range(len(dots))]
        with loop(bottom, top, step=numbers.lanes) as i:
            given, total = {x: self.load(x, i) for x in (_P, _R, _U)}, self.load(sums, i)
            for k, column in enumerate(columns):
                values = numbers.load_split(place := column + i * self.target.format.size)
                if dots:
                    for vector, factor in updates[k]:
                        values = values.minus_product(given[vector], factor)
                    numbers.store_split(place, values)
                    dots[k].set(dots[k].plus_product(values.conjugate(), given[_U]))
                if factors:
                    total = total.plus_product(values, factors[k])
            if factors:
                self.store(sums, i, total)


@routine
def _do_piece(target: Target, is_hermitian: bool, work: _Pass, piece: Value) -> None:
    """The pool's task. It leaves its part of a @ U in its sums, or for a general matrix, of a @ V."""
    writer = _Writer(target, work := work.private(), is_hermitian)
    numbers, j, sums, rows, group = writer.numbers, work.step, _SUMS + piece, work.a.rows, 4 // target.format.parts
    with writer.along() as i:
        writer.store(sums, i, numbers.full(0))
    first = (j + 1) // group
    with loop(work.a.columns, (first + (piece - first) % work.pieces) * group, step=work.pieces * group) as left:
        dots, columns = [PartsVariable(numbers.full(0)) for _ in range(group)], [left + k for k in range(group)]
        if is_hermitian:  # Small squares on the diagonal are held in full, and below them one triangle stands for both.
            side = max(group, numbers.lanes)
            top = left - left % side
            writer.sweep(left, top, top + side, sums, dots, [])
            writer.sweep(left, top + side, rows, sums, dots, [writer.entry(_U, k) for k in columns])
            for k, dot in zip(columns, dots, strict=True):
                writer.set_entry(sums, k, writer.entry(sums, k) + writer.total(dot))
        else:  # Each column's product with U gives its entry of the row that becomes V.
            top = j - j % numbers.lanes
            with when(work.is_repeated == 0):
                writer.sweep(left, top, rows, sums, dots, [])
                for k, dot in zip(columns, dots, strict=True):
                    writer.set_entry(_Y, k, y := writer.total(dot) * numbers.broadcast(work.tau))
                    writer.set_entry(_V, k, writer.entry(k, j).conjugate() - y)
            scale = writer.entry(_SCALE, 0).real
            factors = [writer.entry(_V, k).where(k > j + 1, numbers.full(0)) * scale for k in columns]
            writer.sweep(left, top, rows, sums, [], factors)


def _start(target: Target, a: Block, buffer: Pointer, is_hermitian: bool) -> _Writer:
    format = target.format
    c_call("memset", buffer, 0, buffer_bytes(format, a))
    copy = packed(format, buffer, a.rows, a.columns).some_columns(-_SUMS, a.columns)
    return _Writer(target, _Pass.local(a=copy, is_repeated=0), is_hermitian)


@routine
def tridiagonalise(target: Target, request: Request, a: Block, tau: Block, buffer: Pointer) -> None:
    """In place, in the lower triangle, with any steps. `tau` is one column."""
    writer = _start(target, a, buffer, is_hermitian=True)
    one, copy = writer.one, writer.a
    copy_triangle(*target, a.matrix, copy, a.rows, constant(LOWER), constant(0))
    with loop(a.rows) as i:
        one.store(copy.at(i, i), Parts(one.load(copy.at(i, i)).real, *one.full(0).parts[1:]))
        with loop(i, i - i % _PAD) as k:
            one.store(copy.at(k, i), one.load(copy.at(i, k)).conjugate())
    writer.split()
    with loop(a.rows, only_while=request.outcome.running) as j:
        writer.work.step = j
        writer.take_column(j)
        one.store(a.matrix.at(j, j), Parts(writer.entry(_U, j).first_lane().real, *one.full(0).parts[1:]))
        with when(j + 1 < a.rows):
            writer.set_entry(_U, j, one.full(0))
            made, _ = writer.make_reflector(_U, j + 1, a)
            one.store(tau.matrix.at(j, 0), made.tau.first_lane())
            writer.run_pass(request)
            writer.fill(_R, j + 1, lambda i: writer.summed(i) * made.tau)
            factor = made.tau * writer.dot(_R, _U) * writer.numbers.vectors.full(0.5)
            writer.fill(_R, j + 1, lambda i: writer.load(_R, i).minus_product(writer.load(_U, i), factor))
            writer.fill(_P, j + 1, lambda i: writer.load(_U, i))


@routine
def bidiagonalise(target: Target, request: Request, a: Block, tau_q: Pointer, tau_p: Pointer, buffer: Pointer) -> None:
    """In place, in either order of memory. There are no fewer rows than columns."""
    writer = _start(target, a, buffer, is_hermitian=False)
    numbers, one, work, size = writer.numbers, writer.one, writer.work, target.format.size
    copy_matrix(*target, a.matrix, writer.a, a.rows, a.columns)
    writer.split()
    writer.set_entry(_SCALE, 0, one.full(1))
    with loop(a.columns, only_while=request.outcome.running) as j:
        work.update(step=j, tau=tau_q + j * size, is_repeated=0)
        writer.take_column(j)
        one.store(work.tau, writer.make_reflector(_U, j, a)[0].tau.first_lane())
        one.store(tau_p + j * size, one.full(0))
        with when(j + 1 < a.columns):
            writer.run_pass(request)
            writer.fill(_V, j + 1, lambda i: writer.load(_V, i))
            made, scale = writer.make_reflector(_V, j + 1, a.transposed(), conjugates=True)
            one.store(tau_p + j * size, made.tau.first_lane())
            # The pass has multiplied by the row before it became a reflector, with the last row's scale.
            guess, factor = writer.entry(_SCALE, 0).real, PartsVariable(numbers.full(1))
            with either(householder.is_far(numbers, guess, scale)) as (unsuitable, suitable):
                with unsuitable:
                    writer.set_entry(_SCALE, 0, one.full(1))
                    work.update(is_repeated=1)
                    writer.run_pass(request)
                with suitable:
                    factor.set(made.reciprocal * (scale / guess))
            writer.set_entry(_SCALE, 0, numbers.full(1) * scale)
            writer.fill(_Q, j + 1, lambda i: writer.load(_Y, i))
            writer.fill(_S, j + 1, lambda i: writer.load(_V, i))
            writer.fill(_P, j + 1, lambda i: writer.load(_U, i))
            overlap = writer.dot(_Q, _S)

            def times_v(i: Value) -> Parts:
                product = writer.load(j + 1, i).plus_product(writer.summed(i), factor)
                return product.minus_product(writer.load(_U, i), overlap)

            writer.fill(_R, j + 1, lambda i: times_v(i) * made.tau)
