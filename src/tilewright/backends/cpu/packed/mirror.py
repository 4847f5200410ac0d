"""Finish a symmetric product by copying its upper triangle onto the lower, which makes the symmetry exact."""

from tilewright.backends.cpu.records import Job
from tilewright.backends.cpu.tiles import Panel
from tilewright.jit import Value, Vectors, interleave, loop, minimum, routine, select

STRIP = 64  # rows of the upper triangle, which become a few cache lines in each row of the lower


@routine
def mirror(panel: Panel, job: Job, task: Value) -> None:
    """The pool's task: one region, which is a strip of rows. Squares of it are transposed in registers."""
    region, n, single = job.program.region(task), job.program.shape.n, Vectors(panel.size, 1, integer=True)
    top, bottom, vectors, side = region.top, region.top + region.rows, panel.vectors, panel.vectors.lanes
    with loop(region.stop, region.first) as number:
        c = job.matrices(number)[2]
        by_rows = c.column_step == panel.size
        apart = select(by_rows, c.row_step, c.column_step)
        squared = select(by_rows | (c.row_step == panel.size), n - (n - bottom) % side, bottom)
        with loop(squared, bottom, step=side) as j, loop(bottom, top, step=side) as i:
            lines = interleave([vectors.load(c.at(i, j) + apart * line) for line in range(side)])
            for line, values in enumerate(lines):
                vectors.store(c.at(j, i) + apart * line, values)
        for start, stop in ((top, bottom), (squared, n)):
            with loop(stop, start) as j, loop(minimum(bottom, j), top) as i:
                single.store(c.at(j, i), single.load(c.at(i, j)))
