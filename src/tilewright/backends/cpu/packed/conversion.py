"""Pack the formats that the micro-kernels do not multiply as they are stored.

The bits are packed as they stand, and each panel is then rewritten in place, from its end, since it may grow.

- float16 widens to float32.
- Narrow integers fold two or four steps of k into each lane, for the CPU's dot-product instructions.
- A complex product becomes a real one of twice the depth and width (Van Zee's "1m" method): each element of A is
  the row [re, im], and each of B is the block [[re, im], [-im, re]]. That takes all four real products, so each
  component of the result is as accurate as a real sum.
"""

from typing import Literal

from tilewright.backends.cpu.formats import Format, Lanes, alternating
from tilewright.backends.cpu.packing import Block, pack
from tilewright.backends.cpu.tiles import Content, Order, Panel
from tilewright.jit import BYTE, FLOAT64, Pointer, Real, Value, Vectors, constant, loop, routine, shuffle

Side = Literal["a", "b"]


def needs_conversion(format: Format, side: Side, order: Order) -> bool:
    return format.part_size < 4 or (format.kind == "c" and (side, order) != ("a", Order.ROWS))


def _rewrite(panel: Panel, format: Format, side: Side, source: Pointer, target: Pointer, sign: Real) -> None:
    """One step of a complex panel, which becomes two, or the steps that make one of any other."""
    width, fold = panel.width, panel.content.fold
    if format.kind == "c":
        vectors = Vectors(panel.size, 2 * width if side == "a" else width)
        pairs = vectors.load(source) * alternating(vectors, constant(1, FLOAT64), sign)
        if side == "a":
            both = shuffle(pairs, [*range(0, 2 * width, 2), *range(1, 2 * width, 2)])
        else:
            both = shuffle(
                pairs, [*range(width), *(lane - 1 if lane % 2 else width + lane + 1 for lane in range(width))], -pairs
            )
        Vectors(panel.size, 2 * width).store(target, both)
    elif fold == 1:
        lanes = Lanes(panel.isa, format, width)
        lanes.sums.store(target, lanes.load(source))
    else:
        steps, folded = Vectors(format.size, fold * width, True), Vectors(panel.size // fold, fold * width, True)
        values = shuffle(steps.load(source), [step * width + line for line in range(width) for step in range(fold)])
        folded.store(target, (values != 0 if format.kind == "b" else values).convert(folded.type))


@routine
def pack_converted(panel: Panel, format: Format, side: Side, order: Order, block: Block) -> None:
    """As `pack`. A complex block comes with the lines, depth and steps of the real matrix that it stands for."""
    raw, line_parts = block.private(), format.parts if side == "b" else 1
    raw.update(lines=block.lines // line_parts, depth=block.depth // format.parts)
    raw.source.update(row_step=block.source.row_step * line_parts, column_step=block.source.column_step * format.parts)
    width, fold = panel.width // line_parts, panel.content.fold
    pack(Panel(panel.isa, format.size, width, Content.INTEGER), order, False, raw)

    groups: Value = (raw.depth + (fold - 1)) // fold
    step_bytes = width * format.size
    with loop(raw.lines, step=width) as first:
        elements = block.panels + first // width * block.panel_step
        with loop(groups * (fold * step_bytes), raw.depth * step_bytes) as byte:
            elements.to(BYTE)[byte] = 0
        with loop(groups) as done:
            group = groups - 1 - done
            target = elements + group * (format.parts * panel.width * panel.size)
            _rewrite(panel, format, side, elements + group * (fold * step_bytes), target, raw.imaginary_sign)
