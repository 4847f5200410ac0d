"""Finish a symmetric product by copying its upper triangle onto the lower, which makes the symmetry exact."""

from tilewright.cpu.records import Job
from tilewright.jit import Value, Vectors, loop, minimum, routine

STRIP = 16  # rows of the upper triangle, which become a cache line or more in each row of the lower


@routine
def mirror(size: int, job: Job, task: Value) -> None:
    """The pool's task: one region, which is a strip of rows."""
    region, single = job.program.region(task), Vectors(size, 1, integer=True)
    with loop(region.stop, region.first) as number:
        c = job.matrices(number)[2]
        with loop(job.program.shape.n, region.top) as j, loop(minimum(region.top + region.rows, j), region.top) as i:
            single.store(c.at(j, i), single.load(c.at(i, j)))
