"""LAPACK's reductions to tridiagonal and bidiagonal form, with which its eigenvalues and singular values begin."""

from tilewright.backends.cpu.blas.arguments import Arguments
from tilewright.backends.cpu.blas.blocks import Block, Target
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.numbers import Numbers
from tilewright.backends.cpu.records import UPPER, Matrix
from tilewright.backends.cpu.solvers import condensing
from tilewright.backends.cpu.solvers.lapack_qr import BLOCK
from tilewright.jit import Pointer, Value, constant, float_type, loop, maximum, select, when
from tilewright.jit.scratch import scratch

_FEW_ROWS = 4096  # A thin matrix with more gains nothing, since the vectors of a pass leave the cache.


def _copy_diagonals(target: Target, a: Block, d: Pointer, e: Pointer) -> None:
    """The real parts of the diagonal, and of the one above it."""
    real = float_type(target.format.part_size)
    for offset, diagonal in enumerate((d, e)):
        with loop(a.columns - offset) as i:
            diagonal.to(real)[i] = a.matrix.at(i, i + offset).to(real)[0]


def _reversed_if(condition: Value, a: Block) -> Block:
    """With the rows and the columns in the opposite order."""
    result, matrix = a.private(), a.matrix
    with when(condition):
        last = matrix.at(a.rows - 1, a.columns - 1)
        result.matrix.update(data=last, row_step=-matrix.row_step, column_step=-matrix.column_step)
    return result


def sytrd(target: Target, request: Request, read: Arguments) -> None:
    """LAPACK takes an upper triangle from its last column, which is to take the lower one of the reversed matrix."""
    is_upper, n = read.triangle() == UPPER, read.size()
    a, d, e, given = read.matrix(n, n), read.pointer(), read.pointer(), read.pointer()
    read.workspace_and_info(least=constant(1), best=BLOCK * n)
    tau = Block.of(Matrix.local(data=given, row_step=target.format.size, column_step=0), n - 1, 1)
    with scratch(condensing.buffer_bytes(target.format, a), request.outcome) as buffer:
        condensing.tridiagonalise(target, request, _reversed_if(is_upper, a), _reversed_if(is_upper, tau), buffer)
        _copy_diagonals(target, a.transposed_if(~is_upper), d, e)


def gebrd(target: Target, request: Request, read: Arguments) -> None:
    """A wide matrix is reduced as its transpose, which exchanges the two kinds of tau and conjugates them."""
    m, n, one = read.size(), read.size(), Numbers(target.format)
    a, d, e, tau_q, tau_p = read.matrix(m, n).transposed_if(m < n), *(read.pointer() for _ in range(4))
    read.require(a.rows <= maximum(8 * a.columns, _FEW_ROWS))
    read.workspace_and_info(least=maximum(m, n), best=BLOCK * (m + n))
    taus = [Pointer.at(select(m < n, x.address, y.address)) for x, y in ((tau_p, tau_q), (tau_q, tau_p))]
    with scratch(condensing.buffer_bytes(target.format, a), request.outcome) as buffer:
        condensing.bidiagonalise(target, request, a, taus[0], taus[1], buffer)
        _copy_diagonals(target, a, d, e)
        with loop(a.columns * target.format.size, step=target.format.size) as offset:
            for tau in taus:
                one.store(tau + offset, one.load(tau + offset).conjugate(m < n))
