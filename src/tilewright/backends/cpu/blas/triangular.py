"""Solve with a triangular matrix, or multiply by one, in place.

The triangle is halved until it fits the L2 cache, which leaves most of the work to the engine. A *leaf* then runs as
in BLIS: the triangle is packed once, and each task takes panels of the right-hand sides through the L1 cache. A tile of
a panel first gets the product with the rows that are finished, and then the small triangle on the diagonal, all in
registers. Every column is computed alike, so the thread count changes no bit.
"""

from typing import NamedTuple

from tilewright.backends.cpu import packing, tuning
from tilewright.backends.cpu.blas.blocks import Block, Factor, Target, multiply
from tilewright.backends.cpu.copying import copy_matrix
from tilewright.backends.cpu.cost_model import real, threads_for, whole
from tilewright.backends.cpu.counting import ceil_div, round_up
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.kernels import Request
from tilewright.backends.cpu.numbers import Numbers, Parts, PartsVariable
from tilewright.backends.cpu.records import LOWER, Matrix, other_triangle
from tilewright.backends.cpu.tiles import Content, Order, Panel
from tilewright.jit import (
    BYTE,
    Pointer,
    Record,
    Value,
    call,
    either,
    loop,
    maximum,
    minimum,
    return_,
    routine,
    select,
    spans,
    stack_array,
    when,
)
from tilewright.jit.pool import run_tasks
from tilewright.jit.routines import this_routine
from tilewright.jit.stopwatch import kernel_phase
from tilewright.jit.system import c_call
from tilewright.machine.instruction_sets import InstructionSet

_LEAF = 256  # real rows, whose panel fills most of the L1 cache
_LEAST_LEAF, _PANELS_IN_A_TASK = 32, 4
BUFFER_BYTES = _LEAF * (_LEAF + 8) * 8


class Triangle(Record):
    block: Block
    triangle: Value  # UPPER or LOWER
    is_unit: Value  # whether the diagonal is taken to be ones, and not read

    def transposed(self, conjugates: Value | bool = False) -> "Triangle":
        return self.private().update(block=self.block.transposed(conjugates), triangle=other_triangle(self.triangle))

    def halves(self) -> "Halves":
        side, is_lower = self.block.rows, self.triangle == LOWER
        upper_half = round_up(side // 2, 16)
        early, late = select(is_lower, 0, upper_half), select(is_lower, upper_half, 0)
        early_side = select(is_lower, upper_half, side - upper_half)
        first, second = (
            self.private().update(block=self.block.part(top, top, rows, rows))
            for top, rows in ((early, early_side), (late, side - early_side))
        )
        return Halves(first, self.block.part(late, early, side - early_side, early_side), second, early, late)


class Halves(NamedTuple):
    """In a solve, the early rows depend on no others: the top of a lower triangle, or the bottom of an upper."""

    early: Triangle
    between: Block  # the late rows of the early columns
    late: Triangle
    early_top: Value
    late_top: Value


class _Leaf(Record):
    t: Triangle
    b: Block
    alpha: Factor
    packed: Pointer


class _Kernel(NamedTuple):
    format: Format
    isa: InstructionSet
    solves: bool

    @property
    def numbers(self) -> Numbers:
        return Numbers.widest(self.format, self.isa)

    @property
    def mr(self) -> int:
        return tuning.CLASSICAL_TILES[self.isa.name][0]

    @property
    def offsets(self) -> range:
        """Of the vectors in a row of a panel, in bytes."""
        vectors = tuning.CLASSICAL_TILES[self.isa.name][1] // self.format.parts
        return range(0, vectors * self.numbers.bytes, self.numbers.bytes)

    @property
    def nr(self) -> int:
        return len(self.offsets) * self.numbers.lanes

    @property
    def most_rows(self) -> int:
        return _LEAF // self.format.parts

    def strip(self, leaf: _Leaf, top: Value) -> Pointer:
        """Where mr rows of the triangle are packed: first their square on the diagonal, and then the rest."""
        return leaf.packed + top * (leaf.b.rows + self.mr) * self.format.size

    def beside(self, leaf: _Leaf, top: Value) -> tuple[Value, Value]:
        """The first of the columns in which those rows have entries outside their square, and how many those are."""
        is_lower, bottom = leaf.t.triangle == LOWER, minimum(top + self.mr, leaf.b.rows)
        return select(is_lower, 0, bottom), select(is_lower, top, leaf.b.rows - bottom)


def solve(target: Target, request: Request, t: Triangle, b: Block, buffer: Pointer, alpha: Factor | float = 1) -> None:
    """b = alpha * inverse(t) @ b. The buffer has `BUFFER_BYTES`. Both matrices must lie by rows or by columns."""
    _recurse(_Kernel(*target, True), request, t, b, Factor.of(alpha), buffer)


def apply(target: Target, request: Request, t: Triangle, b: Block, buffer: Pointer, alpha: Factor | float = 1) -> None:
    """b = alpha * t @ b, likewise."""
    _recurse(_Kernel(*target, False), request, t, b, Factor.of(alpha), buffer)


@routine
def _recurse(kernel: _Kernel, request: Request, t: Triangle, b: Block, alpha: Factor, buffer: Pointer) -> None:
    with when(b.columns == 0):
        return_()
    # With few columns, the engine reads a block sooner than a leaf could pack it.
    with when(b.rows <= minimum(maximum(4 * b.columns, _LEAST_LEAF), kernel.most_rows)):
        _run_leaf(kernel, request, _Leaf.local(t=t, b=b, alpha=alpha, packed=buffer))
        return_()
    request.stop_if_failed()
    halves = t.halves()
    early, late = (
        b.some_rows(halves.early_top, halves.between.columns),
        b.some_rows(halves.late_top, halves.between.rows),
    )
    if kernel.solves:
        call(this_routine(), request, halves.early, early, alpha, buffer)
        multiply(kernel.format, request, halves.between, early, late, -1, alpha)
        call(this_routine(), request, halves.late, late, Factor.of(1), buffer)
    else:
        call(this_routine(), request, halves.late, late, alpha, buffer)
        multiply(kernel.format, request, halves.between, early, late, alpha, 1)
        call(this_routine(), request, halves.early, early, alpha, buffer)


def _run_leaf(kernel: _Kernel, request: Request, leaf: _Leaf) -> None:
    rows, columns = leaf.b.rows, leaf.b.columns
    with loop(rows, step=kernel.mr) as top:
        _pack_strip(kernel, leaf, top)
    cycles = real(rows) * (rows / 4 + 8) * columns * kernel.format.parts**2 / kernel.numbers.lanes
    tasks, threads = (
        ceil_div(columns, kernel.nr * _PANELS_IN_A_TASK),
        threads_for(whole(cycles), request.settings.threads),
    )
    with kernel_phase(tasks, threads):
        run_tasks(_sweep_panels.pointer(kernel), leaf.pointer, tasks, threads, request.outcome)


def _pack_strip(kernel: _Kernel, leaf: _Leaf, top: Value) -> None:
    """The square of an upper triangle is turned round, to be lower too. Rows past the end are the identity's."""
    one, mr, size, t = Numbers(kernel.format), kernel.mr, kernel.format.size, leaf.t.block.matrix
    strip, is_lower = kernel.strip(leaf, top), leaf.t.triangle == LOWER
    with loop(mr) as i, loop(i + 1) as j:
        row, column = (top + select(is_lower, x, mr - 1 - x) for x in (i, j))
        entry = PartsVariable(one.full(1).where(i == j, one.full(0)))
        with when((row < leaf.b.rows) & (column < leaf.b.rows) & ((i != j) | (leaf.t.is_unit == 0))):
            entry.set(one.load(t.at(row, column)))
            if kernel.solves:
                with when(i == j):
                    entry.set(entry.as_divisor()(one.full(1)))
        one.store(strip + (i * mr + j) * size, entry)
    first, depth = kernel.beside(leaf, top)
    block = packing.Block.local(source=t.starting_at(top, first), lines=minimum(leaf.b.rows - top, mr), depth=depth)
    block.update(panels=strip + mr * mr * size, panel_step=0)
    with when(depth > 0), either(t.column_step == size) as branches:
        for branch, order in zip(branches, (Order.ROWS, Order.COLUMNS), strict=True):
            with branch:
                packing.pack(Panel(kernel.isa, size, mr, Content.INTEGER), order, block)


@routine
def _sweep_panels(kernel: _Kernel, leaf: _Leaf, task: Value) -> None:
    """The pool's task. With a conjugated triangle, the panel is conjugated before and after instead."""
    leaf, numbers, run = leaf.private(), kernel.numbers, kernel.offsets.stop
    b, conjugates = leaf.b, leaf.t.block.is_conjugated != 0
    panel = Matrix.local(data=stack_array(BYTE, kernel.most_rows * run), row_step=run, column_step=kernel.format.size)
    padded, first = round_up(b.rows, kernel.mr), task * (kernel.nr * _PANELS_IN_A_TASK)
    with spans(minimum(b.columns - first, kernel.nr * _PANELS_IN_A_TASK), kernel.nr) as (left, columns):
        in_b, filled = b.matrix.starting_at(0, first + left), select(columns == kernel.nr, b.rows, 0)
        c_call("memset", panel.at(filled, 0), 0, (padded - filled) * run)
        copy_matrix(kernel.format, kernel.isa, in_b, panel, b.rows, columns)
        with when(~leaf.alpha.equals(1) | (kernel.format.kind == "c")), loop(b.rows * run, step=numbers.bytes) as at:
            values = numbers.load(panel.data + at)
            scaled = values.where(leaf.alpha.equals(1), values * numbers.full(leaf.alpha.real, leaf.alpha.imaginary))
            numbers.store_split(panel.data + at, scaled.conjugate(conjugates))
        goes_down = (leaf.t.triangle == LOWER) == kernel.solves
        with loop(padded, step=kernel.mr) as done:
            _update_tile(kernel, leaf, panel, select(goes_down, done, padded - kernel.mr - done))
        if kernel.format.kind == "c":
            with loop(b.rows * run, step=numbers.bytes) as at:
                numbers.store(panel.data + at, numbers.load_split(panel.data + at).conjugate(conjugates))
        copy_matrix(kernel.format, kernel.isa, panel, in_b, b.rows, columns)


def _update_tile(kernel: _Kernel, leaf: _Leaf, panel: Matrix, top: Value) -> None:
    numbers, mr, size, strip = kernel.numbers, kernel.mr, kernel.format.size, kernel.strip(leaf, top)
    sums, (first, depth) = (
        [[PartsVariable(numbers.full(0)) for _ in kernel.offsets] for _ in range(mr)],
        kernel.beside(leaf, top),
    )

    def add_step(k: Value) -> None:
        row = [numbers.load_split(panel.at(first + k, 0) + offset) for offset in kernel.offsets]
        for i, totals in enumerate(sums):
            entry = numbers.broadcast(strip + k * (mr * size) + (mr * mr + i) * size)
            for total, values in zip(totals, row, strict=True):
                total.set(total.plus_product(entry, values))

    with loop(depth - depth % 2, step=2) as k:
        add_step(k)
        add_step(k + 1)
    with when(depth % 2 != 0):
        add_step(depth - 1)

    is_lower = leaf.t.triangle == LOWER
    places = [panel.at(top + select(is_lower, i, mr - 1 - i), 0) for i in range(mr)]
    for vector, offset in enumerate(kernel.offsets):
        given, results = [numbers.load_split(place + offset) for place in places], list[Parts]()
        for i, place in enumerate(places):
            total = sums[i][vector].where(is_lower, sums[mr - 1 - i][vector])
            square = [numbers.broadcast(strip + (i * mr + j) * size) for j in range(i + 1)]
            for entry, values in zip(square, results if kernel.solves else given, strict=False):
                total = total.plus_product(entry, values)
            results.append((given[i] - total) * square[i] if kernel.solves else total)
            numbers.store_split(place + offset, results[i])
