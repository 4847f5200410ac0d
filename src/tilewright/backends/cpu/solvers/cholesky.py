"""The Cholesky factorisation a = u.conj().T @ u, by halving, and the solves and inverses that use it.

Everything here works on the upper triangle, in either order of memory. For the lower one, pass the transpose: that is
the upper triangle of the conjugate, whose u is the transpose of the usual l.
"""

from tilewright.backends.cpu import tuning
from tilewright.backends.cpu.blas import triangular
from tilewright.backends.cpu.blas.blocks import Block, Target, multiply
from tilewright.backends.cpu.blas.symmetric import make_diagonal_real
from tilewright.backends.cpu.blas.triangular import Triangle
from tilewright.backends.cpu.copying import copy_triangle
from tilewright.backends.cpu.counting import ceil_div, round_up
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.numbers import Numbers, Parts, PartsVariable
from tilewright.backends.cpu.records import UPPER, Matrix
from tilewright.backends.cpu.solvers import inverses
from tilewright.backends.cpu.solvers.pipeline import Strips, run_pipeline, strip_width
from tilewright.jit import (
    INDEX,
    Pointer,
    Value,
    Variable,
    call,
    constant,
    loop,
    minimum,
    return_,
    routine,
    select,
    shuffle,
    stack_array,
    when,
)
from tilewright.jit.mathematics import exact
from tilewright.jit.routines import this_routine
from tilewright.jit.system import CACHE_LINE, c_call

_LEAF = 160  # real rows, whose square stays in the L2 cache
_MOST_PIPELINED = 1200
BUFFER_BYTES = inverses.BUFFER_BYTES


def _upper(u: Block) -> Triangle:
    return Triangle.local(block=u, triangle=UPPER, is_unit=0)


@routine
def factorise(target: Target, request: Request, a: Block, buffer: Pointer) -> Value:
    """In place. Returns 0, or the side of the first leading block that is not positive definite. A NaN passes."""
    with when(a.rows <= _LEAF // target.format.parts):
        return_(_factorise_leaf(target, a, buffer))
    with when(a.rows <= _MOST_PIPELINED):
        width, found = strip_width(a.rows), stack_array(INDEX, 1)
        strips = Strips.local(a=a, width=width, count=ceil_div(a.rows, width), data=found, buffer_bytes=BUFFER_BYTES)
        found[0] = 0
        run_pipeline(request, strips.update(step=_step.pointer(target)), buffer)
        return_(found[0])
    second, between, first, _, _ = _upper(a).halves()
    with when((failure := call(this_routine(), request, first.block, buffer, returns=INDEX)) != 0):
        return_(failure)
    triangular.solve(target, request, first.transposed(conjugates=True), between, buffer)
    multiply(target.format, request, between.adjoint(), between, second.block, -1, 1, UPPER)
    with when(~request.outcome.running()):
        return_(0)
    failure = call(this_routine(), request, second.block, buffer, returns=INDEX)
    return select(failure != 0, first.block.rows + failure, 0)


@routine
def _step(target: Target, request: Request, strips: Strips, strip: Value, earlier: Value, buffer: Pointer) -> None:
    """A strip is some rows, from the diagonal on. Once one has failed, the later ones do nothing."""
    a, failure, top = strips.a, strips.data.to(INDEX), strip * strips.width
    rows = minimum(a.rows - top, strips.width)
    own = a.part(top, top, rows, a.rows - top)
    square, rest = own.some_columns(0, rows), own.some_columns(rows, own.columns - rows)
    with when(failure.atomic_load() != 0):
        return_()
    with when(earlier < strip):
        above = a.part(earlier * strips.width, top, strips.width, own.columns)
        over_square = above.some_columns(0, rows)
        multiply(target.format, request, over_square.adjoint(), over_square, square, -1, 1, UPPER)
        multiply(target.format, request, over_square.adjoint(), above.some_columns(rows, rest.columns), rest, -1, 1)
        return_()
    with when((place := _factorise_leaf(target, square, buffer)) != 0):
        failure.atomic("xchg", top + place)
        return_()
    triangular.solve(target, request, _upper(square).transposed(conjugates=True), rest, buffer)


@routine
def _factorise_leaf(target: Target, a: Block, buffer: Pointer) -> Value:
    """A strip at a time: its tiles get the product of the rows above, and then its own rows follow each other."""
    format, side, one, numbers = target.format, a.rows, Numbers(target.format), Numbers.widest(*target)
    mr, vectors = tuning.CLASSICAL_TILES[target.isa.name]
    offsets, failure = range(0, vectors // format.parts * numbers.bytes, numbers.bytes), Variable(0)
    run = round_up(side * format.size + offsets.stop, CACHE_LINE) | CACHE_LINE
    u = Matrix.local(data=buffer, row_step=run, column_step=format.size)
    c_call("memset", buffer, 0, round_up(side, mr) * run)
    copy_triangle(*target, a.matrix, u, side, constant(UPPER), constant(0))
    with loop(side, step=mr, only_while=lambda: failure == 0) as top:
        left = top - top % numbers.lanes
        with loop(side, left, step=offsets.stop // format.size) as j:
            sums = [[PartsVariable(numbers.full(0)) for _ in offsets] for _ in range(mr)]
            with loop(top) as k:
                row = [numbers.load(u.at(k, j) + offset) for offset in offsets]
                for i, totals in enumerate(sums):
                    entry = numbers.broadcast(u.at(k, top) + i * format.size).conjugate()
                    for total, values in zip(totals, row, strict=True):
                        total.set(total.plus_product(entry, values))
            for i, totals in enumerate(sums):
                for total, offset in zip(totals, offsets, strict=True):
                    numbers.store(u.at(top + i, j) + offset, numbers.load(u.at(top + i, j) + offset) - total)
        with loop(minimum(top + mr, side), top, only_while=lambda: failure == 0) as line:
            failure.set(_finish_row(one, numbers, u, top, line, side))
    copy_triangle(*target, u, a.matrix, side, constant(UPPER), constant(0))
    return failure


def _finish_row(one: Numbers, numbers: Numbers, u: Matrix, top: Value, i: Value, side: Value) -> Value:
    """Subtract the strip's earlier rows from row i, and divide it by the root of its diagonal entry."""

    def updated(kind: Numbers, j: Value) -> Parts:
        total = PartsVariable(kind.load(u.at(i, j)))
        with loop(i, top) as k:
            total.set(total.minus_product(kind.broadcast(u.at(k, i)).conjugate(), kind.load(u.at(k, j))))
        return total

    diagonal = Variable(updated(one, i).real)
    is_refused = one.vectors.every(diagonal <= 0)
    with when(~is_refused):
        diagonal.set(exact("sqrt", diagonal))
        scale = shuffle(1 / diagonal, [0] * numbers.lanes)
        with loop(side, i - i % numbers.lanes, step=numbers.lanes) as j:
            is_spare = numbers.vectors.first(i - j)
            numbers.store(u.at(i, j), numbers.full(0).where(is_spare, updated(numbers, j) * scale))
    one.store(u.at(i, i), Parts(diagonal, *one.full(0).parts[1:]))
    return select(is_refused, i + 1, 0)


def solve(target: Target, request: Request, u: Block, b: Block, buffer: Pointer) -> None:
    """Overwrite b with the x of u.conj().T @ u @ x = b. The factor may be conjugated."""
    for triangle in (_upper(u).transposed(conjugates=True), _upper(u)):
        triangular.solve(target, request, triangle, b, buffer)


def invert(target: Target, request: Request, u: Block, buffer: Pointer) -> None:
    """Overwrite the factor with the same triangle of the matrix's inverse."""
    inverses.invert_triangle(target, request, _upper(u).transposed(), buffer)
    inverses.multiply_by_adjoint(target, request, u, buffer)
    if target.format.kind == "c":
        make_diagonal_real(target, u)
