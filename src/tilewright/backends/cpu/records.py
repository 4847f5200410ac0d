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

    def matrices(self, job: "Job", number: Value) -> tuple[Matrix, Matrix, Matrix]:
        return self.a.matrix(job.a, number), self.b.matrix(job.b, number), self.c.matrix(job.c, number)


class Partner(Record):
    """A second matrix with the same steps, which is added to an operand as that is packed."""

    offset: Value
    sign: Real  # 0 if there is none


class Packing(Record):
    """How one operand is packed."""

    copy: Pointer
    add: Pointer  # in its place, if there is a partner
    partner: Partner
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


class Nest(Record):
    """For a product that is staged or Strassen's: its task runs the program's shape on one part after another."""

    shape: Shape  # of the whole
    task: Pointer  # for one part
    tasks: Value  # of which a smaller part leaves some empty
    threads: Value
    finish: Pointer  # adds a staged part into C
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
    """A plan in the form that generated code runs. `tasks.Plan` explains the numbers."""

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
    steps: Value  # the products that Strassen makes of one
    a: Packing
    b: Packing
    kernels: Kernels
    update_tile: Pointer
    b_offset: Value  # in the workspace, after the tile
    a_offset: Value
    workspace: Value
    nest: Nest

    def depth(self, number: Value) -> Value:
        """The k of one product. Those of a staged stack are pieces of one depth, and the last may be short."""
        whole = self.nest.shape.k
        return select(whole > 0, minimum(whole - number * self.shape.k, self.shape.k), self.shape.k)

    def region(self, task: Value) -> Region:
        shape, rows, columns = self.shape, self.region_rows, self.region_columns
        down, across = (shape.m + rows - 1) // rows, (shape.n + columns - 1) // columns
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
        return self.program.shape.matrices(self, number)
