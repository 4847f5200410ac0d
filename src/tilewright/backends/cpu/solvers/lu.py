"""The LU factorisation with partial pivoting, by Toledo's recursion, and the solves and inverses that use it.

Factorise the left half of the columns, bring the right half up to date with one triangular solve and one product, and
factorise what remains. The storage is LAPACK's, in either order of memory, but pivots are 64-bit and count from 0.
"""

from tilewright.backends.cpu.blas import triangular
from tilewright.backends.cpu.blas.blocks import Block, Target, multiply
from tilewright.backends.cpu.blas.triangular import Triangle
from tilewright.backends.cpu.counting import ceil_div, round_up
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.records import LOWER, UPPER
from tilewright.backends.cpu.solvers import inverses, lu_panel
from tilewright.backends.cpu.solvers.pipeline import Strips, run_pipeline, strip_width
from tilewright.backends.cpu.solvers.pivoting import exchange_rows
from tilewright.jit import INDEX, Pointer, Value, call, either, loop, maximum, minimum, return_, routine, when
from tilewright.jit.routines import this_routine

_LEAST_PIPELINED, _MOST_PIPELINED = 112, 1600  # columns, and rows


def buffer_bytes(format: Format, rows: Value, columns: Value) -> Value:
    """For any function here."""
    return maximum(lu_panel.buffer_bytes(format, rows, columns), inverses.BUFFER_BYTES)


def _lower(a: Block) -> Triangle:
    return Triangle.local(block=a, triangle=LOWER, is_unit=1)


def _upper(a: Block) -> Triangle:
    return Triangle.local(block=a, triangle=UPPER, is_unit=0)


def factorise(target: Target, request: Request, a: Block, pivots: Pointer, buffer: Pointer) -> None:
    """In place. A zero on the diagonal of the result means that the matrix is singular."""
    _factorise(target, True, request, a, pivots, buffer)


@routine
def _factorise(
    target: Target, may_pipeline: bool, request: Request, a: Block, pivots: Pointer, buffer: Pointer
) -> None:
    rows, columns, pivots = a.rows, a.columns, pivots.to(INDEX)
    steps = minimum(rows, columns)
    with when((steps == 0) | ~request.outcome.running()):
        return_()
    with when((columns <= lu_panel.WIDTH) & (columns <= rows)):
        lu_panel.factorise_panel(target, request, a, pivots, buffer)
        return_()
    if may_pipeline:
        with when((columns > _LEAST_PIPELINED) & (columns <= rows) & (rows <= _MOST_PIPELINED)):
            _factorise_in_strips(target, request, a, pivots, buffer)
            return_()
    half = minimum(round_up(steps // 2, lu_panel.WIDTH), steps)
    left, right = a.some_columns(0, half), a.some_columns(half, columns - half)
    call(this_routine(), request, left, pivots, buffer)
    _bring_up_to_date(target, request, left, right, pivots, buffer)
    with when(half < steps):
        call(this_routine(), request, right.some_rows(half, rows - half), pivots + half, buffer)
        with loop(steps, half) as step:
            pivots[step] += half
        exchange_rows(target, request, left, pivots, steps, first=half)


@routine
def _bring_up_to_date(
    target: Target, request: Request, done: Block, later: Block, pivots: Pointer, buffer: Pointer
) -> None:
    """Apply a panel that has been factorised to later columns of the same rows."""
    width, below = done.columns, done.rows - done.columns
    exchange_rows(target, request, later, pivots, width)
    triangular.solve(target, request, _lower(done.some_rows(0, width)), later.some_rows(0, width), buffer)
    multiply(
        target.format,
        request,
        done.some_rows(width, below),
        later.some_rows(0, width),
        later.some_rows(width, below),
        -1,
        1,
    )


def _factorise_in_strips(target: Target, request: Request, a: Block, pivots: Pointer, buffer: Pointer) -> None:
    width = strip_width(a.columns)
    strips = Strips.local(a=a, width=width, count=ceil_div(a.columns, width), data=pivots)
    strips.update(step=_step.pointer(target), buffer_bytes=buffer_bytes(target.format, a.rows, width))
    run_pipeline(request, strips, buffer)
    with loop(a.columns) as step:
        pivots[step] += step - step % width
    exchange_rows(target, request, a, pivots, a.columns, behind=width)


@routine
def _step(target: Target, request: Request, strips: Strips, strip: Value, earlier: Value, buffer: Pointer) -> None:
    """A strip is some columns. Until the pipeline ends, its pivots count from its own diagonal."""
    a, top, left = strips.a, earlier * strips.width, strip * strips.width
    own, pivots = a.part(top, left, a.rows - top, minimum(a.columns - left, strips.width)), strips.data.to(INDEX) + top
    with either(earlier < strip) as (updates, finishes):
        with updates:
            _bring_up_to_date(target, request, a.part(top, top, own.rows, strips.width), own, pivots, buffer)
        with finishes:
            _factorise(target, False, request, own, pivots, buffer)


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
