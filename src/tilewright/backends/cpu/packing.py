"""Copy lines of a matrix into panels, so that the micro-kernel reads memory in order whatever the strides.

The source has one row for each line: it is a block of A, or the transpose of a block of B. A last panel that
is not full repeats its last line. Zeros would do for the result, but 0 * inf would raise a false flag.
"""

import math
from dataclasses import replace

from tilewright.backends.cpu.records import Matrix
from tilewright.backends.cpu.tiles import Order, Panel
from tilewright.jit import (
    Pointer,
    Record,
    Value,
    either,
    interleave,
    loop,
    minimum,
    routine,
    select,
    spans,
    when,
)
from tilewright.jit.system import CACHE_LINE

_STEPS_AT_ONCE = 8  # source runs that are read side by side, and also how far ahead they are prefetched


class Block(Record):
    """Lines to pack, and where their panels go."""

    source: Matrix
    lines: Value
    depth: Value
    panels: Pointer
    panel_step: Value


class _Packer:
    def __init__(self, panel: Panel, block: Block) -> None:
        self.panel, self.block = panel, (block := block.private())
        self.source, self.lines, self.depth = block.source, block.lines, block.depth

    def pack(self, order: Order) -> None:
        {Order.ROWS: self.transpose_runs, Order.COLUMNS: self.copy_runs, Order.SCATTERED: self.copy_elements}[order]()

    def target(self, first_line: Value) -> Pointer:
        return self.panel.elements(self.block.panels + first_line // self.panel.width * self.block.panel_step)

    def line(self, number: Value) -> Pointer:
        return self.source.at(minimum(number, self.lines - 1), 0)

    def copy_runs(self) -> None:
        """The lines of one step are neighbours already: copy them, a few steps at a time across all panels."""
        panel, vectors = self.panel, self.panel.vectors
        ahead = self.source.column_step * _STEPS_AT_ONCE
        with spans(self.depth, _STEPS_AT_ONCE) as (start, steps), spans(self.lines, panel.width) as (first, lines):
            target = self.target(first)
            with either(lines == panel.width) as (full, partial):
                with full, loop(start + steps, start) as k:
                    run = panel.elements(self.source.at(first, k))
                    for offset in range(0, panel.width * panel.size, CACHE_LINE):
                        run.plus_bytes(ahead + offset).prefetch()
                    row = {offset: vectors.load(run + offset) for offset in panel.vector_offsets}
                    for offset, values in row.items():
                        vectors.store(target + k * panel.width + offset, values)
                with partial, loop(start + steps, start) as k:
                    run = panel.elements(self.source.at(first, k))
                    last = vectors.broadcast(run + (lines - 1))
                    with loop(panel.width, step=vectors.lanes) as j:
                        mask = vectors.first(lines - j)
                        values = select(mask, vectors.load(run + j, mask), last)
                        vectors.store(target + k * panel.width + j, values)

    def transpose_runs(self) -> None:
        """Each line is a run: load one vector from each of several lines, and transpose those in registers."""
        panel, registers, group = self.panel, self.panel.registers, self.panel.vectors.lanes
        registers = registers if group == panel.width else panel.vectors
        whole = self.depth - self.depth % registers.lanes
        with loop(self.lines, step=panel.width) as first, loop(panel.width, step=group) as offset:
            target = self.target(first) + offset
            runs = [panel.elements(self.line(first + offset + line)) for line in range(group)]
            ahead = self.source.row_step * group

            def transpose(k: Value, steps: Value | None = None) -> None:
                mask = None if steps is None else registers.first(steps)
                for run in runs:
                    (run + k).plus_bytes(ahead).prefetch()
                for index, values in enumerate(interleave([registers.load(run + k, mask) for run in runs])):
                    start = index * max(panel.width, registers.lanes)
                    mask = None if steps is None else registers.first(steps * panel.width - start)
                    registers.store(target + k * panel.width + start, values, mask)

            with loop(whole, step=registers.lanes) as k:
                transpose(k)
            with when(whole < self.depth):
                transpose(whole, self.depth - whole)

    def copy_elements(self) -> None:
        """Any strides: one element at a time, following the shorter stride as the two methods above do."""
        panel, single, group = self.panel, replace(self.panel.vectors, lanes=1), math.gcd(self.panel.width, 4)
        step = self.source.column_step
        across = abs(self.source.row_step) < abs(step)
        length = select(across, _STEPS_AT_ONCE, self.depth + 1)
        ahead = select(across, step * _STEPS_AT_ONCE, self.source.row_step * group)
        with loop(self.depth, step=length) as strip, loop(self.lines, step=panel.width) as first:
            target, stop = self.target(first), minimum(strip + length, self.depth)
            with loop(panel.width, step=group) as offset:
                lines = [self.line(first + offset + line) for line in range(group)]
                with loop(stop, strip) as k:
                    (lines[0] + (k * step + ahead)).prefetch()
                    for index, line in enumerate(lines):
                        single.store(target + k * panel.width + offset + index, single.load(line + k * step))


@routine
def pack(panel: Panel, order: Order, block: Block) -> None:
    """Fill the block's panels from its source."""
    _Packer(panel, block).pack(order)


@routine
def pack_exact(panel: Panel, order: Order, depth: int, steps: tuple[int, int], block: Block) -> None:
    """The same for blocks of one depth and with known steps, which needs no masks along k and fewer shuffles."""
    block = block.private().update(depth=depth)
    block.source.update(row_step=steps[0], column_step=steps[1])
    _Packer(panel, block).pack(order)
