"""What Python hands to the generated code, and what its routines hand to each other. Steps are in bytes."""

from typing import NamedTuple

from tilewright.jit import Number, Pointer, Real, Record, Value, minimum, select
from tilewright.jit.interpreter import Outcome


class Matrix(Record):
    data: Pointer
    row_step: Value
    column_step: Value

    def at(self, row: Number, column: Number) -> Pointer:
        return self.data + (self.row_step * row + self.column_step * column)

    def starting_at(self, row: Number, column: Number) -> "Matrix":
        return Matrix.local(data=self.at(row, column), row_step=self.row_step, column_step=self.column_step)

    def transposed(self) -> "Matrix":
        return Matrix.local(data=self.data, row_step=self.column_step, column_step=self.row_step)


class Stack(Record):
    """Where an operand's matrices lie, measured from its first element."""

    offset: Value
    step: Value
    row_step: Value
    column_step: Value

    def matrix(self, data: Pointer, number: Value) -> Matrix:
        start = data + (self.offset + self.step * number)
        return Matrix.local(data=start, row_step=self.row_step, column_step=self.column_step)


class Shape(Record):
    """`count` products of an m x k and a k x n matrix."""

    count: Value
    m: Value
    k: Value
    n: Value
    a: Stack
    b: Stack
    c: Stack


class Packing(Record):
    """How one operand is packed."""

    copy: Pointer
    add: Pointer  # for the later terms of a sum of blocks
    panel_step: Value
    header: Value  # the bytes before a panel's elements, where the guard keeps its findings
    # B as a direct kernel finds it:
    tile_step: Value
    ahead: Value
    row_step: Value
    column_step: Value


class Kernels(Record):
    """The micro-kernels for a whole tile and for the three kinds of edge."""

    whole: Pointer
    right: Pointer
    bottom: Pointer
    corner: Pointer


class Staging(Record):
    shape: Shape  # of the whole
    task: Pointer  # for the pieces of one block
    threads: Value
    finish: Pointer
    finish_threads: Value


class Region(NamedTuple):
    """One task's share: a rectangle of C, in products `first` up to `stop` of the stack."""

    top: Value
    left: Value
    rows: Value
    columns: Value
    first: Value
    stop: Value


class Program(Record):
    """A plan in the form that generated code runs. `plan.Plan` explains the numbers."""

    shape: Shape
    swapped: Value
    accumulates: Value
    then: Value  # the part of the product to run next, or 0
    patience: Value
    brief: Value  # whether one short call of a direct kernel does it all
    task: Pointer
    tasks: Value
    threads: Value
    batch: Value
    region_rows: Value
    region_columns: Value
    kc: Value
    nc: Value
    chunk: Value
    symmetric: Value  # whether tiles below the diagonal are skipped
    rows_at_once: Value
    schedule: Pointer
    steps: Value
    a: Packing
    b: Packing
    kernels: Kernels
    update_tile: Pointer
    b_offset: Value  # in the workspace, after the tile
    a_offset: Value
    workspace: Value
    staging: Staging

    def _grid(self) -> tuple[Value, Value]:
        rows, columns = self.region_rows, self.region_columns
        return (self.shape.m + rows - 1) // rows, (self.shape.n + columns - 1) // columns

    def depth(self, number: Value) -> Value:
        """The k of one product. Those of a staged stack are pieces of one depth, and the last may be short."""
        whole = self.staging.shape.k
        return select(whole > 0, minimum(whole - number * self.shape.k, self.shape.k), self.shape.k)

    def task_count(self) -> Value:
        down, across = self._grid()
        return down * across * ((self.shape.count + self.batch - 1) // self.batch)

    def region(self, task: Value) -> Region:
        shape, (down, across) = self.shape, self._grid()
        strip = task // across % down
        # In a triangle, a long strip and a short one take turns, so that neighbouring tasks add up alike.
        strip = select(self.symmetric == 0, strip, select(strip % 2 == 0, strip // 2, down - 1 - strip // 2))
        top, left = strip * self.region_rows, task % across * self.region_columns
        rows, columns = minimum(shape.m - top, self.region_rows), minimum(shape.n - left, self.region_columns)
        first = task // (across * down) * self.batch
        return Region(top, left, rows, columns, first, minimum(first + self.batch, shape.count))


class Job(Record):
    """One call: c = alpha * a @ b + beta * c."""

    program: Program
    a: Pointer
    b: Pointer
    c: Pointer
    alpha: Real
    beta: Real
    shared_outcome: Pointer
    verdicts: Pointer  # a count of the tiles that got each, or null if nobody asks

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.shared_outcome)

    def matrices(self, number: Value) -> tuple[Matrix, Matrix, Matrix]:
        shape = self.program.shape
        return shape.a.matrix(self.a, number), shape.b.matrix(self.b, number), shape.c.matrix(self.c, number)
