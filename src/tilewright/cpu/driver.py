"""The loops round the micro-kernel, as in BLIS but for row-major C.

C is cut into regions, and each task computes one with buffers of its own, so threads never wait for each other.

    for each step of the schedule (just one, unless it is Strassen's)
        for each slice of kc steps of k
            for each block of nc columns:     pack B, which stays in the L2 cache
                for each panel of mr rows:    pack A, the first time round
                    for each panel of nr columns:   multiply the panels, add the tile into C

Every entry of C is summed in the same order whichever region holds it, so the thread count changes no bit.
"""

import ctypes

from tilewright.cpu import findings, paths
from tilewright.cpu.classical import Panels
from tilewright.cpu.packing import Block
from tilewright.cpu.records import Job, Matrix, Packing
from tilewright.cpu.strassen import MAX_LEVELS, Step, Terms
from tilewright.cpu.tiles import Order, Tile
from tilewright.cpu.update import Target
from tilewright.jit import (
    INDEX,
    Pointer,
    Value,
    Variable,
    call,
    loop,
    maximum,
    minimum,
    routine,
    select,
    spans,
    stack_array,
    when,
)
from tilewright.jit.interpreter import GAVE_UP, poll_signals
from tilewright.jit.scratch import scratch
from tilewright.jit.system import CACHE_LINE


class _Region:
    """Writes the loops for one region of C. Matrices start at the region's first row and column."""

    def __init__(self, tile: Tile, order: Order, job: Job, workspace: Pointer, task: Value) -> None:
        self.tile, self.order, self.job, self.program, self.workspace = tile, order, job, job.program, workspace
        program, shape = job.program, job.program.shape
        across = (shape.n + program.region_columns - 1) // program.region_columns
        down = (shape.m + program.region_rows - 1) // program.region_rows
        self.top = task // across % down * program.region_rows
        self.left = task % across * program.region_columns
        self.rows = minimum(shape.m - self.top, program.region_rows)
        self.columns = minimum(shape.n - self.left, program.region_columns)
        self.first_product = task // (across * down) * program.batch
        self.tiles, self.paired = Variable(0), Variable(0)

    def multiply_batch(self) -> None:
        job, program, shape = self.job, self.program, self.program.shape
        with loop(
            minimum(self.first_product + program.batch, shape.count), self.first_product, only_while=job.outcome.running
        ) as number:
            a = shape.a.matrix(job.a, number).starting_at(self.top, 0)
            b = shape.b.matrix(job.b, number).starting_at(0, self.left)
            c = shape.c.matrix(job.c, number).starting_at(self.top, self.left)
            with loop(program.steps) as index:
                self.multiply(Step(program.schedule + index * ctypes.sizeof(Step.layout)), a, b, c)
        paths.count(self.tiles, self.paired, in_strassen=program.steps > 1)

    def multiply(self, step: Step, a: Matrix, b: Matrix, c: Matrix) -> None:
        program, shape, tile = self.program, self.program.shape, self.tile
        running = self.job.outcome.running
        packed_b = self.workspace + program.b_offset + program.b.header
        with loop(maximum(shape.k, 1), step=program.kc, only_while=running) as p:  # k = 0 still writes zeros
            depth = minimum(shape.k - p, program.kc)
            with spans(self.columns, program.nc, running) as (j, width):
                self.pack(program.b, tile.nr, step.b, b.starting_at(p, j), width, depth, packed_b, is_b=True)
                with spans(self.rows, program.rows_at_once) as (i, height):
                    kept = select(self.columns > program.nc, i // tile.mr, 0)  # with one block of B, A is used once
                    packed_a = self.workspace + program.a_offset + program.a.header + kept * program.a.panel_step
                    with when(j == 0):
                        self.pack(program.a, tile.mr, step.a, a.starting_at(i, p), height, depth, packed_a, is_b=False)
                    self.multiply_blocks(packed_a, packed_b, depth, step.c, c.starting_at(i, j), height, width, p == 0)
                poll_signals(self.job.outcome)

    def pack(
        self,
        packing: Packing,
        width: int,
        terms: Terms,
        source: Matrix,
        lines: Value,
        depth: Value,
        panels: Pointer,
        is_b: bool,
    ) -> None:
        shape = self.program.shape
        block = Block.local(lines=lines, depth=depth, panels=panels, panel_step=packing.panel_step)
        with terms.each() as (number, term):
            if is_b:
                block.source = source.starting_at(term.row * shape.k, term.column * shape.n).transposed()
            else:
                block.source = source.starting_at(term.row * shape.m, term.column * shape.k)
            block.sign = term.sign
            call(Pointer.at(select(number == 0, packing.copy.address, packing.add.address)), block)
        with loop(lines, step=width) as line:
            findings.forget(panels + line // width * packing.panel_step)

    def multiply_blocks(
        self, a: Pointer, b: Pointer, depth: Value, terms: Terms, c: Matrix, height: Value, width: Value, first: Value
    ) -> None:
        job, program, tile = self.job, self.program, self.tile
        targets = stack_array(INDEX, Target.words * 2**MAX_LEVELS)  # of the current tile, in each block of C
        origins = stack_array(INDEX, 2**MAX_LEVELS)
        with terms.each() as (number, term):
            origins[number] = c.at(term.row * program.shape.m, term.column * program.shape.n).address
            beta = select(first & (term.first != 0), job.beta, 1)
            Target(targets + number * Target.words).update(c=c, alpha=job.alpha * term.sign, beta=beta)
        count, panels = terms.count, Panels.local(depth=depth, result=self.workspace)
        with spans(height, tile.mr) as (i, rows):
            panels.a = a + i // tile.mr * program.a.panel_step
            panels.update(b=b, upcoming=panels.a + (program.a.panel_step - program.a.header))
            kernels = program.kernels.pointer.to(INDEX) + select(rows < tile.mr, 2, 0)
            with spans(width, tile.nr) as (j, columns):
                offset = i * c.row_step + j * c.column_step
                with loop(count) as number:
                    self.prefetch(Pointer.at(origins[number] + offset), c)
                self.paired.add(call(Pointer.at(kernels[select(columns < tile.nr, 1, 0)]), panels, returns=INDEX))
                self.tiles.add(1)
                with loop(count) as number:
                    target = Target(targets + number * Target.words).update(rows=rows, columns=columns)
                    target.c.data = Pointer.at(origins[number] + offset)
                    with when(call(program.update_tile, self.workspace, target, returns=INDEX) != 0):
                        job.outcome.fail(GAVE_UP)
                panels.update(b=panels.b + program.b.panel_step, upcoming=panels.upcoming + depth * tile.prefetch_rate)

    def prefetch(self, corner: Pointer, c: Matrix) -> None:
        """Start to fetch a tile of C, which is needed only after the micro-kernel."""
        tile, step = (self.tile.transposed, c.column_step) if self.order is Order.COLUMNS else (self.tile, c.row_step)
        for _ in range(tile.mr):
            for offset in (*range(0, tile.nr * tile.size, CACHE_LINE), tile.nr * tile.size - 1):
                (corner + offset).prefetch()
            corner += step


@routine
def multiply_region(tile: Tile, order: Order, job: Job, task: Value) -> None:
    """The pool's task: one region of C, in each product of one batch. `order` is C's."""
    with scratch(job.program.workspace, job.outcome) as workspace:
        _Region(tile, order, job, workspace, task).multiply_batch()
