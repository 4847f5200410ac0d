"""Stacks of small matrices, with one matrix in each lane of the vectors.

A *group* of matrices is gathered into a sheet on the stack, whose entry (i, j) is a vector of all their entries (i, j).
The textbook algorithms then run on whole vectors. Where the matrices differ, as in their pivots, masks take the place
of branches, so no lane affects another. The last group is filled up with copies of the last matrix.

The smallest square sides each have a variant that is unrolled in full. One more variant serves every other shape.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, cast

from tilewright.backends.cpu.blas.blocks import Target
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.linalg.calls import LANE_SIDE, Call, Operand, indices
from tilewright.backends.cpu.linalg.scaling import Determinant, Exponents, largest_part, plus_square
from tilewright.backends.cpu.numbers import Numbers, Parts, PartsVariable
from tilewright.jit import (
    BYTE,
    INDEX,
    Number,
    Pointer,
    Value,
    Variable,
    loop,
    maximum,
    minimum,
    routine,
    select,
    shuffle,
    stack_array,
    when,
)
from tilewright.jit.mathematics import exact, lanes_of
from tilewright.machine.instruction_sets import InstructionSet

_COLUMNS_AT_ONCE = 4  # of real numbers; they share each load of a multiplier


class Kernel(NamedTuple):
    format: Format
    isa: InstructionSet
    name: str  # of a method of `_Group`
    side: int  # of the square matrices, or 0 for any shape


class _Sheet:
    """One matrix of each lane."""

    def __init__(self, numbers: Numbers, rows: Number, columns: Number) -> None:
        self.numbers, self.rows, self.columns = numbers, rows, columns
        # A run-time width gets a spare column, since a power of two would put a column into few sets of the cache.
        self._run = (columns if isinstance(columns, int) else LANE_SIDE + 1) * numbers.bytes
        self._data = stack_array(BYTE, LANE_SIDE * self._run)

    def _place(self, i: Number, j: Number) -> Pointer:
        return self._data + i * self._run + j * self.numbers.bytes

    def __getitem__(self, at: tuple[Number, Number]) -> Parts:
        return self.numbers.load_split(self._place(*at))

    def __setitem__(self, at: tuple[Number, Number], values: Parts) -> None:
        self.numbers.store_split(self._place(*at), values)

    def places(self) -> Iterator[tuple[Number, Number]]:
        for i in indices(self.rows):
            for j in indices(self.columns):
                yield i, j

    def upper(self, i: Number, j: Number) -> Parts:
        return self[i, j].where(cast(Value, j >= i), self.numbers.full(0))

    def strips(self, left: Number) -> Iterator[list[Number]]:
        """The columns from `left` on: a few at a time while a run-time loop has that many, and then singly."""
        if not isinstance(self.rows, int):
            width = _COLUMNS_AT_ONCE // self.numbers.format.parts
            rest = self.columns - (self.columns - left) % width
            with loop(rest, left, width) as first:
                yield [first + j for j in range(width)]
            left = rest
        for j in indices(self.columns, left):
            yield [j]

    def subtract(
        self, rows: Iterator[Number], strip: list[Number], column: Callable[..., Parts], row: list[Parts]
    ) -> None:
        """Take the outer product of `column(i)` and the list `row` from some rows of a strip."""
        for i in rows:
            multiplier = column(i)
            for j, factor in zip(strip, row, strict=True):
                self[i, j] = self[i, j].minus_product(multiplier, factor)


def _blend(mask: Value | int, chosen: Parts, others: Parts) -> Parts:
    """A number stands for the mask of that lane. Its shuffle keeps LLVM from making a masked store, which is slow."""
    if isinstance(mask, Value):
        return chosen.where(mask, others)
    count = chosen.real.type.count
    picks = [lane + count * (lane == mask) for lane in range(count)]
    return Parts(*(shuffle(y, picks, x) for x, y in zip(chosen.parts, others.parts, strict=True)))


@routine
def run_task(kernel: Kernel, call: Call, task: Value) -> None:
    """The pool's task: some groups."""
    own, numbers = call.private(), Numbers.widest(kernel.format, kernel.isa)
    with loop(minimum((task + 1) * own.share, own.count), task * own.share, numbers.lanes) as first:
        trouble = getattr(_Group(kernel, own, first), kernel.name)()
        if trouble is not None:
            with when(~numbers.vectors.every(~trouble)):
                call.update(has_trouble=1)


class _Group:
    """Each public method writes one kernel, and returns the mask of the lanes in trouble if there can be any."""

    def __init__(self, kernel: Kernel, call: Call, first: Value) -> None:
        self.target, self.call = Target(kernel.format, kernel.isa), call
        self.numbers = numbers = Numbers.widest(*self.target)
        self.matrices = [minimum(first + lane, call.count - 1) for lane in range(numbers.lanes)]
        self.a = self._read(call.a, kernel.side or call.a.first.rows, kernel.side or call.a.first.columns)
        self.steps = minimum(self.a.rows, self.a.columns)

    def solve(self) -> Value:
        return self._solve(self._read(self.call.b, self.a.rows, self.call.b.first.columns))

    def inv(self) -> Value:
        return self._solve(self._identity(self.a.rows))

    def det(self) -> Value:
        value, overflows = self._determinant().value()
        self._write(self.call.b, 1, 1, lambda i, j: value)
        return overflows

    def slogdet(self) -> None:
        sign, logarithm = self._determinant().sign_and_logarithm()
        self._write(self.call.b, 1, 1, lambda i, j: sign)
        self._write(self.call.c, 1, 1, lambda i, j: logarithm)

    def cholesky(self) -> Value:
        """The upper factor. What the strips leave below the diagonal is never used."""
        a, least = self.a, Variable(self.numbers.vectors.full(1))
        for k in indices(a.rows):
            least.set(minimum(a[k, k].real, least))  # This passes over a NaN.
            root = exact("sqrt", a[k, k].real)
            a[k, k], scale = Parts(root, *self.numbers.full(0).parts[1:]), 1 / root
            for j in indices(a.rows, k + 1):
                a[k, j] *= scale
            for strip in a.strips(k + 1):
                rows = indices(strip[-1] + 1, k + 1)
                a.subtract(rows, strip, lambda i, k=k: a[k, i].conjugate(), [a[k, j] for j in strip])
        return self._write_unless(least <= 0, a, a.upper)

    def reflectors(self) -> None:
        tau = self._triangulate()
        self._write(self.call.a, self.a.rows, self.a.columns, lambda i, j: self.a[i, j])
        self._write(self.call.b, self.steps, 1, lambda i, j: tau[i, j])

    def form_q(self) -> None:
        self._write_q(self.call.c, self._read(self.call.b, self.steps, 1))

    def qr(self) -> None:
        tau = self._triangulate()
        self._write(self.call.c, self.call.c.first.rows, self.a.columns, self.a.upper)
        with when(self.call.b.first.columns > 0):
            self._write_q(self.call.b, tau)

    def _starts(self, operand: Operand) -> list[Pointer]:
        return [operand.first.matrix.data + operand.step * number for number in self.matrices]

    def _offset(self, operand: Operand, i: Number, j: Number, part: int) -> Value:
        matrix = operand.first.matrix
        return matrix.row_step * i + matrix.column_step * j + part * self.numbers.format.part_size

    def _read(self, operand: Operand, rows: Number, columns: Number) -> _Sheet:
        sheet, starts, vectors = _Sheet(self.numbers, rows, columns), self._starts(operand), self.numbers.vectors
        for i, j in sheet.places():
            offsets = [self._offset(operand, i, j, part) for part in range(self.numbers.format.parts)]
            sheet[i, j] = Parts(*(vectors.of([(x + at).to(vectors.element)[0] for x in starts]) for at in offsets))
        return sheet

    def _write(self, operand: Operand, rows: Number, columns: Number, entry: Callable[..., Parts]) -> None:
        starts = self._starts(operand)
        for i in indices(rows):
            for j in indices(columns):
                for part, values in enumerate(entry(i, j).parts):
                    offset = self._offset(operand, i, j, part)
                    for start, number in zip(starts, lanes_of(values), strict=True):
                        (start + offset).to(number.type)[0] = number

    def _write_unless(self, has_failed: Value, x: _Sheet, entry: Callable[..., Parts]) -> Value:
        """A matrix that has failed gives NaNs, as in NumPy."""
        nans = self.numbers.full(math.nan, math.nan)
        self._write(self.call.c, x.rows, x.columns, lambda i, j: nans.where(has_failed, entry(i, j)))
        return has_failed

    def _identity(self, columns: Number) -> _Sheet:
        sheet = _Sheet(self.numbers, self.a.rows, columns)
        for i, j in sheet.places():
            sheet[i, j] = self.numbers.full(0)
        for j in indices(columns):
            sheet[j, j] = self.numbers.full(1)
        return sheet

    def _eliminate(self, *right_sides: _Sheet) -> Value:
        """Gaussian elimination with partial pivoting. Returns the sign of the permutation."""
        a, sign = self.a, Variable(self.numbers.vectors.full(1))
        for k in indices(a.rows - 1):
            swaps, stays = self._choose_pivots(k)
            sign.set(select(stays, sign, -sign))
            for sheet, left in ((a, k), *((b, 0) for b in right_sides)):
                for j in indices(sheet.columns, left):
                    top = sheet[k, j]
                    for i, mask in swaps:
                        other = sheet[i, j]
                        sheet[i, j], top = _blend(mask, top, other), _blend(mask, other, top)
                    sheet[k, j] = top
            divided = a[k, k].as_divisor()
            for i in indices(a.rows, k + 1):
                a[i, k] = divided(a[i, k])
            for sheet, left in ((a, k + 1), *((b, 0) for b in right_sides)):
                for strip in sheet.strips(left):
                    sheet.subtract(indices(a.rows, k + 1), strip, lambda i, k=k: a[i, k], [sheet[k, j] for j in strip])
        return sign

    def _choose_pivots(self, k: Number) -> tuple[list[tuple[Number, Value | int]], Value]:
        """The rows to exchange with row k, each in some lanes, and the mask of the lanes that keep their row k."""
        a, integers = self.a, replace(self.numbers.vectors, integer=True)

        def everywhere(row: Number) -> Value:
            return integers.full(row.convert(integers.element) if isinstance(row, Value) else row)

        greatest, chosen = Variable(a[k, k].magnitude()), Variable(everywhere(k))
        for i in indices(a.rows, k + 1):
            magnitude = a[i, k].magnitude()
            chosen.set(select(magnitude > greatest, everywhere(i), chosen))
            greatest.set(maximum(magnitude, greatest))
        if isinstance(k, int):
            return [(i, chosen == i) for i in indices(a.rows, k + 1)], chosen == k
        # However many rows there are, each lane wants only one.
        return [(i.convert(INDEX), lane) for lane, i in enumerate(lanes_of(chosen))], chosen == everywhere(k)

    def _solve(self, b: _Sheet) -> Value:
        a, least = self.a, Variable(self.numbers.vectors.full(1))
        self._eliminate(b)
        for done in indices(a.rows):
            k = a.rows - 1 - done
            least.set(minimum(a[k, k].magnitude(), least))
            divided = a[k, k].as_divisor()
            for strip in b.strips(0):
                row = [divided(b[k, j]) for j in strip]
                for j, values in zip(strip, row, strict=True):
                    b[k, j] = values
                b.subtract(indices(k), strip, lambda i, k=k: a[i, k], row)
        return self._write_unless(least == 0, b, lambda i, j: b[i, j])

    def _determinant(self) -> Determinant:
        return Determinant(self.target, self.a.rows, lambda i: self.a[i, i], self._eliminate())

    def _triangulate(self) -> _Sheet:
        """Householder's QR, with LAPACK's storage and signs. Returns the reflectors' factors."""
        a, numbers, exponents = self.a, self.numbers, Exponents(self.numbers.vectors)
        tau, zeros = _Sheet(numbers, self.steps, 1), numbers.full(0)
        for k in indices(self.steps):
            alpha = a[k, k]
            rest = Variable(largest_part(Parts(zeros.real, *alpha.parts[1:])))  # all that the reflector must remove
            for i in indices(a.rows, k + 1):
                size = a[i, k].magnitude()
                rest.set(select(size != size, size, maximum(size, rest)))
            exponent = exponents.of(maximum(rest, abs(alpha.real)))
            scale, is_needed = exponents.power(-exponent), rest != 0
            squares = Variable(zeros.real)
            for i in indices(a.rows, k + 1):
                squares.set(plus_square(squares, a[i, k] * scale))
            norm = exact("sqrt", plus_square(squares, alpha * scale))
            beta = Parts(-exact("copysign", norm, alpha.real), *zeros.parts[1:])
            head = alpha * scale - beta
            tau[k, 0] = Parts(*(-part / beta.real for part in head.parts)).where(is_needed, zeros)
            a[k, k] = (beta * exponents.power(exponent)).where(is_needed, alpha)
            divided = head.where(is_needed, numbers.full(1)).as_divisor()
            for i in indices(a.rows, k + 1):
                a[i, k] = divided(a[i, k] * scale)
            self._reflect(k, tau[k, 0].conjugate(), a, k + 1)
        return tau

    def _reflect(self, k: Number, tau: Parts, sheet: _Sheet, left: Number) -> None:
        """Apply reflector k to the sheet's columns from `left` on."""
        a, is_needed = self.a, tau.real != 0
        for strip in sheet.strips(left):
            sums = [PartsVariable(sheet[k, j]) for j in strip]
            for i in indices(a.rows, k + 1):
                entry = a[i, k].conjugate()
                for j, total in zip(strip, sums, strict=True):
                    total.set(total.plus_product(entry, sheet[i, j]))
            row = [(total * tau).where(is_needed, self.numbers.full(0)) for total in sums]
            for j, values in zip(strip, row, strict=True):
                sheet[k, j] -= values
            sheet.subtract(indices(a.rows, k + 1), strip, lambda i: a[i, k], row)

    def _write_q(self, operand: Operand, tau: _Sheet) -> None:
        q = self._identity(self.steps if isinstance(self.steps, int) else operand.first.columns)
        for done in indices(self.steps):
            k = self.steps - 1 - done
            self._reflect(k, tau[k, 0], q, k)
        self._write(operand, q.rows, q.columns, lambda i, j: q[i, j])
