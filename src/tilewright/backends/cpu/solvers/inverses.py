"""Invert a triangular matrix, and multiply one by its own adjoint, both in place and by halving it."""

from tilewright.backends.cpu.blas import triangular
from tilewright.backends.cpu.blas.blocks import Block, Target, multiply
from tilewright.backends.cpu.blas.triangular import Triangle
from tilewright.backends.cpu.copying import copy_triangle
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.numbers import Numbers
from tilewright.backends.cpu.records import UPPER, Matrix
from tilewright.jit import Pointer, Value, Variable, call, loop, minimum, return_, routine, select, when
from tilewright.jit.routines import this_routine
from tilewright.jit.system import c_call

_LEAF = 48  # A triangle up to this side is treated as a full square.
BUFFER_BYTES = triangular.BUFFER_BYTES + _LEAF * _LEAF * 16


@routine
def first_zero_on_diagonal(target: Target, a: Block) -> Value:
    """LAPACK's `info`: its place counting from 1, or 0 if there is none."""
    one, found = Numbers(target.format), Variable(0)
    with loop(minimum(a.rows, a.columns), only_while=lambda: found == 0) as i:
        found.set(select(one.vectors.every(one.load(a.matrix.at(i, i)).magnitude() == 0), i + 1, 0))
    return found


def _clear(target: Target, square: Block) -> None:
    size, matrix = target.format.size, square.matrix
    with loop(square.rows) as line:
        start = matrix.data + line * select(matrix.column_step == size, matrix.row_step, matrix.column_step)
        c_call("memset", start, 0, square.rows * size)


def _set_diagonal_to_one(target: Target, square: Block) -> None:
    with loop(square.rows) as i:
        Numbers(target.format).store(square.matrix.at(i, i), Numbers(target.format).full(1))


@routine
def write_in_full(target: Target, t: Triangle, square: Block) -> None:
    """With its zeros, and its ones if it is a unit triangle."""
    _clear(target, square)
    _set_diagonal_to_one(target, square)
    copy_triangle(*target, t.block.matrix, square.matrix, square.rows, t.triangle, t.is_unit)


def _spare_square(target: Target, buffer: Pointer, side: Value) -> Block:
    size = target.format.size
    return Block.of(
        Matrix.local(data=buffer + triangular.BUFFER_BYTES, row_step=side * size, column_step=size), side, side
    )


@routine
def invert_triangle(target: Target, request: Request, t: Triangle, buffer: Pointer) -> None:
    """Each column is as from a solve, so t @ inverse is near the identity."""
    side = t.block.rows
    with when(side <= _LEAF):
        _clear(target, square := _spare_square(target, buffer, side))
        _set_diagonal_to_one(target, square)
        triangular.solve(target, request, t, square, buffer)
        copy_triangle(*target, square.matrix, t.block.matrix, side, t.triangle, t.is_unit)
        return_()
    early, between, late, _, _ = t.halves()
    call(this_routine(), request, early, buffer)
    triangular.apply(target, request, early.transposed(), between.transposed(), buffer)
    triangular.solve(target, request, late, between, buffer, -1)
    call(this_routine(), request, late, buffer)


@routine
def multiply_by_adjoint(target: Target, request: Request, u: Block, buffer: Pointer) -> None:
    """Overwrite an upper triangle with that of u @ u.conj().T."""
    side, whole = u.rows, Triangle.local(block=u, triangle=UPPER, is_unit=0)
    with when(side <= _LEAF):
        write_in_full(target, whole, square := _spare_square(target, buffer, side))
        multiply(target.format, request, square, square.adjoint(), u, 1, 0, UPPER)
        return_()
    second, between, first, _, _ = whole.halves()
    call(this_routine(), request, first.block, buffer)
    multiply(target.format, request, between, between.adjoint(), first.block, 1, 1, UPPER)
    second_conjugated = second.transposed(conjugates=True).transposed()
    triangular.apply(target, request, second_conjugated, between.transposed(), buffer)
    call(this_routine(), request, second.block, buffer)
