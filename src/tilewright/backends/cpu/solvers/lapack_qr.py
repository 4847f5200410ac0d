"""LAPACK's routines for Householder reflectors."""

from tilewright.backends.cpu.blas.arguments import Arguments, Operation
from tilewright.backends.cpu.blas.blocks import Target
from tilewright.backends.cpu.blas.triangular import Triangle
from tilewright.backends.cpu.copying import copy_matrix
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.records import LOWER, UPPER
from tilewright.backends.cpu.solvers import qr, reflectors
from tilewright.backends.cpu.solvers.inverses import write_in_full
from tilewright.jit import Value, constant, maximum, minimum, select
from tilewright.jit.scratch import scratch

BLOCK, _ROOM_FOR_T = 32, 65 * 64  # as in the originals, whose best workspace follows from these


def geqrf(target: Target, request: Request, read: Arguments) -> None:
    m, n = read.size(), read.size()
    a, tau = read.matrix(m, n), read.pointer()
    read.workspace_and_info(least=n, best=BLOCK * n)
    with scratch(qr.buffer_bytes(target.format, m, n), request.outcome) as buffer:
        qr.factorise(target, request, a, tau, buffer)


def orgqr(target: Target, request: Request, read: Arguments) -> None:
    m, n, k = read.size(), read.size(), read.size()
    q, tau = read.matrix(m, n), read.pointer()
    read.require((k <= n) & (n <= m))
    read.workspace_and_info(least=n, best=BLOCK * n)
    with scratch(qr.buffer_bytes(target.format, m, n), request.outcome) as buffer:
        qr.form_q(target, request, q, k, tau, buffer)


def _is_inverted(target: Target, read: Arguments) -> Value:
    return read.option("NC" if target.format.kind == "c" else "NT") == 1


def ormqr(target: Target, request: Request, read: Arguments, by_rows: bool) -> None:
    """With the reflectors `by_rows`, this is `ormlq`. On the right, c @ Q is the transpose of Q.T @ c.T."""
    on_right, inverts, m, n, k = read.is_on_the_right(), _is_inverted(target, read), *(read.size() for _ in range(3))
    side = select(on_right, n, m)
    v, tau = read.matrix(k, side).adjoint() if by_rows else read.matrix(side, k), read.pointer()
    c = read.matrix(m, n).transposed_if(on_right)
    read.require(k <= side)
    read.workspace_and_info(least=c.columns, best=BLOCK * maximum(c.columns, 1) + _ROOM_FOR_T)
    with scratch(qr.bytes_to_apply_q(target.format, c), request.outcome) as buffer:
        qr.apply_q(target, request, v, tau, c, inverts ^ on_right ^ by_rows, on_right, buffer)


def larfb(target: Target, request: Request, read: Arguments) -> None:
    """The original checks nothing, so it gets any call that looks odd."""
    format, on_right, inverts = target.format, read.is_on_the_right(), _is_inverted(target, read)
    is_backward, by_rows, m, n, k = read.option("FB") == 1, read.option("CR") == 1, *(read.size() for _ in range(3))
    side = select(on_right, n, m)
    v, given = read.matrix(side, k, Operation(by_rows, by_rows)), read.matrix(k, k)
    c = read.matrix(m, n).transposed_if(on_right)
    read.require((k > 0) & (k <= minimum(side, reflectors.MOST)))
    read.check()
    with scratch(
        reflectors.packed_bytes(format, side, 2 * k) + reflectors.buffer_bytes(format, c.columns), request.outcome
    ) as buffer:
        copy = reflectors.packed(format, buffer, side, k).update(is_conjugated=v.is_conjugated ^ select(on_right, 1, 0))
        t, top = reflectors.packed(format, copy.matrix.at(0, k), k, k), select(is_backward, side - k, 0)
        copy_matrix(*target, v.matrix, copy.matrix, side, k)
        unit = Triangle.local(block=v.some_rows(top, k), triangle=select(is_backward, UPPER, LOWER), is_unit=1)
        write_in_full(target, unit, copy.some_rows(top, k))
        write_in_full(target, Triangle.local(block=given, triangle=select(is_backward, LOWER, UPPER), is_unit=0), t)
        turned = t.update(is_conjugated=on_right).transposed_if(inverts ^ on_right, conjugates=True)
        reflectors.reflect(format, request, copy, turned, c, constant(0), t.matrix.at(0, k))
