"""Blocks of Householder reflectors, in Schreiber and Van Loan's form.

The product of the reflectors `I - tau[j] * outer(v[:, j], v[:, j].conj())` is `I - v @ t @ v.conj().T`, for an upper
triangle t. Both v and t are written in full here, zeros and ones included, so applying them takes three plain products.
"""

from tilewright.backends.cpu.blas.blocks import Block, Factor, Target, multiply
from tilewright.backends.cpu.counting import round_up
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.numbers import Numbers, PartsVariable
from tilewright.backends.cpu.records import Matrix
from tilewright.jit import (
    Number,
    Pointer,
    Value,
    constant,
    loop,
    maximum,
    minimum,
    quickly_compiled,
    routine,
    select,
    spans,
    when,
)
from tilewright.jit.system import CACHE_LINE, c_call

MOST = 128  # reflectors in a block
_COLUMNS_AT_ONCE = 4096
_PIECES, _LEAST_PIECE = 6, 32
_DEEP = 2048  # rows, from which the engine cuts a sum into pieces by itself
_STRIP = 16  # rows of t that are summed together


def packed(format: Format, memory: Pointer, rows: Number, columns: Number) -> Block:
    """A block by columns, which are an odd number of cache lines apart."""
    step = round_up(rows, _STRIP) * format.size + (CACHE_LINE - 1) & -CACHE_LINE | CACHE_LINE
    return Block.of(Matrix.local(data=memory, row_step=format.size, column_step=step), rows, columns)


def packed_bytes(format: Format, rows: Number, columns: Number) -> Value:
    return (round_up(rows, _STRIP) * format.size + 2 * CACHE_LINE & -CACHE_LINE) * columns  # type: ignore[no-any-return]


def buffer_bytes(format: Format, columns: Value) -> Value:
    """For any function here, where c has so many columns."""
    return 2 * packed_bytes(format, MOST, minimum(maximum(columns, MOST), _COLUMNS_AT_ONCE))


@routine
def make_unit_lower(format: Format, v: Block) -> None:
    """Write the ones and the zeros of reflectors that lie by columns."""
    with loop(v.columns) as j:
        c_call("memset", v.matrix.at(0, j), 0, j * format.size)
        Numbers(format).store(v.matrix.at(j, j), Numbers(format).full(1))


@routine
def _project(format: Format, request: Request, v: Block, c: Block, result: Block, is_top_zero: Value) -> None:
    """result = v.conj().T @ c, summed in an order that is as accurate as LAPACK's.

    The ones in the top square make the largest terms, so they come last. With few columns LAPACK keeps several partial
    sums, which matters where the terms are all alike. So then the rest is summed in a few pieces.
    """
    side, beta = v.columns, Factor.of(0)

    def add(top: Number, rows: Value) -> None:
        multiply(format, request, v.some_rows(top, rows).adjoint(), c.some_rows(top, rows), result, 1, beta)
        beta.update(real=1)

    is_cut = (c.columns <= MOST) & (v.rows < _DEEP)
    with spans(v.rows - side, select(is_cut, maximum(v.rows // _PIECES, _LEAST_PIECE), v.rows)) as (top, rows):
        add(side + top, rows)
    with when((is_top_zero == 0) | (beta.real == 0)):
        add(0, select(is_top_zero == 0, side, 0))


@routine
def form_triangle(target: Target, request: Request, v: Block, tau: Pointer, t: Block, buffer: Pointer) -> None:
    """As LAPACK's `larft`, from the reflectors' products with each other. The block t must be `packed`."""
    format, one, numbers = target.format, Numbers(target.format), Numbers.widest(*target)
    products, t, offsets = packed(format, buffer, t.rows, t.rows), t.private(), range(0, _STRIP, numbers.lanes)
    _project(format, request, v, v, products, constant(0))
    request.stop_if_failed()
    c_call("memset", t.matrix.data, 0, t.columns * t.matrix.column_step)
    with loop(t.columns) as j:
        with loop(j, step=_STRIP) as top:
            totals = [PartsVariable(numbers.full(0)) for _ in offsets]
            with loop(j, top) as k:
                factor = numbers.broadcast(products.matrix.at(k, j))
                for total, offset in zip(totals, offsets, strict=True):
                    total.set(total.minus_product(numbers.load(t.matrix.at(top, k) + offset * format.size), factor))
            for total, offset in zip(totals, offsets, strict=True):
                numbers.store(t.matrix.at(top + offset, j), total * numbers.broadcast(tau + j * format.size))
        one.store(t.matrix.at(j, j), one.load(tau + j * format.size))


@quickly_compiled
def reflect(
    format: Format, request: Request, v: Block, t: Block, c: Block, is_top_zero: Value, buffer: Pointer
) -> None:
    """c -= v @ t @ v.conj().T @ c. The top of c is its rows beside the top square of v."""
    with spans(c.columns, _COLUMNS_AT_ONCE) as (left, columns):
        first = packed(format, buffer, t.rows, columns)
        second = packed(format, first.matrix.at(0, columns), t.rows, columns)
        _project(format, request, v, c.some_columns(left, columns), first, is_top_zero)
        multiply(format, request, t, first, second)
        multiply(format, request, v, second, c.some_columns(left, columns), -1, 1)
