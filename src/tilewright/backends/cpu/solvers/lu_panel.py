"""The leaf of the LU factorisation: a panel of a few columns, by Crout's method, on a team of threads if it is tall.

The panel is copied into a buffer by columns, and each member of the team takes a run of its rows. For each column, a
member makes one pass over its rows, which scales the last column and subtracts all the earlier ones from this. It then
shows the others its best candidate for the pivot, so the team meets once for each column. Every member works out the
rows of U for itself. No row's arithmetic depends on who does it, so the thread count changes no bit.
"""

from tilewright.backends.cpu.blas.blocks import Block, Target
from tilewright.backends.cpu.copying import copy_matrix
from tilewright.backends.cpu.counting import ceil_div, round_up
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.numbers import Numbers, PartsVariable
from tilewright.backends.cpu.records import Matrix
from tilewright.jit import (
    BYTE,
    FLOAT64,
    INDEX,
    Pointer,
    Real,
    Record,
    Value,
    Variable,
    loop,
    maximum,
    minimum,
    repeat,
    return_,
    routine,
    select,
    stack_array,
    when,
)
from tilewright.jit.mathematics import lanes_of
from tilewright.jit.pool import Team, barrier, run_team
from tilewright.jit.system import CACHE_LINE, c_call

WIDTH = 16
_GROUP_BYTES = 256  # Rows come in groups with so much of a column, a whole number of which a pass takes at a time.
_ROWS_FOR_A_MEMBER, _MOST_MEMBERS = 700, 32  # With fewer rows or more members, meeting costs more than it saves.
_OFFER_BYTES = CACHE_LINE + 2 * WIDTH * 16


class _Panel(Record):
    a: Block
    pivots: Pointer
    buffer: Pointer


class _Offer(Record):
    """A member's candidate for the pivot. That row follows, and from the first member also the row that it replaces."""

    magnitude: Real
    row: Value

    def elements(self, which: int = 0) -> Pointer:
        return self.pointer + (CACHE_LINE + which * WIDTH * 16)


def _column_bytes(format: Format, rows: Value) -> Value:
    return round_up(rows * format.size, _GROUP_BYTES) + CACHE_LINE  # type: ignore[no-any-return]


def buffer_bytes(format: Format, rows: Value, columns: Value) -> Value:
    return 2 * _MOST_MEMBERS * _OFFER_BYTES + _column_bytes(format, rows) * minimum(columns, WIDTH)


def factorise_panel(target: Target, request: Request, a: Block, pivots: Pointer, buffer: Pointer) -> None:
    """It has at most `WIDTH` columns, and no fewer rows."""
    members = minimum(a.rows * target.format.parts // _ROWS_FOR_A_MEMBER, request.settings.threads, _MOST_MEMBERS)
    panel = _Panel.local(a=a, pivots=pivots, buffer=buffer)
    run_team(_take_part.pointer(target), panel.pointer, members, request.outcome)


@routine
def _take_part(target: Target, panel: _Panel, team: Team, me: Value) -> None:
    _Member(target, panel.private(), team, me).write()


class _Member:
    """Writes one member's work. A row that has become a pivot moves to `top`, and leaves zeros in the buffer."""

    def __init__(self, target: Target, panel: _Panel, team: Team, me: Value) -> None:
        format, self.target, self.panel, self.team, self.me = target.format, target, panel, team, me
        self.size, self.one, self.numbers = format.size, Numbers(format), Numbers.widest(*target)
        self.columns = Matrix.local(data=panel.buffer + 2 * _MOST_MEMBERS * _OFFER_BYTES, row_step=format.size)
        self.columns.column_step = _column_bytes(format, panel.a.rows)
        self.top = Matrix.local(data=stack_array(BYTE, WIDTH * WIDTH * format.size))
        self.top.update(row_step=WIDTH * format.size, column_step=format.size)
        group = _GROUP_BYTES // format.size
        self.first, self.stop = (ceil_div(panel.a.rows, group) * x // team.size * group for x in (me, me + 1))

    def write(self) -> None:
        a, first = self.panel.a, self.first
        given, own, rows = (
            a.matrix.starting_at(first, 0),
            self.columns.starting_at(first, 0),
            minimum(self.stop, a.rows) - first,
        )
        with loop(a.columns) as j:
            c_call("memset", own.at(rows, j), 0, (self.stop - first - rows) * self.size)
        copy_matrix(*self.target, given, own, rows, a.columns)
        with loop(a.columns + 1) as j:
            greatest = self.update_column(j)
            with when(j < a.columns):
                self.make_offer(j, greatest)
                with when(self.team.size > 1), when(barrier(self.team) == 0):
                    return_()
                self.take_pivot(j)
        copy_matrix(*self.target, own, given, rows, a.columns)
        with when(self.me == 0):
            copy_matrix(*self.target, self.top, a.matrix, a.columns, a.columns)

    def update_column(self, j: Value) -> Value:
        """Divide the last column by its pivot, and bring this one up to date. Returns its greatest magnitude."""
        numbers, columns, last = self.numbers, self.columns, maximum(j - 1, 0)
        offsets = range(0, min(_GROUP_BYTES, 8 * numbers.bytes // numbers.format.parts), numbers.bytes)
        pivot, greatest = PartsVariable(numbers.full(1)), Variable(numbers.vectors.full(0))
        with when(j > 0):
            found = numbers.broadcast(self.top.at(last, last))
            pivot.set(found.where(found.magnitude() != 0, pivot))
        divided = pivot.as_divisor()
        with loop(self.stop, self.first, step=offsets.stop // self.size) as i:
            with when(j > 0):
                for offset in offsets:
                    numbers.store(columns.at(i, last) + offset, divided(numbers.load(columns.at(i, last) + offset)))
            with when(j < self.panel.a.columns):
                totals = [PartsVariable(numbers.load(columns.at(i, j) + offset)) for offset in offsets]
                with loop(j) as k:
                    factor = numbers.broadcast(self.top.at(k, j))
                    for total, offset in zip(totals, offsets, strict=True):
                        total.set(total.minus_product(numbers.load(columns.at(i, k) + offset), factor))
                for total, offset in zip(totals, offsets, strict=True):
                    numbers.store(columns.at(i, j) + offset, total)
                    greatest.set(maximum(total.magnitude(), greatest))  # This passes over a NaN.
        return maximum(*lanes_of(greatest))

    def offer(self, j: Value, member: Value | int) -> _Offer:
        """Each has two, used in turn, since the others may still be reading the last."""
        return _Offer(self.panel.buffer + (j % 2 * _MOST_MEMBERS + member) * _OFFER_BYTES)

    def skip_other_magnitudes(self, numbers: Numbers, row: Variable, j: Value, magnitude: Value) -> None:
        wanted = numbers.vectors.full(magnitude)
        with repeat(lambda: numbers.vectors.every(numbers.load(self.columns.at(row, j)).magnitude() != wanted)):
            row.add(numbers.lanes)

    def make_offer(self, j: Value, greatest: Value) -> None:
        """The first row with that magnitude."""
        offer, row = self.offer(j, self.me), Variable(self.first)
        with when(greatest > 0):
            for numbers in (self.numbers, self.one):
                self.skip_other_magnitudes(numbers, row, j, greatest)
        row.set(select(greatest > 0, row, maximum(j, self.first)))
        offer.update(magnitude=greatest.convert(FLOAT64), row=row)
        with loop(self.panel.a.columns) as k:
            self.one.store(offer.elements() + k * self.size, self.one.load(self.columns.at(row, k)))
            with when(self.me == 0):
                self.one.store(offer.elements(1) + k * self.size, self.one.load(self.columns.at(j, k)))

    def take_pivot(self, j: Value) -> None:
        """Exchange the rows, and work out row j of U, in the order in which the other rows will be updated."""
        one, numbers, width, winner = self.one, self.numbers, self.panel.a.columns, Variable(0)
        with loop(self.team.size, 1) as member:
            winner.set(select(self.offer(j, member).magnitude > self.offer(j, winner).magnitude, member, winner))
        best = self.offer(j, winner)
        with loop(width) as k:
            with when(winner == self.me):
                one.store(self.columns.at(best.row, k), one.load(self.offer(j, 0).elements(1) + k * self.size))
            with when(self.me == 0):
                one.store(self.columns.at(j, k), one.full(0))
        with when(self.me == 0):
            self.panel.pivots.to(INDEX)[j] = best.row

        starts = range(0, WIDTH, numbers.lanes)
        given = [numbers.load(best.elements() + start * self.size, width - start) for start in starts]
        totals = [PartsVariable(values) for values in given]
        with loop(j) as k:
            factor = numbers.broadcast(best.elements() + k * self.size)
            for total, start in zip(totals, starts, strict=True):
                total.set(total.minus_product(factor, numbers.load(self.top.at(k, start))))
        for total, values, start in zip(totals, given, starts, strict=True):
            numbers.store(self.top.at(j, start), values.where(numbers.vectors.first(j + 1 - start), total))
