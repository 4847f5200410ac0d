"""Copy a matrix between any two layouts."""

from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.records import UPPER, Matrix
from tilewright.backends.cpu.tiles import Content, Panel
from tilewright.jit import Value, Variable, Vectors, either, interleave, loop, routine, select, spans, when
from tilewright.machine.instruction_sets import InstructionSet

_STRIP = 32  # rows of a transposed source that are read side by side
_TRIANGLE_STRIP = 16


def copy_matrix(
    format: Format, isa: InstructionSet, source: Matrix, target: Matrix, rows: Value, columns: Value
) -> None:
    """On the calling thread. The two must not overlap."""
    _copy(_panel(format, isa), source, target, rows, columns)


def copy_triangle(
    format: Format, isa: InstructionSet, source: Matrix, target: Matrix, side: Value, triangle: Value, is_unit: Value
) -> None:
    """The other triangle is neither read nor written, and nor is the diagonal of a unit triangle."""
    _copy_triangle(_panel(format, isa), source, target, side, triangle, is_unit)


def _panel(format: Format, isa: InstructionSet) -> Panel:
    return Panel(isa, format.size, isa.vector_bytes // format.size, Content.INTEGER)


@routine
def _copy_triangle(panel: Panel, source: Matrix, target: Matrix, side: Value, triangle: Value, is_unit: Value) -> None:
    source, target, single = source.private(), target.private(), Vectors(panel.size, 1, integer=True)
    with when(triangle != UPPER):
        source.copy_of(source.transposed())
        target.copy_of(target.transposed())
    with spans(side, _TRIANGLE_STRIP) as (top, rows):
        bottom = top + rows
        with loop(bottom, top) as i, loop(bottom, select(is_unit != 0, i + 1, i)) as j:
            single.store(target.at(i, j), single.load(source.at(i, j)))
        _copy(panel, source.starting_at(top, bottom), target.starting_at(top, bottom), rows, side - bottom)


@routine
def _copy(panel: Panel, source: Matrix, target: Matrix, height: Value, width: Value) -> None:
    vectors, side, single, size = panel.vectors, panel.vectors.lanes, Vectors(panel.size, 1, integer=True), panel.size
    source, target, rows, columns = source.private(), target.private(), Variable(height), Variable(width)
    with when(abs(source.row_step) < abs(source.column_step)):  # From here on, the source lies by rows.
        source.copy_of(source.transposed())
        target.copy_of(target.transposed())
        rows.set(width)
        columns.set(height)

    def copy_singly(top: Value, bottom: Value, left: Value | int, right: Value) -> None:
        with loop(bottom, top) as i, loop(right, left) as j:
            single.store(target.at(i, j), single.load(source.at(i, j)))

    has_runs, in_vectors = source.column_step == size, columns - columns % side
    with spans(rows, _STRIP) as (top, count), either(has_runs & (target.column_step == size)) as (straight, other):
        with straight:
            with loop(top + count, top) as i, loop(in_vectors, step=side) as j:
                vectors.store(target.at(i, 0) + j * size, vectors.load(source.at(i, 0) + j * size))
            copy_singly(top, top + count, in_vectors, columns)
        with other:
            in_squares = Variable(top)
            with when(has_runs & (target.row_step == size)):
                in_squares.set(top + count - count % side)
                with loop(in_vectors, step=side) as j, loop(in_squares, top, step=side) as i:
                    lines = interleave([vectors.load(source.at(i, j) + source.row_step * line) for line in range(side)])
                    for line, values in enumerate(lines):
                        vectors.store(target.at(i, j) + target.column_step * line, values)
                copy_singly(top, in_squares, in_vectors, columns)
            copy_singly(in_squares, top + count, 0, columns)
