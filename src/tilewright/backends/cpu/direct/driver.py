"""The loops round a direct kernel: blocks of B that stay in the cache, packed first if the plan says so."""

from tilewright.backends.cpu.packing import Block
from tilewright.backends.cpu.plans import DirectPlan, Work
from tilewright.backends.cpu.records import Job
from tilewright.jit import Pointer, Value, call, loop, maximum, minimum, routine, select, spans
from tilewright.jit.scratch import scratch


def _sweep(job: Job, task: Value, panels: Pointer | None) -> None:
    plan, operands, running = DirectPlan(job.plan), job.operands, job.outcome.running
    grid, shape = plan.grid, plan.grid.shape
    region, work = grid.region(task), Work.of(shape, operands).following(plan)
    if panels:
        work.update(b=panels).shape.b = plan.packed_b
    # One call of the kernel takes the whole batch, unless each product's B must be packed.
    at_once = select(shape.b.step == 0, grid.batch, 1) if panels else grid.batch
    with spans(region.stop - region.first, at_once, running) as (done, count):
        a, b, c = shape.matrices(operands, region.first + done)
        k = grid.depth(region.first + done)
        with spans(region.columns, grid.nc, running) as (j, columns):
            with loop(maximum(k, 1), step=grid.kc, only_while=running) as p:  # k = 0 still writes zeros
                depth, left = minimum(k - p, grid.kc), region.left + j
                work.shape.update(count=count, m=region.rows, k=depth, n=columns)
                work.update(a=a.at(region.top, p), c=c.at(region.top, left))
                work.beta = select(p == 0, operands.beta, 1)
                if panels:
                    block = Block.local(source=b.starting_at(p, left).transposed(), lines=columns, depth=depth)
                    call(plan.pack_b, block.update(panels=panels, panel_step=plan.panel_step))
                else:
                    work.b = b.at(p, left)
                call(plan.kernel, work)
                job.outcome.poll()


@routine
def sweep_region(packs: bool, job: Job, task: Value) -> None:
    """The pool's task: one region of C, in each product of one batch."""
    if packs:
        with scratch(DirectPlan(job.plan).grid.workspace, job.outcome, job.reserve) as panels:
            _sweep(job, task, panels)
    else:
        _sweep(job, task, None)
