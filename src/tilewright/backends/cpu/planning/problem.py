"""A product as planning sees it: shapes and strides, without the data."""

from typing import NamedTuple

from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.tiles import Order


class Steps(NamedTuple):
    """Where the matrices of one operand lie, in bytes."""

    offset: int
    stack: int
    row: int
    column: int

    @property
    def transposed(self) -> "Steps":
        return Steps(self.offset, self.stack, self.column, self.row)

    def starting_at(self, row: int, column: int) -> "Steps":
        return self._replace(offset=self.offset + row * self.row + column * self.column)

    def order(self, size: int) -> Order:
        return Order.ROWS if self.column == size else Order.COLUMNS if self.row == size else Order.SCATTERED


class Problem(NamedTuple):
    """`count` products of an m x k and a k x n matrix."""

    format: Format
    count: int  # type: ignore[assignment]
    m: int
    k: int
    n: int
    a: Steps
    b: Steps
    c: Steps
    reads_c: bool = False  # whether beta is other than 0
    symmetric: bool = False  # whether B is A's own transpose

    @property
    def transposed(self) -> "Problem":
        """The same work as C' = B' @ A'."""
        return self._replace(m=self.n, n=self.m, a=self.b.transposed, b=self.a.transposed, c=self.c.transposed)

    def within(self, rows: range, depth: range, columns: range) -> "Problem":
        a, b = self.a.starting_at(rows.start, depth.start), self.b.starting_at(depth.start, columns.start)
        c = self.c.starting_at(rows.start, columns.start)
        return self._replace(m=len(rows), k=len(depth), n=len(columns), a=a, b=b, c=c)

    def simplified(self) -> "Problem":
        """The same, with a stack times one matrix as a single product if it can be, and no unused stride."""
        if self.count > 1 and self.b.stack == 0:
            return self._stack_as_rows()._tidied()
        if self.count > 1 and self.a.stack == 0:
            return self.transposed._stack_as_rows().transposed._tidied()
        return self._tidied()

    def _stack_as_rows(self) -> "Problem":
        a, c = (x._replace(row=x.stack) if self.m == 1 else x for x in (self.a, self.c))
        if a.stack != self.m * a.row or c.stack != self.m * c.row:
            return self
        return self._replace(count=1, m=self.count * self.m, a=a, c=c, symmetric=False)

    def _tidied(self) -> "Problem":
        size = self.format.size
        a, b, c = (
            Steps(
                x.offset,
                x.stack if self.count > 1 else 0,
                x.row if rows > 1 else size,
                x.column if columns > 1 else size,
            )
            for x, rows, columns in ((self.a, self.m, self.k), (self.b, self.k, self.n), (self.c, self.m, self.n))
        )
        return self._replace(a=a, b=b, c=c)


def ceil_div(total: int, size: int) -> int:
    return -(-total // size)


def round_up(count: int, unit: int) -> int:
    return max(1, ceil_div(count, unit)) * unit


def first_and_last(total: int, size: int) -> tuple[int, int]:
    """The lengths of the first and the last of the pieces of `size` that make up `total`."""
    return min(total, size), total % size or size


def even_size(total: int, most: int, unit: int = 1) -> int:
    """A multiple of `unit`, near `most` at the greatest, that cuts `total` into pieces of about one size."""
    return round_up(ceil_div(total, max(1, ceil_div(total, max(most // unit, 1) * unit))), unit)
