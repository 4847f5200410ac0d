"""What a caller hands to `engine.gemm`, and what the engine's routines hand to each other. Steps are in bytes."""

from typing import Self

from tilewright.backends.cpu.tiles import order_of
from tilewright.jit import Number, Pointer, Real, Record, Value, maximum, minimum, pick, select
from tilewright.jit.outcome import Outcome
from tilewright.jit.scratch import Reserve

WHOLE, UPPER, LOWER = range(3)  # which part of C a product updates; both triangles include the diagonal
_FAR = 1 << 20  # further from the diagonal than any tile reaches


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
    """How an operand's matrices lie in memory."""

    step: Value  # from one matrix to the next
    row_step: Value
    column_step: Value

    def matrix(self, data: Pointer, number: Number) -> Matrix:
        return Matrix.local(data=data + self.step * number, row_step=self.row_step, column_step=self.column_step)

    def order(self, size: int) -> Value:
        """The number of its `Order`, for elements of this size."""
        return order_of(self.row_step, self.column_step, size)  # type: ignore[no-any-return]

    def transposed(self) -> "Stack":
        return Stack.local(step=self.step, row_step=self.column_step, column_step=self.row_step)


class Shape(Record):
    """`count` products of an m x k and a k x n matrix."""

    count: Value
    m: Value
    k: Value
    n: Value
    a: Stack
    b: Stack
    c: Stack

    def matrices(self, operands: "Operands", number: Number) -> tuple[Matrix, Matrix, Matrix]:
        return self.a.matrix(operands.a, number), self.b.matrix(operands.b, number), self.c.matrix(operands.c, number)

    def transposed(self) -> "Shape":
        """The same work as C' = B' @ A'."""
        sides = Shape.local(count=self.count, m=self.n, k=self.k, n=self.m)
        return sides.update(a=self.b.transposed(), b=self.a.transposed(), c=self.c.transposed())


class Operands(Record):
    """The addresses of the first elements, and the factors in c = alpha * a @ b + beta * c.

    With beta = 0, C is not read, and with alpha = 0, A and B are not. For integers, alpha is 1 and beta is 0 or 1.
    """

    a: Pointer
    b: Pointer
    c: Pointer
    alpha: Real
    beta: Real
    alpha_imaginary: Real  # These two must be 0 unless the format is complex.
    beta_imaginary: Real


class Problem(Record):
    """One call of `gemm`. C must not overlap A, B or itself."""

    format: Value  # its place in `FORMATS`
    shape: Shape
    triangle: Value  # WHOLE, or else the rest of C is neither read nor written
    conjugates_a: Value
    conjugates_b: Value
    operands: Operands


class Context(Record):
    """How `gemm` may go about its work. It is only read, so any number of calls can share one."""

    threads: Value
    arithmetic: Value  # its place in `settings.ARITHMETICS`
    tuning: Pointer  # a `tuning.Tuning`
    # Each of the following may be null.
    cancel_hook: Pointer  # see `Outcome`
    compile_hook: Pointer  # see `kernels`; without one, only the kernels of `preloading` are used
    plan_hook: Pointer  # a function of the `Plan` and the `Outcome`, which is called before a plan runs
    verdicts: Pointer  # where to count the tiles that get each of the guard's verdicts


class Survey(Record):
    """What a sample of the data has decided for all the tiles of a guarded product. See `packed.survey`."""

    verdict: Value  # UNASKED until it is taken; then PAIRED, or else why no tile is
    has_long_chunks: Value


class Job(Record):
    """What the tasks of one plan are given."""

    plan: Pointer  # the algorithm's own record
    operands: Operands
    shared_outcome: Pointer
    verdicts: Pointer
    survey: Survey
    reserve: Reserve

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.shared_outcome)

    def for_plan(self, plan: Record) -> Self:
        """A copy, for a plan that lies inside this one."""
        return self.private().update(plan=plan.pointer)


def other_triangle(triangle: Value) -> Value:
    """Where the transpose has the same entries."""
    return pick(triangle, [WHOLE, LOWER, UPPER])


def sign_of(conjugates: Value) -> Value:
    """What the imaginary parts of an operand are multiplied by."""
    return select(conjugates != 0, -1.0, 1.0)


def columns_in(triangle: Value, row: Value, column: Value, parts: int) -> tuple[Value, Value]:
    """Where the triangle starts and stops in a row of C, counting real numbers from `column`.

    Each further row moves both by `parts`.
    """
    diagonal = minimum(maximum(row * parts - column, -_FAR), _FAR)
    return select(triangle == UPPER, diagonal, -_FAR), select(triangle == LOWER, diagonal + parts, _FAR)
