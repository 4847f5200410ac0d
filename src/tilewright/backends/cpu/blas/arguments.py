"""Read and check the arguments of a call of BLAS or LAPACK, in Fortran's form or in CBLAS's.

Fortran passes everything by address, and an option as a letter. CBLAS starts with the layout of the matrices, and
passes integers and real numbers by value, and an option as a number.
"""

from typing import NamedTuple

from tilewright.backends.cpu.blas.blocks import Block, Factor
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.numbers import Numbers
from tilewright.backends.cpu.records import LOWER, UPPER, Matrix
from tilewright.jit import (
    BYTE,
    FLOAT64,
    INDEX,
    Pointer,
    Record,
    Value,
    Variable,
    constant,
    either,
    float_type,
    maximum,
    return_,
    select,
    when,
)
from tilewright.jit.thunks import Intercepted
from tilewright.jit.values import INT

SERVED, DECLINED = 1, 0  # what a routine returns; it declines a call only before it has written anything

_QUERY = -1
_ROW_MAJOR, _COLUMN_MAJOR = 101, 102
# The letters of each option, and CBLAS's number for the first of them.
_OPERATION, _TRIANGLE, _DIAGONAL, _SIDE = ("NTC", 111), ("UL", 121), ("NU", 131), ("LR", 141)


class Convention(Record):
    is_cblas: Value
    has_long_integers: Value

    def integer(self, word: Value) -> Value:
        """The integer that this argument is, or points to."""
        number = Variable(select(self.has_long_integers != 0, word, word.convert(INT).convert(INDEX)))
        with when(self.is_cblas == 0):
            number.set(self.integer_at(Pointer.at(word)))
        return number

    def integer_at(self, array: Pointer, index: Value | int = 0) -> Value:
        number = Variable(0)
        with either(self.has_long_integers != 0) as (long, short):
            with long:
                number.set(array.to(INDEX)[index])
            with short:
                number.set(array.to(INT)[index].convert(INDEX))
        return number

    def set_integer(self, array: Pointer, number: Value | int, index: Value | int = 0) -> None:
        with either(self.has_long_integers != 0) as (long, short):
            with long:
                array.to(INDEX)[index] = number
            with short:
                array.to(INT)[index] = constant(number).convert(INT)


class Operation(NamedTuple):
    """What is done to a matrix before it is used."""

    transposes: Value
    conjugates: Value


class Arguments:
    """Writes the reading of one argument after another. A routine declines a call with an invalid one."""

    def __init__(self, format: Format, convention: Convention, call: Intercepted) -> None:
        self.format, self.convention, self._is_cblas = format, convention, convention.is_cblas != 0
        self._words, self._floats = call.integers.to(INDEX), call.floats.to(FLOAT64)
        self._words_read, self._floats_read, self._is_valid = Variable(convention.is_cblas), 0, Variable(1)
        layout = select(self._is_cblas, self._words[0].convert(INT).convert(INDEX), _COLUMN_MAJOR)
        self._is_row_major = layout == _ROW_MAJOR
        self.require(self._is_row_major | (layout == _COLUMN_MAJOR))

    def require(self, condition: Value) -> None:
        self._is_valid.set(select(condition, self._is_valid, 0))

    def check(self) -> None:
        """The original routine gets an invalid call, and reports it in its own way."""
        with when(self._is_valid == 0):
            return_(DECLINED)

    def pointer(self) -> Pointer:
        self._words_read.add(1)
        return Pointer.at(self._words[self._words_read - 1])

    def integer(self) -> Value:
        return self.convention.integer(self.pointer().address)

    def size(self) -> Value:
        self.require((number := self.integer()) >= 0)
        return number

    def option(self, letters: str, first_number: int = 0) -> Value:
        """Its place among the letters."""
        word = self.pointer()
        place = Variable(word.address.convert(INT).convert(INDEX) - first_number)
        with when(~self._is_cblas):
            letter = word.to(BYTE)[0].convert(INDEX) & ~0x20  # in upper case
            place.set(sum((select(letter == ord(each), at + 1, 0) for at, each in enumerate(letters)), start=-1))
        self.require((place >= 0) & (place < len(letters)))
        return place

    def operation(self, forbidden_if_complex: str = "") -> Operation:
        place = self.option(*_OPERATION)
        if forbidden_if_complex and self.format.kind == "c":
            self.require(place != _OPERATION[0].index(forbidden_if_complex))
        return Operation(place != 0, place == 2)

    def triangle(self) -> Value:
        return select(self.option(*_TRIANGLE) == 0, UPPER, LOWER)

    def is_unit(self) -> Value:
        return self.option(*_DIAGONAL) == 1

    def is_on_the_right(self) -> Value:
        return self.option(*_SIDE) == 1

    def factor(self, is_real: bool = False) -> Factor:
        place, factor = Variable(self.pointer().address), Factor.of(0)
        parts = 1 if is_real else self.format.parts
        if parts == 1:
            with when(self._is_cblas):
                self._words_read.add(-1)
                place.set((self._floats + self._floats_read).address)
            self._floats_read += 1
        for part, name in enumerate(("real", "imaginary")[:parts]):
            factor.update(**{name: Pointer.at(place).to(float_type(self.format.part_size))[part].convert(FLOAT64)})
        return factor

    def matrix(self, rows: Value, columns: Value, operation: Operation | None = None) -> Block:
        """An address and a leading dimension. The sides, and the result, are those after the operation."""
        data, leading, size = self.pointer(), self.integer(), self.format.size
        by_rows = self._is_row_major ^ operation.transposes if operation else self._is_row_major
        self.require(leading >= maximum(select(by_rows, columns, rows), 1))
        down, across = select(by_rows, leading * size, size), select(by_rows, size, leading * size)
        block = Block.of(Matrix.local(data=data, row_step=down, column_step=across), rows, columns)
        return block.update(is_conjugated=operation.conjugates) if operation else block

    def workspace_and_info(self, least: Value, best: Value) -> Pointer:
        """LAPACK's last three arguments. It checks the call, answers a query, and returns `info`, which it sets to 0.

        We bring our own memory. The best size is one that suits the original, in case a call goes to that.
        """
        work, length, info, one = self.pointer(), self.integer(), self.pointer(), Numbers(self.format)
        self.require((length == _QUERY) | (length >= maximum(least, 1)))
        self.check()
        one.store(work, one.full(maximum(best, 1).convert(FLOAT64)))
        self.convention.set_integer(info, 0)
        with when(length == _QUERY):
            return_(SERVED)
        return info
