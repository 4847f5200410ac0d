"""Exchange the rows of a matrix as a factorisation's pivots say."""

from tilewright.backends.cpu.blas.blocks import Block, Target
from tilewright.backends.cpu.cost_model import threads_for
from tilewright.backends.cpu.counting import ceil_div
from tilewright.backends.cpu.kernels import Request
from tilewright.jit import INDEX, Pointer, Record, Value, Vectors, either, loop, minimum, routine, select, when
from tilewright.jit.pool import run_tasks

_BYTES_OF_A_ROW, _COLUMNS_AT_ONCE = 2048, 4  # in a task, where the rows are runs; together, where the columns are


class _Exchanges(Record):
    a: Block
    pivots: Pointer
    count: Value
    undoes: Value


def exchange_rows(
    target: Target, request: Request, a: Block, pivots: Pointer, count: Value, undoes: Value | int = 0
) -> None:
    """Row i and row `pivots[i]`, for each i below `count` in turn, or from the last if it `undoes` them."""
    _share_out(target, request, _Exchanges.local(a=a, pivots=pivots, count=count, undoes=undoes))


@routine
def _share_out(target: Target, request: Request, work: _Exchanges) -> None:
    size, columns = target.format.size, work.a.columns
    cycles = work.count * columns * select(work.a.matrix.column_step == size, size, 64) // 16
    tasks, threads = ceil_div(columns * size, _BYTES_OF_A_ROW), threads_for(cycles, request.settings.threads)
    run_tasks(_exchange.pointer(target), work.pointer, tasks, threads, request.outcome)


@routine
def _exchange(target: Target, work: _Exchanges, task: Value) -> None:
    """The pool's task: some of the columns."""
    work, size = work.private(), target.format.size
    a, count, first = work.a.matrix, work.count, task * (_BYTES_OF_A_ROW // size)
    stop = minimum(first + _BYTES_OF_A_ROW // size, work.a.columns)
    single, vectors = (Vectors(size, lanes, integer=True) for lanes in (1, target.isa.vector_bytes // size))

    def rows(number: Value) -> tuple[Value, Value]:
        row = select(work.undoes != 0, count - 1 - number, number)
        return row, work.pivots.to(INDEX)[row]

    def swap(kind: Vectors, row: Value, other: Value, column: Value) -> None:
        x, y = kind.load(a.at(row, column)), kind.load(a.at(other, column))
        kind.store(a.at(row, column), y)
        kind.store(a.at(other, column), x)

    with either(a.column_step == size) as (by_rows, by_columns):
        with by_rows, loop(count) as number:
            (row, other), in_vectors = rows(number), stop - (stop - first) % vectors.lanes
            with when(row != other):
                with loop(in_vectors, first, step=vectors.lanes) as j:
                    swap(vectors, row, other, j)
                with loop(stop, in_vectors) as j:
                    swap(single, row, other, j)
        with by_columns:
            in_groups = stop - (stop - first) % _COLUMNS_AT_ONCE
            for start, end, together in ((first, in_groups, _COLUMNS_AT_ONCE), (in_groups, stop, 1)):
                with loop(end, start, step=together) as j, loop(count) as number:
                    row, other = rows(number)
                    for column in range(together):
                        swap(single, row, other, j + column)
