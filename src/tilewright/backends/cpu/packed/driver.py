"""The loops round the micro-kernel, as in BLIS but for row-major C.

C is cut into regions, and each task computes one with buffers of its own, so threads never wait for each other.

    for each slice of kc steps of k
        for each block of nc columns:     pack B, which stays in the L2 cache
            for each panel of mr rows:    pack A, the first time round
                for each panel of nr columns:   multiply the panels, add the tile into C

Every entry of C is summed in the same order whichever region holds it, so the thread count changes no bit.
"""

from tilewright.backends.cpu.counting import round_up
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.packed import panel_statistics, tile_counts, verdicts
from tilewright.backends.cpu.packed.classical import Panels
from tilewright.backends.cpu.packed.update import Target
from tilewright.backends.cpu.packing import Block
from tilewright.backends.cpu.plans import PackedPlan, Packing
from tilewright.backends.cpu.records import LOWER, UPPER, Job, Matrix, columns_in
from tilewright.backends.cpu.tiles import Order, Tile
from tilewright.jit import INDEX, Pointer, Value, Variable, call, loop, maximum, minimum, routine, select, when
from tilewright.jit.scratch import scratch
from tilewright.jit.system import CACHE_LINE

Span = tuple[Value, Value]  # a start and a stop


def pack_panels(packing: Packing, width: int, source: Matrix, lines: Value, depth: Value, panels: Pointer) -> None:
    """Each panel takes `width` rows of the source."""
    block = Block.local(source=source, lines=lines, depth=depth, panels=panels, panel_step=packing.panel_step)
    call(packing.copy, block)
    with loop(lines, step=width) as line:
        panel_statistics.forget(panels + line // width * packing.panel_step)


class _Loops:
    """Writes the loops for one region of C.

    To the micro-kernel, the real and the imaginary parts of a complex row or column are two neighbouring lines.
    So its tile covers half as many rows and columns of C, and holds the four real products of each entry.
    """

    def __init__(self, tile: Tile, format: Format, order: Order, job: Job, workspace: Pointer, task: Value) -> None:
        self.tile, self.format, self.order = tile, format, order
        self.mr, self.nr = tile.mr // format.parts, tile.nr // format.parts
        self.job, self.plan, self.workspace = job, PackedPlan(job.plan), workspace
        self.region, self.triangle = self.plan.grid.region(task), self.plan.grid.triangle
        self.tiles, self.paired = Variable(0), Variable(0)

    def multiply_batch(self) -> None:
        job, plan, region = self.job, self.plan, self.region
        with loop(region.stop, region.first, only_while=job.outcome.running) as number:
            a, b, c = plan.grid.shape.matrices(job.operands, number)
            self.multiply(a, b, c, plan.grid.depth(number))
        tile_counts.count(self.tiles, self.paired, in_strassen=plan.is_in_strassen != 0)

    def clipped(self, rows: Span, columns: Span) -> Span:
        """Those of the columns, in whole tiles, in which some of the rows meet the triangle."""
        (top, bottom), (left, right), nr = rows, columns, self.nr
        return (
            select(self.triangle == UPPER, maximum(left, top // nr * nr), left),
            select(self.triangle == LOWER, minimum(right, round_up(bottom, nr)), right),
        )

    def multiply(self, a: Matrix, b: Matrix, c: Matrix, k: Value) -> None:
        plan, region, running = self.plan, self.region, self.job.outcome.running
        kc, nc, bottom = plan.grid.kc, plan.grid.nc, region.top + region.rows
        left, right = self.clipped((region.top, bottom), (region.left, region.left + region.columns))
        packed_b = plan.b.first_panel(self.workspace)
        with loop(maximum(k, 1), step=kc, only_while=running) as p:  # k = 0 still writes zeros
            depth = minimum(k - p, kc)
            with loop(right, left, step=nc, only_while=running) as j:
                width = minimum(right - j, nc)
                pack_panels(plan.b, self.nr, b.starting_at(p, j).transposed(), width, depth, packed_b)
                with loop(bottom, region.top, step=plan.rows_at_once) as i:
                    height = minimum(bottom - i, plan.rows_at_once)
                    kept = select(right - left > nc, (i - region.top) // self.mr, 0)  # for later blocks of B, if any
                    packed_a = plan.a.first_panel(self.workspace) + kept * plan.a.panel_step
                    with when(j == left):
                        pack_panels(plan.a, self.mr, a.starting_at(i, p), height, depth, packed_a)
                    rows, columns = (i, i + height), (j, j + width)
                    self.multiply_blocks(packed_a, packed_b, depth, c, rows, columns, first=p == 0)
                self.job.outcome.poll()

    def multiply_blocks(
        self, a: Pointer, b: Pointer, depth: Value, c: Matrix, rows: Span, columns: Span, first: Value
    ) -> None:
        job, plan, tile, mr, nr = self.job, self.plan, self.tile, self.mr, self.nr
        factors, parts = job.operands, self.format.parts
        target = Target.local(c=c, alpha=factors.alpha, beta=select(first, factors.beta, 1))
        if self.format.kind == "c":
            target.update(
                alpha_imaginary=factors.alpha_imaginary, beta_imaginary=select(first, factors.beta_imaginary, 0)
            )
            target.update(a_sign=plan.a.imaginary_sign, b_sign=plan.b.imaginary_sign)
        panels = Panels.local(depth=depth, result=self.workspace, survey=job.survey)
        fetched = depth // tile.content.fold * tile.prefetch_rate  # by each tile
        (top, bottom), left = rows, columns[0]
        with loop(bottom, top, step=mr) as i:
            height = minimum(bottom - i, mr)
            start, right = self.clipped((i, i + height), columns)
            panels.a = a + (i - top) // mr * plan.a.panel_step
            panels.b = b + (start - left) // nr * plan.b.panel_step
            panels.upcoming = panels.a + (plan.a.panel_step - plan.a.header)
            kernels = plan.kernels.pointer.to(INDEX) + select(height < mr, 2, 0)
            with loop(right, start, step=nr) as j:
                width = minimum(right - j, nr)
                target.update(rows=height, columns=width * parts).c.data = c.at(i, j)
                target.start, target.stop = columns_in(self.triangle, i, j * parts, parts)
                self.prefetch(target.c.data, c)
                verdict = call(Pointer.at(kernels[select(width < nr, 1, 0)]), panels, returns=INDEX)
                self.paired.add((verdict == verdicts.PAIRED).convert(INDEX))
                with when(job.verdicts.address != 0):
                    (job.verdicts.to(INDEX) + verdict).atomic("add", 1)
                self.tiles.add(1)
                call(plan.update_tile, self.workspace, target)
                panels.update(b=panels.b + plan.b.panel_step, upcoming=panels.upcoming + fetched)

    def prefetch(self, corner: Pointer, c: Matrix) -> None:
        """Start to fetch a tile of C, which is needed only after the micro-kernel."""
        tile, step = (self.tile.transposed, c.column_step) if self.order is Order.COLUMNS else (self.tile, c.row_step)
        run = tile.nr * self.format.part_size
        for _ in range(tile.mr // self.format.parts):
            for offset in (*range(0, run, CACHE_LINE), run - 1):
                (corner + offset).prefetch()
            corner += step


@routine
def multiply_region(tile: Tile, format: Format, order: Order, job: Job, task: Value) -> None:
    """The pool's task: one region of C, in each product of one batch. `format` and `order` are C's."""
    with scratch(PackedPlan(job.plan).grid.workspace, job.outcome, job.reserve) as workspace:
        _Loops(tile, format, order, job, workspace, task).multiply_batch()
