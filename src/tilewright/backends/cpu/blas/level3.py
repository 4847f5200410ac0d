"""The routines of level-3 BLAS, with the reference BLAS's rules. Each reads its arguments in their order."""

from tilewright.backends.cpu.blas import symmetric, triangular
from tilewright.backends.cpu.blas.arguments import DECLINED, SERVED, Arguments, Operation
from tilewright.backends.cpu.blas.blocks import Block, Factor, Target, multiply, product
from tilewright.backends.cpu.engine import gemm as run_engine
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.records import Problem, other_triangle
from tilewright.jit import Value, constant, either, minimum, return_, select, when
from tilewright.jit.outcome import OK
from tilewright.jit.scratch import scratch
from tilewright.settings import ARITHMETICS


def _decline_unless_done(request: Request, problem: Problem) -> None:
    """For a routine's first product. The engine fails before it writes, except in Strassen's algorithm."""
    context = request.settings.private()
    with when((problem.operands.beta != 0) & (context.arithmetic == ARITHMETICS.index("fast"))):
        context.update(arithmetic=ARITHMETICS.index("guarded"))
    with when(run_engine(context, problem) != OK):
        return_(DECLINED)


def _return_if_unchanged(alpha: Factor, depth: Value, beta: Factor) -> None:
    with when((alpha.equals(0) | (depth == 0)) & beta.equals(1)):
        return_(SERVED)


def gemm(target: Target, request: Request, read: Arguments) -> None:
    on_a, on_b, m, n, k, alpha = (
        read.operation(),
        read.operation(),
        read.size(),
        read.size(),
        read.size(),
        read.factor(),
    )
    a, b, beta, c = read.matrix(m, k, on_a), read.matrix(k, n, on_b), read.factor(), read.matrix(m, n)
    read.check()
    _return_if_unchanged(alpha, k, beta)
    _decline_unless_done(request, product(target.format, a, b, c, alpha, beta))


def rank_update(target: Target, request: Request, read: Arguments, *, is_hermitian: bool, has_b: bool) -> None:
    """syrk and herk, or with a B, syr2k and her2k."""
    triangle, transposes = read.triangle(), read.operation("T" if is_hermitian else "C").transposes
    operation = Operation(transposes, transposes & is_hermitian)
    n, k, alpha = read.size(), read.size(), read.factor(is_real=is_hermitian and not has_b)
    a = read.matrix(n, k, operation)
    b = read.matrix(n, k, operation) if has_b else a
    beta, c = read.factor(is_real=is_hermitian), read.matrix(n, n)
    read.check()
    _return_if_unchanged(alpha, k, beta)
    _decline_unless_done(request, product(target.format, a, b.transposed(is_hermitian), c, alpha, beta, triangle))
    if has_b:
        alpha.imaginary = -alpha.imaginary if is_hermitian else alpha.imaginary
        multiply(target.format, request, b, a.transposed(is_hermitian), c, alpha, 1, triangle)
    if is_hermitian:
        symmetric.make_diagonal_real(target, c)


def symm(target: Target, request: Request, read: Arguments, *, is_hermitian: bool) -> None:
    """A product from the right is the transpose of one from the left, here and below."""
    on_right, triangle, m, n, alpha = read.is_on_the_right(), read.triangle(), read.size(), read.size(), read.factor()
    side = select(on_right, n, m)
    s, b, beta, c = read.matrix(side, side), read.matrix(m, n), read.factor(), read.matrix(m, n)
    read.check()
    _return_if_unchanged(alpha, minimum(m, n), beta)
    s, b, c = (x.transposed_if(on_right) for x in (s, b, c))
    triangle = select(on_right, other_triangle(triangle), triangle)
    with scratch(symmetric.BUFFER_BYTES, request.outcome) as buffer:
        symmetric.multiply_symmetric(target, request, s, triangle, constant(is_hermitian), b, c, alpha, beta, buffer)


def with_triangle(target: Target, request: Request, read: Arguments, *, solves: bool) -> None:
    """trsm and trmm."""
    on_right, stored, operation, is_unit = read.is_on_the_right(), read.triangle(), read.operation(), read.is_unit()
    m, n, alpha = read.size(), read.size(), read.factor()
    side = select(on_right, n, m)
    a, b = read.matrix(side, side, operation).transposed_if(on_right), read.matrix(m, n).transposed_if(on_right)
    read.check()
    triangle = select(operation.transposes ^ on_right, other_triangle(stored), stored)
    with either(alpha.equals(0) | (minimum(m, n) == 0)) as (is_zero, otherwise):
        with is_zero:
            multiply(target.format, request, Block.of(a.matrix, b.rows, 0), b, b, 0, 0)
        with otherwise, scratch(triangular.BUFFER_BYTES, request.outcome) as buffer:
            t = triangular.Triangle.local(block=a, triangle=triangle, is_unit=is_unit)
            (triangular.solve if solves else triangular.apply)(target, request, t, b, buffer, alpha)
