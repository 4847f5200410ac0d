"""A kernel for one shape of tiny matrix, whose vectors run across the stack.

Several neighbouring products are loaded whole. For each k, one shuffle brings a[i, k] to the lane of every c[i, j],
another brings b[k, j], and one multiply-add does that step of them all. The order of the sums is the direct kernel's.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.backends.cpu.counting import round_up
from tilewright.backends.cpu.direct.writing import Column, write_columns
from tilewright.backends.cpu.formats import Format, Lanes
from tilewright.backends.cpu.plans import Work
from tilewright.jit import Pointer, Value, Variable, constant, loop, routine, shuffle
from tilewright.machine.instruction_sets import InstructionSet


class Layout(NamedTuple):
    """The steps of one operand, in elements."""

    stack: int
    row: int
    column: int


@dataclass(frozen=True)
class StackKernel:
    """C's matrices must lie row by row without a gap."""

    isa: InstructionSet
    format: Format
    m: int
    k: int
    n: int
    a: Layout
    b: Layout
    group: int  # the products that are done together


def _gathered(source: Pointer, lanes: Lanes, places: list[int]) -> list[Value]:
    """The elements at `places`, a vector at a time, from one load that reaches no further than they do."""
    first, span = min(places), max(places) - min(places) + 1
    window = replace(lanes.stored, lanes=round_up(span, lanes.count))
    values = window.load(source + first * window.size, window.first(constant(span)) if span < window.lanes else None)
    return [
        lanes.widen(shuffle(values, [place - first for place in places[start : start + lanes.count]]))
        for start in range(0, len(places), lanes.count)
    ]


def _multiply_group(batch: StackKernel, work: Work, first: Value, count: int) -> None:
    size = batch.format.size
    lanes = Lanes(batch.isa, batch.format, batch.isa.vector_bytes // batch.format.sum_size)
    a, b, c = (matrix.data for matrix in work.matrices(first))
    entries = [(number, i, j) for number in range(count) for i in range(batch.m) for j in range(batch.n)]
    for start in range(0, len(entries), lanes.count):
        real = entries[start : start + lanes.count]
        chosen = real + real[-1:] * (lanes.count - len(real))  # spare lanes repeat the last entry, and its flags
        in_a = [p * batch.a.stack + i * batch.a.row + k * batch.a.column for k in range(batch.k) for p, i, _ in chosen]
        in_b = [p * batch.b.stack + k * batch.b.row + j * batch.b.column for k in range(batch.k) for p, _, j in chosen]
        left, right, total = _gathered(a, lanes, in_a), _gathered(b, lanes, in_b), Variable(lanes.sums.full(0))
        for x, y in zip(left, right, strict=True):
            total.set(lanes.multiply_add(x, y, total))
        write_columns(lanes, work.alpha, work.beta, [Column(len(real), [(c + start * size, total)])])


@routine
def multiply_stack(batch: StackKernel, work: Work) -> None:
    work = work.private()
    whole = work.shape.count - work.shape.count % batch.group
    with loop(whole, step=batch.group) as first:
        _multiply_group(batch, work, first, batch.group)
    if batch.group > 1:
        with loop(work.shape.count, whole) as number:
            _multiply_group(batch, work, number, 1)
