"""The loops round a direct kernel: blocks of B that stay in the cache, packed first if the plan says so."""

from tilewright.backends.cpu.direct.tiling import Work
from tilewright.backends.cpu.packing import Block
from tilewright.backends.cpu.records import Job
from tilewright.jit import Pointer, Value, call, loop, maximum, minimum, routine, select, spans
from tilewright.jit.interpreter import poll_signals
from tilewright.jit.scratch import scratch


def _sweep(job: Job, task: Value, panels: Pointer | None) -> None:
    program, shape, running = job.program, job.program.shape, job.outcome.running
    region = program.region(task)
    work = Work.local(shape=shape, tile_step=program.b.tile_step, chunk=program.chunk, alpha=job.alpha)
    work.ahead = program.b.ahead
    if panels:
        work.shape.b.update(
            offset=panels.address, step=0, row_step=program.b.row_step, column_step=program.b.column_step
        )
    # One call of the kernel takes the whole batch, unless each product's B must be packed.
    at_once = select(shape.b.step == 0, program.batch, 1) if panels else program.batch
    with spans(region.stop - region.first, at_once, running) as (done, count):
        a, b, c = job.matrices(region.first + done)
        k = program.depth(region.first + done)
        with spans(region.columns, program.nc, running) as (j, columns):
            with loop(maximum(k, 1), step=program.kc, only_while=running) as p:  # k = 0 still writes zeros
                depth, left = minimum(k - p, program.kc), region.left + j
                work.shape.update(count=count, m=region.rows, k=depth, n=columns)
                work.shape.a.offset, work.shape.c.offset = a.at(region.top, p).address, c.at(region.top, left).address
                work.beta = select(p == 0, job.beta, 1)
                if panels:
                    block = Block.local(source=b.starting_at(p, left).transposed(), lines=columns, depth=depth)
                    call(program.b.copy, block.update(panels=panels, panel_step=program.b.panel_step))
                else:
                    work.shape.b.offset = b.at(p, left).address
                call(program.kernels.whole, work)
                poll_signals(job.outcome)


@routine
def sweep_region(packs: bool, job: Job, task: Value) -> None:
    """The pool's task: one region of C, in each product of one batch."""
    if packs:
        with scratch(job.program.workspace, job.outcome) as panels:
            _sweep(job, task, panels)
    else:
        _sweep(job, task, None)
