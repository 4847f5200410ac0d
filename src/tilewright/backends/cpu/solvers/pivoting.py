"""Exchange the rows of a matrix as a factorisation's pivots say."""

from tilewright.backends.cpu.blas.blocks import Block, Target
from tilewright.backends.cpu.cost_model import threads_for
from tilewright.backends.cpu.counting import ceil_div
from tilewright.backends.cpu.kernels import Request
from tilewright.jit import INDEX, Number, Pointer, Record, Value, Vectors, either, loop, minimum, routine, select, when
from tilewright.jit.pool import run_tasks

_BYTES_OF_A_ROW = 2048  # in a task
_COLUMNS_AT_ONCE = 4  # where the columns are runs


class _Exchanges(Record):
    a: Block
    pivots: Pointer
    first: Value
    stop: Value
    undoes: Value
    behind: Value
    columns_in_a_task: Value


def exchange_rows(
    target: Target,
    request: Request,
    a: Block,
    pivots: Pointer,
    stop: Value,
    first: Number = 0,
    undoes: Number = 0,
    behind: Number = 0,
) -> None:
    """Row i and row `pivots[i]`, for each i from `first` up to `stop` in turn, or from the last if it `undoes` them.

    With `behind`, each strip of so many columns gets only the exchanges that lie beyond it.
    """
    _share_out(
        target, request, _Exchanges.local(a=a, pivots=pivots, first=first, stop=stop, undoes=undoes, behind=behind)
    )


@routine
def _share_out(target: Target, request: Request, work: _Exchanges) -> None:
    size, columns = target.format.size, work.a.columns
    cycles = (work.stop - work.first) * columns * select(work.a.matrix.column_step == size, size, 64) // 16
    work.columns_in_a_task = select(work.behind != 0, work.behind, _BYTES_OF_A_ROW // size)
    tasks, threads = ceil_div(columns, work.columns_in_a_task), threads_for(cycles, request.settings.threads)
    run_tasks(_exchange.pointer(target), work.pointer, tasks, threads, request.outcome)


@routine
def _exchange(target: Target, work: _Exchanges, task: Value) -> None:
    """The pool's task: some of the columns."""
    work, size = work.private(), target.format.size
    a, left = work.a.matrix, task * work.columns_in_a_task
    right = minimum(left + work.columns_in_a_task, work.a.columns)
    first = select(work.behind != 0, right, work.first)
    single, vectors = (Vectors(size, lanes, integer=True) for lanes in (1, target.isa.vector_bytes // size))

    def rows(number: Value) -> tuple[Value, Value]:
        row = select(work.undoes != 0, first + work.stop - 1 - number, number)
        return row, work.pivots.to(INDEX)[row]

    def swap(kind: Vectors, places: list[tuple[Pointer, Pointer]]) -> None:
        """All are read first, since a load that follows a store to an address not yet known may have to wait."""
        values = [(kind.load(x), kind.load(y)) for x, y in places]
        for (x, y), (in_x, in_y) in zip(places, values, strict=True):
            kind.store(x, in_y)
            kind.store(y, in_x)

    with either(a.column_step == size) as (by_rows, by_columns):
        with by_rows, loop(work.stop, first) as number:
            (row, other), in_vectors = rows(number), right - (right - left) % vectors.lanes
            with when(row != other):
                for kind, start, stop in ((vectors, left, in_vectors), (single, in_vectors, right)):
                    with loop(stop, start, step=kind.lanes) as j:
                        swap(kind, [(a.at(row, 0) + j * size, a.at(other, 0) + j * size)])
        with by_columns:
            in_groups = right - (right - left) % _COLUMNS_AT_ONCE
            for start, stop, together in ((left, in_groups, _COLUMNS_AT_ONCE), (in_groups, right, 1)):
                with loop(stop, start, step=together) as j:
                    columns = [a.at(0, j + column) for column in range(together)]
                    with loop(work.stop, first) as number:
                        row, other = (each * size for each in rows(number))
                        (columns[0] + (a.column_step * (together + number % together) + other)).prefetch()
                        swap(single, [(column + row, column + other) for column in columns])
