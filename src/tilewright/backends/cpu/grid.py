"""Cut a product, whose method is chosen, into tasks for the threads. No cut that depends on them changes a bit."""

from tilewright.backends.cpu.cost_model import SHALLOW, Method, Outline, real, threads_for, total_cycles, whole
from tilewright.backends.cpu.counting import ceil_div, even_size, round_up
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.plans import Grid
from tilewright.backends.cpu.records import WHOLE, Shape
from tilewright.jit import FLOAT64, Value, Variable, constant, either, loop, maximum, quickly_compiled, select, when

_TASK_CYCLES = 400_000  # that a batch of small products should take


def share_out(format: Format, outline: Outline, method: Method, most_rows: Value, threads: Value, grid: Grid) -> None:
    """Fill in the grid, but for its task and its workspace. A region has at most about `most_rows` rows."""
    _share_out(
        outline, method, total_cycles(format, outline.shape, method, outline.shape.count), most_rows, threads, grid
    )


@quickly_compiled
def _share_out(outline: Outline, method: Method, cycles: Value, most_rows: Value, threads: Value, grid: Grid) -> None:
    shape, threads = outline.shape, threads_for(cycles, threads)
    count, m, n, nr, most_columns = shape.count, shape.m, shape.n, method.nr, method.most_columns
    fewest_strips = ceil_div(m, maximum(most_rows, 1))
    with either((outline.triangle != WHOLE) & (count < threads)) as (triangle, rectangle):
        with triangle:
            strips = round_up(fewest_strips, 2 * ceil_div(threads, count))
            grid.update(region_rows=round_up(ceil_div(m, strips), method.mr), region_columns=round_up(n, nr))
        with rectangle:
            _choose_regions(shape, method, fewest_strips, threads, grid)

    rows, columns = grid.region_rows, grid.region_columns
    regions = ceil_div(m, rows) * ceil_div(n, columns)
    batch = select(regions == 1, even_size(ceil_div(count, threads), whole(real(count) * _TASK_CYCLES / cycles)), 1)
    grid.update(shape=shape, triangle=outline.triangle, batch=batch, kc=method.kc)
    grid.nc = even_size(columns, select(most_columns >= n, most_columns + nr - 1, most_columns), nr)
    grid.launch.update(algorithm=method.algorithm, tasks=regions * ceil_div(count, batch), threads=threads)


def _choose_regions(shape: Shape, method: Method, fewest_strips: Value, threads: Value, grid: Grid) -> None:
    """The cut of C that lets the slowest thread finish first."""
    count, m, n = shape.count, shape.m, shape.n
    # Reading a line costs as much as computing some entries. A shallow product is mostly the writing of C, which
    # suffers when threads share the cache lines in each row.
    row_cost, least = select(shape.k > SHALLOW, 24, 400), Variable(constant(float("inf"), FLOAT64))
    with loop(select(threads > 1, threads + 1, 1)) as trial:  # The first trial leaves the threads out of account.
        across = maximum(trial, 1)
        down = round_up(fewest_strips, select(trial == 0, 1, threads // across))
        rows, columns = round_up(ceil_div(m, down), method.mr), round_up(ceil_div(n, across), method.nr)
        turns = ceil_div(count * ceil_div(m, rows) * ceil_div(n, columns), threads)
        cost = turns * (real(rows) * (columns + row_cost) + 12 * columns)
        with when(cost < least):
            least.set(cost)
            grid.update(region_rows=rows, region_columns=columns)
