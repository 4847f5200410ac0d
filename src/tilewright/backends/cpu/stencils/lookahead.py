"""Fetch the next tile from memory while this one is computed.

Only a tile's first step touches memory, so the hardware's prefetchers would sit idle for the others. Instead every
vector of every step asks for a little of the next tile: a cursor creeps through it, a slice of a row for each row.
"""

from tilewright.jit import Record, Value, select, when


class Lookahead(Record):
    """The cursor, by the driver's loops, and the rows and columns that it covers in each plane."""

    plane: Value
    row: Value
    column: Value
    first_row: Value
    stop_row: Value
    first_column: Value
    stop_column: Value
    slice: Value  # columns for each row that is computed
    pace: Value  # columns for each vector

    def next_slice(self) -> None:
        self.column += self.slice
        with when(self.column >= self.stop_column):
            is_last = self.row + 1 >= self.stop_row
            self.update(column=self.first_column, row=select(is_last, self.first_row, self.row + 1))
            self.plane += select(is_last, 1, 0)
