"""The shapes that kernels are generated for, in BLIS's words.

A micro-kernel holds an mr x nr *tile* of C in registers. It reads a *panel* of A, mr rows, and a panel of B,
nr columns. Packing treats both alike: a panel is `width` *lines* (rows of A, or columns of B) of one *depth*,
stored step by step along k, with the lines of each step side by side.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

from tilewright.backends.cpu.counting import round_up
from tilewright.jit import Number, Pointer, Value, Variable, Vectors, select
from tilewright.machine.instruction_sets import InstructionSet

Accumulators = list[list[Variable]]


class Order(IntEnum):
    """Which neighbours in a matrix are neighbours in memory."""

    ROWS = 0  # those in a row, as in C
    COLUMNS = 1  # those in a column, as in Fortran
    SCATTERED = 2


def order_of(row_step: Number, column_step: Number, size: Number) -> Any:
    return select(column_step == size, Order.ROWS, select(row_step == size, Order.COLUMNS, Order.SCATTERED))


def covering_sides(mr: Any, lanes: int, rows: Any, columns: Any) -> tuple[Any, Any]:
    """The sides of the part of a tile that an edge of C needs: all or half of its rows, and whole vectors."""
    return select(2 * rows > mr, mr, mr // 2), round_up(columns, lanes)


class Content(Enum):
    """What one lane of a panel holds."""

    FLOAT = auto()
    HALF = auto()  # a float32 that was a float16
    INTEGER = auto()
    PAIRS = auto()  # 16-bit integers from two steps of k
    QUADS = auto()  # bytes from four

    @property
    def fold(self) -> int:
        return {Content.PAIRS: 2, Content.QUADS: 4}.get(self, 1)


class Panel(NamedTuple):
    isa: InstructionSet
    size: int  # bytes in an element
    width: int
    content: Content = Content.FLOAT

    @property
    def registers(self) -> Vectors:
        """Whole vector registers, of up to 16 lanes."""
        integer = self.content not in (Content.FLOAT, Content.HALF)
        return Vectors(self.size, min(self.isa.vector_bytes // self.size, 16), integer)

    @property
    def vectors(self) -> Vectors:
        """The widest vectors that fill the width of the panel."""
        return replace(self.registers, lanes=math.gcd(self.registers.lanes, self.width))

    @property
    def vector_offsets(self) -> range:
        return range(0, self.width, self.vectors.lanes)

    def elements(self, memory: Pointer) -> Pointer:
        return memory.to(self.vectors.element)

    def step(self, elements: Pointer) -> list[Value]:
        """All lines of one step."""
        return [self.vectors.load(elements + offset) for offset in self.vector_offsets]


class Tile(NamedTuple):
    isa: InstructionSet
    size: int
    mr: int
    nr: int
    content: Content = Content.FLOAT

    @property
    def a(self) -> Panel:
        return Panel(self.isa, self.size, self.mr, self.content)

    @property
    def b(self) -> Panel:
        return Panel(self.isa, self.size, self.nr, self.content)

    @property
    def vectors(self) -> Vectors:
        return self.b.vectors

    @property
    def bytes(self) -> int:
        return self.mr * self.nr * self.size

    @property
    def prefetch_rate(self) -> int:
        """Bytes for each step of k, at which three or four tiles fetch the next panel of A."""
        return self.mr * self.size // 3

    @property
    def transposed(self) -> "Tile":
        return self._replace(mr=self.nr, nr=self.mr)

    def covering(self, rows: int, columns: int) -> "Tile":
        mr, nr = covering_sides(self.mr, self.vectors.lanes, rows, columns)
        return self._replace(mr=mr, nr=nr)

    def zeros(self) -> Accumulators:
        return [[Variable(self.vectors.full(0)) for _ in self.b.vector_offsets] for _ in range(self.mr)]

    @contextmanager
    def set_aside(self, c: Accumulators, result: Pointer) -> Iterator[None]:
        """Let the block sum a chunk of steps in the registers of `c`, and then add what they held before."""
        for place, total in self.places(result, c):
            self.vectors.store(place, total)
            total.set(0)
        yield
        for place, total in self.places(result, c):
            total.add(self.vectors.load(place))

    def places(self, result: Pointer, c: Accumulators) -> list[tuple[Pointer, Variable]]:
        """Each accumulator, and its place in a tile that is stored row by row."""
        result, lanes = self.b.elements(result), self.vectors.lanes
        return [(result + i * self.nr + j * lanes, c[i][j]) for i in range(len(c)) for j in range(len(c[i]))]
