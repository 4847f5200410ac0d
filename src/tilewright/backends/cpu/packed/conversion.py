"""Pack the formats that the micro-kernels do not multiply as they are stored.

The bits are packed as they stand, and each panel is then rewritten in place, from its end, since it may grow.

- float16 widens to float32.
- Narrow integers fold two or four steps of k into each lane, for the CPU's dot-product instructions.

Floats that hold whole numbers become such integers too. They shrink, so they pass through a buffer instead.
"""

from tilewright.backends.cpu.formats import Format, Lanes
from tilewright.backends.cpu.packing import Block, pack
from tilewright.backends.cpu.tiles import Content, Order, Panel
from tilewright.jit import BYTE, Pointer, Value, Vectors, loop, routine, shuffle, spans, stack_array

_BUFFERED_STEPS = 64


def _rewrite(panel: Panel, format: Format, source: Pointer, target: Pointer) -> None:
    """The steps that make one step of the panel."""
    width, fold = panel.width, panel.content.fold
    if fold == 1:
        lanes = Lanes(panel.isa, format, width)
        lanes.sums.store(target, lanes.load(source))
    else:
        steps, folded = Vectors(format.size, fold * width, True), Vectors(panel.size // fold, fold * width, True)
        values = shuffle(steps.load(source), [step * width + line for line in range(width) for step in range(fold)])
        folded.store(target, (values != 0 if format.kind == "b" else values).convert(folded.type))


@routine
def pack_converted(panel: Panel, format: Format, order: Order, block: Block) -> None:
    """As `pack`."""
    pack(Panel(panel.isa, format.size, panel.width, Content.INTEGER), order, block)
    block, fold, step_bytes = block.private(), panel.content.fold, panel.width * format.size
    groups: Value = (block.depth + (fold - 1)) // fold
    with loop(block.lines, step=panel.width) as first:
        elements = block.panels + first // panel.width * block.panel_step
        with loop(groups * (fold * step_bytes), block.depth * step_bytes) as byte:
            elements.to(BYTE)[byte] = 0
        with loop(groups) as done:
            group = groups - 1 - done
            source, target = elements + group * (fold * step_bytes), elements + group * (panel.width * panel.size)
            _rewrite(panel, format, source, target)


@routine
def pack_whole_numbers(panel: Panel, format: Format, order: Order, block: Block) -> None:
    """As `pack`, from floats that all fit in 16 bits."""
    block, width = block.private(), panel.width
    floats, integers = Vectors(format.size, panel.vectors.lanes), panel.vectors
    buffer = stack_array(floats.element, (_BUFFERED_STEPS + 1) * width)
    with spans(block.depth, _BUFFERED_STEPS) as (start, steps), spans(block.lines, width) as (first, lines):
        piece = Block.local(source=block.source.starting_at(first, start), lines=lines, depth=steps)
        pack(Panel(panel.isa, format.size, width), order, piece.update(panels=buffer, panel_step=0))
        for offset in panel.vector_offsets:  # A step of zeros completes the last pair if the depth is odd.
            floats.store(buffer + steps * width + offset, floats.full(0))
        target = panel.elements(block.panels + first // width * block.panel_step) + start // 2 * width
        with loop(steps, step=2) as k:
            for offset in panel.vector_offsets:
                low, high = (
                    floats.load(buffer + (k + step) * width + offset).convert(integers.type) for step in (0, 1)
                )
                integers.store(target + k // 2 * width + offset, (low & 0xFFFF) | (high << 16))
