"""The LU factorisation with partial pivoting, by Toledo's recursion, and the solves and inverses that use it.

Factorise the left half of the columns, bring the right half up to date with one triangular solve and one product, and
factorise what remains. The storage is LAPACK's, in either order of memory, but pivots are 64-bit and count from 0.
"""

from tilewright.backends.cpu.blas import triangular
from tilewright.backends.cpu.blas.blocks import Block, Target, multiply
from tilewright.backends.cpu.blas.triangular import Triangle
from tilewright.backends.cpu.counting import round_up
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.records import LOWER, UPPER
from tilewright.backends.cpu.solvers import inverses, lu_panel
from tilewright.backends.cpu.solvers.pivoting import exchange_rows
from tilewright.jit import INDEX, Pointer, Value, call, either, loop, maximum, minimum, return_, routine, when
from tilewright.jit.routines import this_routine


def buffer_bytes(format: Format, rows: Value, columns: Value) -> Value:
    """For any function here."""
    return maximum(lu_panel.buffer_bytes(format, rows, columns), inverses.BUFFER_BYTES)


def _lower(a: Block) -> Triangle:
    return Triangle.local(block=a, triangle=LOWER, is_unit=1)


def _upper(a: Block) -> Triangle:
    return Triangle.local(block=a, triangle=UPPER, is_unit=0)


@routine
def factorise(target: Target, request: Request, a: Block, pivots: Pointer, buffer: Pointer) -> None:
    """In place. A zero on the diagonal of the result means that the matrix is singular."""
    rows, columns, pivots = a.rows, a.columns, pivots.to(INDEX)
    steps = minimum(rows, columns)
    with when((steps == 0) | ~request.outcome.running()):
        return_()
    with when((columns <= lu_panel.WIDTH) & (columns <= rows)):
        lu_panel.factorise_panel(target, request, a, pivots, buffer)
        return_()
    half = minimum(round_up(steps // 2, lu_panel.WIDTH), steps)
    left, right = a.some_columns(0, half), a.some_columns(half, columns - half)
    call(this_routine(), request, left, pivots, buffer)
    request.stop_if_failed()
    exchange_rows(target, request, right, pivots, half)
    triangular.solve(target, request, _lower(left.some_rows(0, half)), right.some_rows(0, half), buffer)
    with when(half < steps):
        below, rest = left.some_rows(half, rows - half), right.some_rows(half, rows - half)
        multiply(target.format, request, below, right.some_rows(0, half), rest, -1, 1)
        call(this_routine(), request, rest, pivots + half, buffer)
        request.stop_if_failed()
        exchange_rows(target, request, below, pivots + half, steps - half)
        with loop(steps, half) as step:
            pivots[step] += half


@routine
def solve(
    target: Target, request: Request, factors: Block, pivots: Pointer, transposes: Value, b: Block, buffer: Pointer
) -> None:
    """Overwrite b with the x of a @ x = b, or if it `transposes`, of a.T @ x = b. The factors may be conjugated."""
    with either(transposes == 0) as (straight, turned):
        with straight:
            exchange_rows(target, request, b, pivots, b.rows)
            for triangle in (_lower(factors), _upper(factors)):
                triangular.solve(target, request, triangle, b, buffer)
        with turned:
            for triangle in (_upper(factors), _lower(factors)):
                triangular.solve(target, request, triangle.transposed(), b, buffer)
            exchange_rows(target, request, b, pivots, b.rows, undoes=1)


@routine
def invert(
    target: Target, request: Request, factors: Block, pivots: Pointer, from_the_left: Value, x: Block, buffer: Pointer
) -> None:
    """Write the inverse into x, which is apart from the factors. It takes three quarters of a solve with the identity.

    a @ x is near the identity, as from NumPy's `inv`. With `from_the_left`, x @ a is, as from LAPACK's `getri`.
    """
    first, second, result = _lower(factors), _upper(factors), x.transposed_if(from_the_left != 0)
    with when(from_the_left != 0):
        first.copy_of(_upper(factors).transposed())
        second.copy_of(_lower(factors).transposed())
    inverses.write_in_full(target, first, result)
    inverses.invert_triangle(target, request, first.private().update(block=result), buffer)
    triangular.solve(target, request, second, result, buffer)
    exchange_rows(target, request, x.transposed(), pivots, x.rows, undoes=1)
