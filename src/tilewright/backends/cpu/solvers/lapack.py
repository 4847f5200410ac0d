"""LAPACK's routines for LU, Cholesky and triangles, with its storage, pivots and `info`."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.backends.cpu.blas import triangular
from tilewright.backends.cpu.blas.arguments import SERVED, Arguments
from tilewright.backends.cpu.blas.blocks import Block, Target
from tilewright.backends.cpu.blas.triangular import Triangle
from tilewright.backends.cpu.copying import copy_matrix
from tilewright.backends.cpu.counting import round_up
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.records import LOWER, other_triangle
from tilewright.backends.cpu.solvers import cholesky, inverses, lu
from tilewright.jit import INDEX, Number, Pointer, Value, constant, loop, minimum, return_, select, when
from tilewright.jit.scratch import scratch
from tilewright.jit.system import CACHE_LINE


@contextmanager
def _memory_for_lu(target: Target, request: Request, a: Block, more: Number = 0) -> Iterator[tuple[Pointer, Pointer]]:
    """Room for our own pivots, and a buffer with `more` bytes at its end."""
    pivots_bytes = round_up(8 * minimum(a.rows, a.columns), CACHE_LINE)
    with scratch(pivots_bytes + lu.buffer_bytes(target.format, a.rows, a.columns) + more, request.outcome) as memory:
        yield memory.to(INDEX), memory + pivots_bytes


def _factorise(
    target: Target, request: Request, read: Arguments, a: Block, given: Pointer, memory: tuple[Pointer, Pointer]
) -> Value:
    pivots, buffer = memory
    lu.factorise(target, request, a, pivots, buffer)
    with loop(minimum(a.rows, a.columns)) as step:
        read.convention.set_integer(given, pivots[step] + 1, step)
    return inverses.first_zero_on_diagonal(target, a)


def _require_pivots(read: Arguments, given: Pointer, side: Value) -> None:
    with loop(side) as step:
        pivot = read.convention.integer_at(given, step)
        read.require((pivot >= 1) & (pivot <= side))
    read.check()


def _read_pivots(read: Arguments, given: Pointer, side: Value, pivots: Pointer) -> None:
    with loop(side) as step:
        pivots[step] = read.convention.integer_at(given, step) - 1


def _return_if_singular(
    target: Target, read: Arguments, a: Block, info: Pointer, is_unit: Value | bool = False
) -> None:
    read.convention.set_integer(info, place := select(is_unit, 0, inverses.first_zero_on_diagonal(target, a)))
    with when(place != 0):
        return_(SERVED)


def getrf(target: Target, request: Request, read: Arguments) -> None:
    m, n = read.size(), read.size()
    a, pivots, info = read.matrix(m, n), read.pointer(), read.pointer()
    read.check()
    with _memory_for_lu(target, request, a) as memory:
        read.convention.set_integer(info, _factorise(target, request, read, a, pivots, memory))


def getrs(target: Target, request: Request, read: Arguments) -> None:
    operation, n, count = read.operation(), read.size(), read.size()
    a, given, b, info = read.matrix(n, n), read.pointer(), read.matrix(n, count), read.pointer()
    read.check()
    _require_pivots(read, given, n)
    with _memory_for_lu(target, request, a) as (pivots, buffer):
        _read_pivots(read, given, n, pivots)
        lu.solve(target, request, a.update(is_conjugated=operation.conjugates), pivots, operation.transposes, b, buffer)
        read.convention.set_integer(info, 0)


def gesv(target: Target, request: Request, read: Arguments) -> None:
    n, count = read.size(), read.size()
    a, given, b, info = read.matrix(n, n), read.pointer(), read.matrix(n, count), read.pointer()
    read.check()
    with _memory_for_lu(target, request, a) as (pivots, buffer):
        read.convention.set_integer(info, zero := _factorise(target, request, read, a, given, (pivots, buffer)))
        with when(zero == 0):
            lu.solve(target, request, a, pivots, constant(0), b, buffer)


def getri(target: Target, request: Request, read: Arguments) -> None:
    """It borrows room for a copy of the factors."""
    n = read.size()
    a, given, info = read.matrix(n, n), read.pointer(), read.workspace_and_info(least=n, best=64 * n)
    _require_pivots(read, given, n)
    _return_if_singular(target, read, a, info)
    with _memory_for_lu(target, request, a, n * n * target.format.size) as (pivots, buffer):
        factors = a.private()
        factors.matrix.update(data=buffer + lu.buffer_bytes(target.format, n, n), column_step=n * target.format.size)
        copy_matrix(*target, a.matrix, factors.matrix, n, n)
        _read_pivots(read, given, n, pivots)
        lu.invert(target, request, factors, pivots, constant(1), a, buffer)


def potrf(target: Target, request: Request, read: Arguments) -> None:
    is_lower, n = read.triangle() == LOWER, read.size()
    a, info = read.matrix(n, n).transposed_if(is_lower), read.pointer()
    read.check()
    with scratch(cholesky.BUFFER_BYTES, request.outcome) as buffer:
        read.convention.set_integer(info, cholesky.factorise(target, request, a, buffer))


def potrs(target: Target, request: Request, read: Arguments) -> None:
    is_lower, n, count = read.triangle() == LOWER, read.size(), read.size()
    u, b, info = read.matrix(n, n).transposed_if(is_lower, conjugates=True), read.matrix(n, count), read.pointer()
    read.check()
    with scratch(cholesky.BUFFER_BYTES, request.outcome) as buffer:
        cholesky.solve(target, request, u, b, buffer)
        read.convention.set_integer(info, 0)


def potri(target: Target, request: Request, read: Arguments) -> None:
    is_lower, n = read.triangle() == LOWER, read.size()
    u, info = read.matrix(n, n).transposed_if(is_lower), read.pointer()
    read.check()
    _return_if_singular(target, read, u, info)
    with scratch(cholesky.BUFFER_BYTES, request.outcome) as buffer:
        cholesky.invert(target, request, u, buffer)


def trtri(target: Target, request: Request, read: Arguments) -> None:
    """As in LAPACK, inverse @ t is near the identity."""
    triangle, is_unit, n = read.triangle(), read.is_unit(), read.size()
    a, info = read.matrix(n, n), read.pointer()
    read.check()
    _return_if_singular(target, read, a, info, is_unit)
    with scratch(inverses.BUFFER_BYTES, request.outcome) as buffer:
        t = Triangle.local(block=a, triangle=triangle, is_unit=is_unit)
        inverses.invert_triangle(target, request, t.transposed(), buffer)


def trtrs(target: Target, request: Request, read: Arguments) -> None:
    stored, operation, is_unit, n, count = read.triangle(), read.operation(), read.is_unit(), read.size(), read.size()
    a, b, info = read.matrix(n, n, operation), read.matrix(n, count), read.pointer()
    read.check()
    _return_if_singular(target, read, a, info, is_unit)
    with scratch(triangular.BUFFER_BYTES, request.outcome) as buffer:
        triangle = select(operation.transposes, other_triangle(stored), stored)
        triangular.solve(target, request, Triangle.local(block=a, triangle=triangle, is_unit=is_unit), b, buffer)
