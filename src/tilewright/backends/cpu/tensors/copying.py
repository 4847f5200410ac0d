"""Copy a box of a tensor to or from a buffer, in whole vectors wherever the strides allow it.

A copy is a nest of loops, its *levels*, of which the first is the innermost.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.kernels import Family, Variant
from tilewright.backends.cpu.tiles import Content, Panel
from tilewright.jit import Pointer, Record, Value, Variable, call, either, interleave, loop, minimum, routine, when
from tilewright.jit.routines import this_routine
from tilewright.machine.instruction_sets import InstructionSet

KERNEL_LEVELS = 3  # that one call of the kernel loops over; it calls itself for any others


class Level(Record):
    length: Value
    source_step: Value
    target_step: Value

    def at(self, index: Value | int, source: Pointer, target: Pointer) -> tuple[Pointer, Pointer]:
        return source + self.source_step * index, target + self.target_step * index


def merge(levels: Pointer, count: Value) -> Value:
    """Join the levels that continue each other, drop those of length 1, and return how many are left.

    The list is then padded to the kernel's levels, so it needs room for that many more.
    """
    kept = Variable(0)
    with loop(count) as number, when((level := Level.element(levels, number).private()).length > 1):
        last, continues = Level.element(levels, kept - 1), Variable(0)
        with when(kept > 0):
            source, target = last.source_step * last.length, last.target_step * last.length
            continues.set((level.source_step == source) & (level.target_step == target))
        with either(continues != 0) as (joined, apart):
            with joined:
                last.length *= level.length
            with apart:
                Level.element(levels, kept).copy_of(level)
                kept.add(1)
    with loop(KERNEL_LEVELS, kept) as number:
        Level.element(levels, number).update(length=1, source_step=0, target_step=0)
    return kept


@contextmanager
def _vectors_along(level: Level, lanes: int) -> Iterator[Value]:
    """The last vector overlaps the one before it, which needs no mask."""
    with loop(level.length, step=lanes) as start:
        yield minimum(start, level.length - lanes)


@routine
def copy(panel: Panel, levels: Pointer, count: Value, source: Pointer, target: Pointer) -> None:
    """Runs are copied if both sides have them on the first level, and transposed if the target's are on the second."""
    vectors, size, lanes = panel.vectors, panel.size, panel.width
    single = replace(vectors, lanes=1)
    first, second, third = (Level.element(levels, number).private() for number in range(KERNEL_LEVELS))
    has_runs = (first.source_step == size) & (first.length >= lanes)
    with either(count > KERNEL_LEVELS) as (outer, inner):
        with outer, loop((last := Level.element(levels, count - 1)).length) as index:
            call(this_routine(), levels, count - 1, *last.at(index, source, target))
        with inner, loop(third.length) as index, either(has_runs & (first.target_step == size)) as (runs, others):
            with runs, loop(second.length) as j, _vectors_along(first, lanes) as i:
                read, written = second.at(j, *third.at(index, source, target))
                vectors.store(written + i * size, vectors.load(read + i * size))
            with others, either(has_runs & (second.target_step == size) & (second.length >= lanes)) as (tiles, rest):
                with tiles, _vectors_along(second, lanes) as j, _vectors_along(first, lanes) as i:
                    read, written = first.at(i, *second.at(j, *third.at(index, source, target)))
                    rows = [vectors.load(read + second.source_step * row) for row in range(lanes)]
                    for column, values in enumerate(interleave(rows)):
                        vectors.store(written + first.target_step * column, values)
                with rest, loop(second.length) as j, loop(first.length) as i:
                    read, written = first.at(i, *second.at(j, *third.at(index, source, target)))
                    single.store(written, single.load(read))


def lanes_of(size: int) -> int:
    """Wider vectors would not fit the short axes that tensors often have."""
    return min(32 // size, 8)


@Family
def COPY(format: Format, isa: InstructionSet) -> Variant:
    return copy, Panel(isa, format.size, min(lanes_of(format.size), isa.vector_bytes // format.size), Content.INTEGER)
