"""The Householder QR factorisation, by Elmroth and Gustavson's recursion, and the uses of its Q.

Factorise the left half of the columns, or a block's worth if that is less. Apply its reflectors to the other columns
as one block, and factorise what remains. The storage, `tau` and the signs are LAPACK's, and blocks lie by columns.
"""

from tilewright.backends.cpu.blas import triangular
from tilewright.backends.cpu.blas.blocks import Block, Target, multiply
from tilewright.backends.cpu.blas.triangular import Triangle
from tilewright.backends.cpu.copying import copy_matrix
from tilewright.backends.cpu.counting import ceil_div, round_up
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.numbers import Numbers
from tilewright.backends.cpu.records import UPPER
from tilewright.backends.cpu.solvers import qr_panel, reflectors
from tilewright.backends.cpu.solvers.reflectors import MOST, form_triangle, make_unit_lower, packed, reflect
from tilewright.jit import (
    Pointer,
    Value,
    Variable,
    call,
    constant,
    loop,
    maximum,
    minimum,
    quickly_compiled,
    repeat,
    select,
    when,
)
from tilewright.jit.routines import this_routine
from tilewright.jit.system import c_call


def _square_bytes(format: Format) -> Value:
    return reflectors.packed_bytes(format, MOST, MOST)


def buffer_bytes(format: Format, rows: Value, columns: Value) -> Value:
    """For `factorise` or `form_q` on a block with these sides."""
    for_blocks = maximum(reflectors.buffer_bytes(format, columns), triangular.BUFFER_BYTES) + 2 * _square_bytes(format)
    return maximum(qr_panel.buffer_bytes(format, rows, columns), for_blocks)


def _squares(format: Format, buffer: Pointer, side: Value) -> tuple[Block, Block, Pointer]:
    """Two squares at the start of the buffer, and the rest of it."""
    step = _square_bytes(format)
    return packed(format, buffer, side, side), packed(format, buffer + step, side, side), buffer + 2 * step


def _block_size(c: Block, weight: int = 1) -> Value:
    """For reflectors that act on c. Larger blocks make quicker products, but cost more to prepare.

    That costs least where the reflectors are known already, which a greater weight says.
    """
    area = weight * c.columns * minimum(c.rows, 16 * c.columns)
    return select(area < 500**2, 16, select(area < 1500**2, 32, select(area < 3000**2, 64, MOST)))


@quickly_compiled
def factorise(target: Target, request: Request, a: Block, tau: Pointer, buffer: Pointer) -> None:
    """In place, as LAPACK's `geqrf`."""
    format, steps, done = target.format, minimum(a.rows, a.columns), Variable(0)
    with repeat(lambda: (done < steps) & request.outcome.running()):
        rest, own_tau = a.part(done, done, a.rows - done, a.columns - done), tau + done * format.size
        count = minimum(round_up(rest.columns // 2, qr_panel.WIDTH), _block_size(rest), steps - done)
        v = rest.some_columns(0, count)
        with when(count <= qr_panel.WIDTH):
            qr_panel.factorise_panel(target, request, v, own_tau, buffer)
        with when(count > qr_panel.WIDTH):
            call(this_routine(), request, v, own_tau, buffer)
        with when(count < rest.columns):
            t, kept, spare = _squares(format, buffer, count)
            copy_matrix(*target, v.matrix, kept.matrix, count, count)
            make_unit_lower(format, v)
            form_triangle(target, request, v, own_tau, t, spare)
            reflect(format, request, v, t.adjoint(), rest.some_columns(count, rest.columns - count), constant(0), spare)
            copy_matrix(*target, kept.matrix, v.matrix, count, count)
        done.add(count)


@quickly_compiled
def form_q(target: Target, request: Request, q: Block, reflectors: Value, tau: Pointer, buffer: Pointer) -> None:
    """Overwrite the reflectors in the first columns with the first columns of their product, as LAPACK's `orgqr`."""
    format, one = target.format, Numbers(target.format)
    size = _block_size(q, 6)
    with loop(q.columns, reflectors, only_while=request.outcome.running) as j:
        c_call("memset", q.matrix.at(0, j), 0, q.rows * format.size)
        one.store(q.matrix.at(j, j), one.full(1))
        request.outcome.poll()
    with loop(blocks := ceil_div(reflectors, size), only_while=request.outcome.running) as number:
        first = (blocks - 1 - number) * size
        rest, count = q.part(first, first, q.rows - first, q.columns - first), minimum(reflectors - first, size)
        v, (t, mixture, spare) = rest.some_columns(0, count), _squares(format, buffer, count)
        with loop(first + count, first) as j:
            c_call("memset", q.matrix.at(0, j), 0, first * format.size)
        make_unit_lower(format, v)
        form_triangle(target, request, v, tau + first * format.size, t, spare)
        reflect(format, request, v, t, rest.some_columns(count, rest.columns - count), constant(1), spare)
        # The block's own columns are those of the identity, less v times an upper triangle.
        multiply(format, request, t, v.some_rows(0, count).adjoint(), mixture, -1)
        request.stop_if_failed()
        upper = Triangle.local(block=mixture, triangle=UPPER, is_unit=0)
        triangular.apply(target, request, upper.transposed(), v.transposed(), spare)
        with loop(count) as j:
            one.store(v.matrix.at(j, j), one.load(v.matrix.at(j, j)) + one.full(1))


def bytes_to_apply_q(format: Format, c: Block) -> Value:
    copy = reflectors.packed_bytes(format, c.rows, _block_size(c, 6))
    return 2 * _square_bytes(format) + reflectors.buffer_bytes(format, c.columns) + copy


@quickly_compiled
def apply_q(
    target: Target,
    request: Request,
    v: Block,
    tau: Pointer,
    c: Block,
    inverts: Value,
    conjugates: Value,
    buffer: Pointer,
) -> None:
    """c = Q @ c, where Q may be inverted and conjugated. The reflectors are only read, and both may lie either way."""
    format, size = target.format, _block_size(c, 6)
    with loop(blocks := ceil_div(v.columns, size), only_while=request.outcome.running) as number:
        first = select(inverts != 0, number, blocks - 1 - number) * size
        rows, count = v.rows - first, minimum(v.columns - first, size)
        t, _, spare = _squares(format, buffer, count)
        copy = packed(format, spare + reflectors.buffer_bytes(format, c.columns), rows, count)
        copy_matrix(*target, v.matrix.starting_at(first, first), copy.matrix, rows, count)
        make_unit_lower(format, copy)
        form_triangle(target, request, copy.update(is_conjugated=v.is_conjugated), tau + first * format.size, t, spare)
        copy.is_conjugated ^= conjugates
        t = t.update(is_conjugated=conjugates).transposed_if(inverts != 0, conjugates=True)
        reflect(format, request, copy, t, c.some_rows(first, rows), constant(0), spare)
