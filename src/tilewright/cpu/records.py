"""What Python hands to the generated code, and what its routines hand to each other. Steps are in bytes."""

from tilewright.jit import Number, Pointer, Real, Record, Value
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


class Kernels(Record):
    """The micro-kernels for a whole tile and for the three kinds of edge."""

    whole: Pointer
    right: Pointer
    bottom: Pointer
    corner: Pointer


class Program(Record):
    """A plan in the form that generated code runs. `plan.Plan` explains the numbers."""

    shape: Shape
    swapped: Value
    accumulates: Value
    then: Value  # the part of the product to run next, or 0
    task: Pointer
    tasks: Value
    threads: Value
    batch: Value
    region_rows: Value
    region_columns: Value
    kc: Value
    nc: Value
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


class Job(Record):
    """One call: c = alpha * a @ b + beta * c."""

    program: Program
    a: Pointer
    b: Pointer
    c: Pointer
    alpha: Real
    beta: Real
    outcome: Outcome
