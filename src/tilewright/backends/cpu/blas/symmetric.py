"""Products with a symmetric or Hermitian matrix, of which only one triangle is stored."""

from tilewright.backends.cpu.blas.blocks import Block, Factor, Target, multiply
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.numbers import Numbers, Parts
from tilewright.backends.cpu.records import LOWER, Matrix
from tilewright.jit import Pointer, Value, loop, routine, select, spans, when

_SIDE = 256  # of the diagonal blocks that are written out in full
BUFFER_BYTES = _SIDE * _SIDE * 16


@routine
def multiply_symmetric(
    target: Target,
    request: Request,
    s: Block,
    triangle: Value,
    is_hermitian: Value,
    b: Block,
    c: Block,
    alpha: Factor,
    beta: Factor,
    buffer: Pointer,
) -> None:
    """c = alpha * s @ b + beta * c. Each strip of s has three parts: stored, on the diagonal, and mirrored."""
    format, one = target.format, Numbers(target.format)
    lower = s.transposed_if(triangle != LOWER, is_hermitian != 0)
    with spans(s.rows, _SIDE) as (top, rows):
        square = Block.of(Matrix.local(data=buffer, row_step=rows * format.size, column_step=format.size), rows, rows)
        with loop(rows) as i, loop(i + 1) as j:
            entry = one.load(lower.matrix.at(top + i, top + j)).conjugate(lower.is_conjugated != 0)
            entry = Parts(entry.real, *(select((i == j) & (is_hermitian != 0), 0, x) for x in entry.parts[1:]))
            one.store(square.matrix.at(j, i), entry.conjugate(is_hermitian != 0))
            one.store(square.matrix.at(i, j), entry)
        strip, bottom = c.some_rows(top, rows), top + rows
        multiply(format, request, square, b.some_rows(top, rows), strip, alpha, beta)
        for first, part in (
            (0, lower.part(top, 0, rows, top)),
            (bottom, lower.part(bottom, top, s.rows - bottom, rows).transposed(is_hermitian != 0)),
        ):
            with when(part.columns > 0):
                multiply(format, request, part, b.some_rows(first, part.columns), strip, alpha, 1)


def make_diagonal_real(target: Target, c: Block) -> None:
    one = Numbers(target.format)
    with loop(c.rows) as i:
        one.store(c.matrix.at(i, i), Parts(one.load(c.matrix.at(i, i)).real, one.vectors.full(0)))
