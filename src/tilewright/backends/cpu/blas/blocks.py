"""What the algorithms above the engine work with: blocks of matrices, and products of those."""

from typing import NamedTuple, Self

from tilewright.backends.cpu.engine import gemm
from tilewright.backends.cpu.formats import FORMATS, Format
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.numbers import Numbers, PartsVariable
from tilewright.backends.cpu.records import LOWER, UPPER, WHOLE, Matrix, Problem
from tilewright.jit import Number, Real, Record, Value, either, loop, routine, select, when
from tilewright.jit.outcome import OK
from tilewright.machine.instruction_sets import InstructionSet


class Target(NamedTuple):
    """What a routine is compiled for."""

    format: Format
    isa: InstructionSet


class Factor(Record):
    """A number of any format."""

    real: Real
    imaginary: Real

    @classmethod
    def of(cls, number: "Factor | float") -> "Factor":
        return number if isinstance(number, Factor) else cls.local(real=number, imaginary=0)

    def equals(self, number: float) -> Value:
        return (self.real == number) & (self.imaginary == 0)


class Block(Record):
    """A matrix with its sides. Where it is read, it stands for its conjugate if `is_conjugated`."""

    matrix: Matrix
    rows: Value
    columns: Value
    is_conjugated: Value

    @classmethod
    def of(cls, matrix: Matrix, rows: Number, columns: Number) -> Self:
        return cls.local(matrix=matrix, rows=rows, columns=columns, is_conjugated=0)

    def part(self, top: Number, left: Number, rows: Number, columns: Number) -> Self:
        part = self.private().update(rows=rows, columns=columns)
        part.matrix.data = self.matrix.at(top, left)
        return part

    def some_rows(self, top: Number, rows: Number) -> Self:
        return self.part(top, 0, rows, self.columns)

    def some_columns(self, left: Number, columns: Number) -> Self:
        return self.part(0, left, self.rows, columns)

    def transposed(self, conjugates: Value | bool = False) -> Self:
        turned = self.local(matrix=self.matrix.transposed(), rows=self.columns, columns=self.rows)
        return turned.update(is_conjugated=self.is_conjugated ^ select(conjugates, 1, 0))

    def adjoint(self) -> Self:
        return self.transposed(conjugates=True)

    def transposed_if(self, condition: Value, conjugates: Value | bool = False) -> Self:
        result = self.private()
        with when(condition):
            result.copy_of(self.transposed(conjugates))
        return result


def product(
    format: Format, a: Block, b: Block, c: Block, alpha: Factor | float, beta: Factor | float, triangle: Number = WHOLE
) -> Problem:
    """c = alpha * a @ b + beta * c."""
    problem, alpha, beta = Problem.local(), Factor.of(alpha), Factor.of(beta)
    _describe(a, b, c, alpha, beta, problem)
    if format.kind != "c":
        problem.update(conjugates_a=0, conjugates_b=0)
    return problem.update(format=FORMATS.index(format), triangle=triangle)


@routine
def _describe(a: Block, b: Block, c: Block, alpha: Factor, beta: Factor, problem: Problem) -> None:
    problem.update(conjugates_a=a.is_conjugated, conjugates_b=b.is_conjugated)
    problem.shape.update(count=1, m=c.rows, k=a.columns, n=c.columns)
    for name, matrix in (("a", a.matrix), ("b", b.matrix), ("c", c.matrix)):
        getattr(problem.shape, name).update(step=0, row_step=matrix.row_step, column_step=matrix.column_step)
        problem.operands.update(**{name: matrix.data})
    problem.operands.update(alpha=alpha.real, beta=beta.real)
    problem.operands.update(alpha_imaginary=alpha.imaginary, beta_imaginary=beta.imaginary)


def multiply(
    format: Format,
    request: Request,
    a: Block,
    b: Block,
    c: Block,
    alpha: Factor | float = 1,
    beta: Factor | float = 0,
    triangle: Number = WHOLE,
) -> None:
    """One step of an algorithm: c = alpha * a @ b + beta * c.

    It fails the request only if the caller can be cancelled. For any other, earlier steps have overwritten the input.
    """
    _multiply(format, request, product(format, a, b, c, alpha, beta, triangle))


@routine
def _multiply(format: Format, request: Request, problem: Problem) -> None:
    with when(request.outcome.running()), when((status := gemm(request.settings, problem)) != OK):
        with either(request.settings.cancel_hook.address != 0) as (may_fail, must_finish):
            with may_fail:
                request.outcome.fail(status)
            with must_finish:
                _multiply_entry_by_entry(Numbers(format), problem.private())


def _multiply_entry_by_entry(one: Numbers, problem: Problem) -> None:
    """The last resort, which needs no memory and no other kernel."""
    shape, operands, triangle = problem.shape, problem.operands, problem.triangle
    a, b, c = shape.matrices(operands, 0)
    depth = select((operands.alpha != 0) | (operands.alpha_imaginary != 0), shape.k, 0)
    with loop(shape.m) as i, loop(select(triangle == LOWER, i + 1, shape.n), select(triangle == UPPER, i, 0)) as j:
        total = PartsVariable(one.full(0))
        with loop(depth) as k:
            x, y = one.load(a.at(i, k)), one.load(b.at(k, j))
            total.set(
                total.plus_product(x.conjugate(problem.conjugates_a != 0), y.conjugate(problem.conjugates_b != 0))
            )
        total.set(total * one.full(operands.alpha, operands.alpha_imaginary))
        with when((operands.beta != 0) | (operands.beta_imaginary != 0)):
            total.set(total.plus_product(one.full(operands.beta, operands.beta_imaginary), one.load(c.at(i, j))))
        one.store(c.at(i, j), total)
