"""Copy a matrix between any two layouts."""

from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.records import Matrix
from tilewright.backends.cpu.tiles import Content, Panel
from tilewright.jit import Value, Variable, Vectors, either, interleave, loop, routine, spans, when
from tilewright.machine.instruction_sets import InstructionSet

_STRIP = 32  # rows of a transposed source that are read side by side


def copy_matrix(
    format: Format, isa: InstructionSet, source: Matrix, target: Matrix, rows: Value, columns: Value
) -> None:
    """On the calling thread. The two must not overlap."""
    _copy(Panel(isa, format.size, isa.vector_bytes // format.size, Content.INTEGER), source, target, rows, columns)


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
