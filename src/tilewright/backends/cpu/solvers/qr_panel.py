"""The leaf of the QR factorisation: a panel of a few columns, on a team of threads if it is tall.

The panel is copied into a buffer, and its rows are cut into *pieces* by their number alone. For each column there is
one pass over the rows. It applies the last reflector, and sums the products of this column with itself and with the
later ones. The team then meets, and every member adds up the pieces' sums in order and works out the next reflector
for itself. So the thread count changes no bit.

In those products the last column's scale nearly always serves. If it does not, the pass is repeated with a better one.
"""

from tilewright.backends.cpu.blas.blocks import Block, Target
from tilewright.backends.cpu.copying import copy_matrix
from tilewright.backends.cpu.counting import ceil_div, even_size, round_up
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.numbers import Numbers, Parts, PartsVariable
from tilewright.backends.cpu.records import Matrix
from tilewright.backends.cpu.solvers import householder
from tilewright.jit import (
    BYTE,
    Pointer,
    Record,
    Value,
    Variable,
    interleave,
    loop,
    maximum,
    minimum,
    return_,
    routine,
    stack_array,
    when,
)
from tilewright.jit.mathematics import lanes_of
from tilewright.jit.pool import Team, barrier, run_team
from tilewright.jit.system import CACHE_LINE, c_call

WIDTH = 16
_GROUP_BYTES = 256  # A piece has a multiple of so much of a column, and a pass takes a whole fraction of it at a time.
_PIECE_ROWS, _MOST_PIECES = 512, 64  # A member with fewer rows would cost more in meetings than it saves.
_REPORT_BYTES = WIDTH * 16 + CACHE_LINE
_REPORTS_BYTES = 2 * (_MOST_PIECES + 1) * _REPORT_BYTES


class _Panel(Record):
    a: Block
    tau: Pointer
    buffer: Pointer


def _column_bytes(format: Format, rows: Value) -> Value:
    return round_up(rows * format.size, _GROUP_BYTES) + CACHE_LINE  # type: ignore[no-any-return]


def buffer_bytes(format: Format, rows: Value, columns: Value) -> Value:
    return _REPORTS_BYTES + _column_bytes(format, rows) * minimum(columns, WIDTH)


def factorise_panel(target: Target, request: Request, a: Block, tau: Pointer, buffer: Pointer) -> None:
    """It has at most `WIDTH` columns, and no fewer rows."""
    members = minimum(a.rows // _PIECE_ROWS, request.settings.threads, _MOST_PIECES // 2)
    run_team(_take_part.pointer(target), _Panel.local(a=a, tau=tau, buffer=buffer).pointer, members, request.outcome)


@routine
def _take_part(target: Target, panel: _Panel, team: Team, me: Value) -> None:
    _Member(target, panel.private(), team, me).write()


class _Member:
    """Writes one member's work. Single numbers are held in every lane of a vector."""

    def __init__(self, target: Target, panel: _Panel, team: Team, me: Value) -> None:
        format, self.target, self.panel, self.team, self.me = target.format, target, panel, team, me
        self.size, self.one, self.numbers = format.size, Numbers(format), Numbers.widest(*target)
        self.columns = Matrix.local(data=panel.buffer + _REPORTS_BYTES, row_step=format.size)
        self.columns.column_step = _column_bytes(format, panel.a.rows)
        rows, group = panel.a.rows, _GROUP_BYTES // format.size
        self.padded_rows = round_up(rows, group)
        self.piece_rows = even_size(rows, maximum(_PIECE_ROWS, rows // _MOST_PIECES + 2 * group), group)
        self.pieces = ceil_div(rows, self.piece_rows)
        self.first, self.stop = (self.pieces * x // team.size for x in (me, me + 1))
        self.meetings, self.scale = Variable(0), Variable(self.numbers.vectors.full(1))
        self.sums, self.factors = (stack_array(BYTE, WIDTH * format.size) for _ in range(2))
        # The last column becomes its reflector when it is multiplied by these two in turn.
        self.last_scale, self.reciprocal = Variable(self.scale), PartsVariable(self.numbers.full(1))

    def write(self) -> None:
        a, columns, top = self.panel.a, self.columns, self.first * self.piece_rows
        bottom = minimum(self.stop * self.piece_rows, a.rows)
        with when(self.stop == self.pieces), loop(a.columns) as j:
            c_call("memset", columns.at(a.rows, j), 0, (self.padded_rows - a.rows) * self.size)
        copy_matrix(*self.target, a.matrix.starting_at(top, 0), columns.starting_at(top, 0), bottom - top, a.columns)
        self.forget_reflector()
        with loop(a.columns + 1) as j:
            with when((self.me == 0) & (j < a.columns)):
                self.take_out_row(j)
            passes, greatest = Variable(1), Variable(self.scale)
            with loop(2, only_while=lambda: passes != 0):
                with loop(self.stop, self.first) as piece:
                    self.sweep(j, piece)
                passes.set(0)
                with when(j < a.columns):
                    with when(self.pieces > 1), when(barrier(self.team) == 0):
                        return_()
                    greatest.set(self.add_up())
                    passes.set(self.rescale(j, greatest))
            with when(j < a.columns):
                self.make_reflector(j, greatest)
        top = maximum(top, a.columns)
        copy_matrix(*self.target, columns.starting_at(top, 0), a.matrix.starting_at(top, 0), bottom - top, a.columns)

    def report(self, piece: Value) -> Pointer:
        """A piece's sums, and then its greatest magnitude. Two are used in turn, as others may be reading the last."""
        return self.panel.buffer + (2 + 2 * piece + self.meetings % 2) * _REPORT_BYTES

    def row(self, j: Value) -> Pointer:
        """Where the team finds row j, likewise."""
        return self.panel.buffer + j % 2 * _REPORT_BYTES

    def forget_reflector(self) -> None:
        """Make the next pass change nothing."""
        self.last_scale.set(self.numbers.vectors.full(1))
        self.reciprocal.set(self.numbers.full(1))
        for k in range(0, WIDTH, self.numbers.lanes):
            self.numbers.store(self.factors + k * self.size, self.numbers.full(0))

    def take_out_row(self, j: Value) -> None:
        """Apply the last reflector to row j and show it to the team. Zeros take its place, so the sums leave it out."""
        one, columns, last, row = self.one, self.columns, maximum(j - 1, 0), self.row(j)
        v = (self.numbers.broadcast(columns.at(j, last)) * self.last_scale * self.reciprocal).first_lane()
        v = v.where(j > 0, one.full(0))
        for offset in range(0, WIDTH * self.size, self.numbers.bytes):
            self.numbers.store(row + offset, self.numbers.full(0))
        with loop(self.panel.a.columns, j) as k:
            updated = one.load(columns.at(j, k)).minus_product(v, one.load(self.factors + k * self.size))
            one.store(row + k * self.size, updated)
            one.store(columns.at(j, k), one.full(0))
        one.store(columns.at(j, last), v)
        with loop(j) as k:
            one.store(self.panel.a.matrix.at(j, k), one.load(columns.at(j, k)))
        one.store(columns.at(j, last), one.full(0))

    def sweep(self, j: Value, piece: Value) -> None:
        """One piece of the pass for column j. The pass after the last column only finishes its reflector."""
        numbers, columns, width, last = self.numbers, self.columns, self.panel.a.columns, maximum(j - 1, 0)
        offsets, zero = range(0, 4 // numbers.format.parts * numbers.bytes, numbers.bytes), numbers.full(0)
        totals = stack_array(BYTE, WIDTH * numbers.bytes)  # a vector for each column
        greatest, squares = Variable(zero.real), Variable(zero.real)
        for number in range(WIDTH):
            numbers.store_split(totals + number * numbers.bytes, zero)

        def update(i: Value, k: Value, v: list[Parts]) -> list[Parts]:
            factor, places = numbers.broadcast(self.factors + k * self.size), [columns.at(i, k) + x for x in offsets]
            results = [numbers.load(place).minus_product(x, factor) for place, x in zip(places, v, strict=True)]
            for place, values in zip(places, results, strict=True):
                numbers.store(place, values)
            return results

        top = piece * self.piece_rows
        with loop(minimum(top + self.piece_rows, self.padded_rows), top, step=offsets.stop // self.size) as i:
            v = [numbers.load(columns.at(i, last) + x) * self.last_scale * self.reciprocal for x in offsets]
            for offset, values in zip(offsets, v, strict=True):
                numbers.store(columns.at(i, last) + offset, values)
            with when(j < width):
                column = update(i, j, v)
                greatest.set(maximum(maximum(*(x.magnitude() for x in column)), greatest))
                scaled = [x.conjugate() * self.scale for x in column]
                squares.add(householder.sum_of_squares(*(part for x in scaled for part in x.parts)))
                with loop(width, j + 1) as k:
                    updated = update(i, k, v)
                    total = scaled[0] * updated[0]
                    for x, y in zip(scaled[1:], updated[1:], strict=True):
                        total = total.plus_product(x, y)
                    place = totals + k * numbers.bytes
                    numbers.store_split(place, numbers.load_split(place) + total)
        with when(j < width):
            numbers.vectors.store(totals + j * numbers.bytes, squares)
            for left in range(0, WIDTH, numbers.lanes):
                lines = [numbers.load_split(totals + (left + x) * numbers.bytes).parts for x in range(numbers.lanes)]
                turned = (interleave(part) for part in zip(*lines, strict=True))
                numbers.store(self.report(piece) + left * self.size, Parts(*(sum(x[1:], start=x[0]) for x in turned)))
            (self.report(piece) + WIDTH * self.size).to(numbers.vectors.element)[0] = maximum(*lanes_of(greatest))

    def add_up(self) -> Value:
        """Gather the reports into `sums`, and return the greatest magnitude below the diagonal."""
        numbers, offsets = self.numbers, range(0, WIDTH * self.size, self.numbers.bytes)
        totals, greatest = [PartsVariable(numbers.full(0)) for _ in offsets], Variable(numbers.vectors.full(0))
        with loop(self.pieces) as piece:
            for total, offset in zip(totals, offsets, strict=True):
                total.set(total + numbers.load(self.report(piece) + offset))
            greatest.set(maximum(numbers.vectors.broadcast(self.report(piece) + offsets.stop), greatest))
        for total, offset in zip(totals, offsets, strict=True):
            numbers.store(self.sums + offset, total)
        self.meetings.add(1)
        return greatest

    def rescale(self, j: Value, below: Value) -> Value:
        """If the scale does not suit the column, prepare another pass and say so."""
        greatest = maximum(self.numbers.broadcast(self.row(j) + j * self.size).magnitude(), below)
        best = householder.scale_for(self.numbers, greatest)
        is_unsuitable = self.numbers.vectors.every(greatest != 0) & householder.is_far(self.numbers, self.scale, best)
        with when(is_unsuitable):
            self.scale.set(best)
            self.forget_reflector()
        return is_unsuitable

    def make_reflector(self, j: Value, greatest_below: Value) -> None:
        """And work out the multiple of it that each later column loses, and row j of R."""
        numbers, one, size, row, a = self.numbers, self.one, self.size, self.row(j), self.panel.a
        first, squares = numbers.broadcast(row + j * size), numbers.vectors.broadcast(self.sums + j * size)
        beta, tau, reciprocal = householder.reflector(numbers, first, self.scale, squares, greatest_below)
        self.reciprocal.set(reciprocal)
        self.last_scale.set(self.scale)
        for offset in range(0, WIDTH * size, numbers.bytes):
            products = numbers.load(row + offset).plus_product(reciprocal.conjugate(), numbers.load(self.sums + offset))
            numbers.store(self.factors + offset, (tau.conjugate() * products).where(tau.real != 0, tau))
        with when(self.me == 0):
            one.store(self.panel.tau + j * size, tau.first_lane())
            one.store(a.matrix.at(j, j), beta.first_lane())
            with loop(a.columns, j + 1) as k:
                one.store(a.matrix.at(j, k), one.load(row + k * size) - one.load(self.factors + k * size))
