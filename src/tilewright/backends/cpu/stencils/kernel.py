"""One step of a stencil over one box of points.

Each row is done in whole vectors that are aligned with the output. The vectors at its ends, and those that touch a
border, go through a second copy of the formula in which every access is masked.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tilewright.backends.cpu.stencils.access import Row, Spacing, Window, indices, neighbour
from tilewright.backends.cpu.stencils.formula import Extreme, Formula, Scope, Sum
from tilewright.backends.cpu.stencils.lookahead import Lookahead
from tilewright.backends.expression import IDENTITIES, Form, Index, Load, Scalar, Step
from tilewright.jit import (
    FLOAT64,
    INDEX,
    Pointer,
    Record,
    Value,
    Variable,
    Vectors,
    fence,
    loop,
    maximum,
    minimum,
    repeat,
    routine,
    select,
    when,
)
from tilewright.jit.arrays import Array, Elements
from tilewright.jit.system import CACHE_LINE
from tilewright.machine.instruction_sets import InstructionSet

# The driver always has three loops. A grid with fewer axes uses these of them.
LOOPS = {1: (2,), 2: (0, 2), 3: (0, 1, 2)}


@dataclass(frozen=True)
class Kernel:
    """All that a kernel is specialised for. Shapes and strides are not among it."""

    form: Form
    isa: InstructionSet
    order: tuple[int, ...]  # the axes, from the outermost loop to the row
    spacings: tuple[Spacing, ...]  # of the inputs, and then of the outputs
    evolving: bool  # whether it can copy the points that it does not update
    looks_ahead: bool = False  # see `lookahead`
    streams: bool = False  # whether its one output, which is dense, bypasses the caches
    ahead: int = 0  # how many bytes along its rows a single sweep prefetches

    @property
    def dtypes(self) -> tuple[str, ...]:
        return (*self.form.inputs, *(self.form.nodes[output].dtype for output in self.form.outputs))

    @property
    def lanes(self) -> int:
        return self.isa.vector_bytes // (4 if any(node.dtype == "float32" for node in self.form.nodes) else 8)


class Box(Record):
    starts: Pointer  # for each of the driver's loops
    stops: Pointer
    arrays: Pointer  # addresses of NumPy arrays: the inputs and then the outputs, from number `first_array` on
    first_array: Value
    scalars: Pointer
    step: Value
    copies_border: Value  # whether to fill the points that are not updated from the first inputs
    reductions: Pointer
    lookahead: Lookahead


class _BoxWriter:
    """Writes the code for a box. Everything is indexed by the arrays' own axes."""

    def __init__(self, kernel: Kernel, box: Box) -> None:
        self.kernel, self.form, self.lanes, self.box = kernel, kernel.form, kernel.lanes, box
        *self.outer, self.along = kernel.order
        arrays = [Array.item(box.arrays, box.first_array + number) for number in range(len(kernel.dtypes))]
        axes = range(len(kernel.order))
        self.data = [array.data for array in arrays]
        self.strides = [[array.stride(axis) for axis in axes] for array in arrays]
        self.shape = [arrays[0].shape.to(INDEX)[axis] for axis in axes]
        self.outputs = range(len(self.form.inputs), len(arrays))

        loops = [LOOPS[len(axes)][kernel.order.index(axis)] for axis in axes]
        self.whole = [(box.starts.to(INDEX)[each], box.stops.to(INDEX)[each]) for each in loops]
        # The points whose loads all stay in the grid, and those that are updated.
        self.inner = [
            (maximum(start, back), minimum(stop, length - forward))
            for (start, stop), length, (back, forward) in zip(self.whole, self.shape, self.form.reach, strict=True)
        ]
        self.updated = [(self.inner if self.form.modes[axis] == "interior" else self.whole)[axis] for axis in axes]

        # Where the first and the last vector that need no mask may start.
        self.sliding, (start, stop) = self._sliding(), self.inner[self.along]
        if self.sliding:
            start, stop = maximum(start, self.lanes), minimum(stop, self.shape[self.along] - self.lanes)
        self.plain = start, stop - self.lanes

        self.pace = box.lookahead.pace if kernel.looks_ahead else 0
        self.formula = Formula(self.form, self.along, self.lanes, kernel.isa.vector_bytes)
        self.reducers = [self._reducer(kind, node) for kind, node in self.form.reductions]

    def _reducer(self, kind: str, node: int) -> Sum | Extreme:
        vectors = Elements.named(self.form.nodes[node].dtype, self.lanes)
        return Sum(vectors) if kind == "sum" else Extreme(kind, vectors)

    def update(self) -> None:
        doubles = Vectors(8, self.lanes)

        def given(node: Scalar | Step) -> Value:
            if isinstance(node, Step):
                return doubles.full(self.box.step.convert(FLOAT64))
            return doubles.broadcast(self.box.scalars.to(FLOAT64) + node.number)

        self.formula.compute(Scope.BOX, given)
        start, stop = self.updated[self.along]
        with when(start < stop), self._rows(self.updated) as place:
            self.formula.compute(Scope.ROW, lambda index: doubles.full(place[index.axis].convert(FLOAT64)))
            self._update_row(place)
        for number, reducer in enumerate(self.reducers):
            self.box.reductions.to(FLOAT64)[number] = reducer.result()

    @contextmanager
    def _rows(self, bounds: Sequence[tuple[Value, Value]]) -> Iterator[dict[int, Value]]:
        with ExitStack() as loops:
            yield {axis: loops.enter_context(loop(bounds[axis][1], bounds[axis][0])) for axis in self.outer}

    def _row(self, array: int, place: dict[int, Value], exists: Value | None = None) -> Row:
        strides, elements = self.strides[array], Elements.named(self.kernel.dtypes[array], self.lanes)
        start = self.data[array].plus_bytes(sum(index * strides[axis] for axis, index in place.items()))
        length, spacing = self.shape[self.along], self.kernel.spacings[array]
        return Row(start.to(elements.element), strides[self.along], length, elements, spacing, exists)

    def _sources(self, place: dict[int, Value]) -> dict[Load, Row]:
        """The row that each load reads."""

        @functools.cache
        def moved(axis: int, offset: int) -> tuple[Value, Value | None]:
            return neighbour(place[axis], offset, self.shape[axis], self.form.modes[axis])

        @functools.cache
        def row(array: int, *offsets: int) -> Row:
            places = dict(zip(self.outer, map(moved, self.outer, offsets), strict=True))
            exists = _all([exists for _, exists in places.values()])
            return self._row(array, {axis: index for axis, (index, _) in places.items()}, exists)

        return {load: row(load.input, *(load.offsets[axis] for axis in self.outer)) for load in self.form.loads}

    def _update_row(self, place: dict[int, Value]) -> None:
        sources, targets = self._sources(place), [self._row(output, place) for output in self.outputs]
        (start, stop), (first_plain, last_plain) = self.updated[self.along], self.plain
        if (exist := _all([row.exists for row in sources.values()])) is not None:
            last_plain = select(exist, last_plain, -self.lanes)
        # Where an array lies must not change a sum. One phase for all rows only rotates the lanes, which is harmless.
        guide = targets[0] if targets else self._row(0, place)
        origin = self.data[self.outputs[0] if targets else 0] if self.reducers else guide.start
        phase = origin.address // guide.elements.size
        if self.kernel.streams:  # no vector of a row with misaligned elements is aligned
            last_plain = select(guide.start.address % guide.elements.size == 0, last_plain, -self.lanes)
        upcoming, fetched = self._upcoming(), Variable(0)
        x = Variable(start - ((start + phase) & (self.lanes - 1)))
        with repeat(lambda: x < stop):
            with when((x >= first_plain) & (x <= last_plain)):
                windows = {sources[load]: Window(sources[load], x) for load in self.sliding}
                with repeat(lambda: x <= last_plain):
                    for row in upcoming:
                        (row + fetched).prefetch()
                    fetched.add(self.pace)
                    for unread in self._unread(sources, targets):
                        unread.prefetch(x, self.kernel.ahead)
                    for window in windows.values():
                        window.slide_to(x)
                    self._update_vector(sources, targets, x, None, windows)
                    x.add(self.lanes)
            with when(x < stop):
                mask = guide.elements.first(stop - x) & ~guide.elements.first(start - x)
                self._update_vector(sources, targets, x, mask, {})
                x.add(self.lanes)

    def _unread(self, sources: dict[Load, Row], targets: list[Row]) -> list[Row]:
        """The rows to prefetch. Each input's others are in the cache, from when they were the furthest."""
        loads = sorted(sources, key=lambda load: [load.offsets[axis] for axis in self.outer])
        furthest = {load.input: sources[load] for load in loads}
        return [*furthest.values(), *([] if self.kernel.streams else targets)] if self.kernel.ahead else []

    def _sliding(self) -> list[Load]:
        """A load from each row that is read through a window: as many as leave a third of the registers free."""
        kernel = self.kernel
        rows = {
            (load.input, *(load.offsets[axis] for axis in self.outer)): load
            for load in self.form.loads
            if 0 < abs(load.offsets[self.along]) < self.lanes
            and kernel.spacings[load.input] is Spacing.DENSE
            and kernel.dtypes[load.input] == load.dtype
            and Elements.named(load.dtype, self.lanes).size * self.lanes == CACHE_LINE == kernel.isa.vector_bytes
        }
        return list(rows.values())[: kernel.isa.registers // 3]

    def _upcoming(self) -> list[Pointer]:
        """Where each array's share of the next tile starts, for the row that is about to be computed."""
        if not self.kernel.looks_ahead:
            return []
        cursor = self.box.lookahead
        place = dict(zip(self.outer, (cursor.plane, cursor.row), strict=False))
        dense = [array for array, spacing in enumerate(self.kernel.spacings) if spacing is Spacing.DENSE]
        starts = [self._row(array, place).start + cursor.column for array in dense]
        cursor.next_slice()
        return starts

    def _update_vector(
        self, sources: dict[Load, Row], targets: list[Row], x: Value, mask: Value | None, windows: dict[Row, Window]
    ) -> None:
        def leaf(node: Load | Index) -> Value:
            if isinstance(node, Index):
                return indices(x, self.lanes).convert(Vectors(8, self.lanes).type)
            row, offset = sources[node], node.offsets[self.along]
            if row in windows and abs(offset) <= self.lanes:
                return windows[row].read(offset)
            if mask is None:
                return row.read(x + offset, node.dtype)
            return row.read_anywhere(x, offset, node.dtype, mask, self.form.modes[self.along], self.form.cval)

        self.formula.compute(Scope.POINT, leaf)
        values = self.formula.values
        for target, node in zip(targets, self.form.outputs, strict=True):
            if self.kernel.streams and mask is None:
                target.elements.stream(target.start + x, values[node])
            else:
                target.write(x, values[node], mask)
        for reducer, (kind, node) in zip(self.reducers, self.form.reductions, strict=True):
            reducer.take(values[node] if mask is None else select(mask, values[node], IDENTITIES[kind]))

    def copy_border(self) -> None:
        """Give each output the points of the box that are not updated."""
        start, stop = self.whole[self.along]
        with self._rows(self.whole) as place:
            within = [
                (index >= self.updated[axis][0]) & (index < self.updated[axis][1]) for axis, index in place.items()
            ]
            skip_from, skip_to = self.updated[self.along]
            skip_to = select(functools.reduce(operator.and_, within, skip_from < skip_to), skip_to, skip_from)
            rows = [(self._row(field, place), self._row(output, place)) for field, output in enumerate(self.outputs)]
            x = Variable(select(start == skip_from, skip_to, start))
            with repeat(lambda: x < stop):
                for source, target in rows:
                    target.start.plus_bytes(x * target.stride)[0] = source.start.plus_bytes(x * source.stride)[0]
                x.set(select(x + 1 == skip_from, skip_to, x + 1))


def _all(conditions: Sequence[Value | None]) -> Value | None:
    present = [condition for condition in conditions if condition is not None]
    return functools.reduce(operator.and_, present) if present else None


@routine
def update_box(kernel: Kernel, box: Box) -> None:
    sweep = _BoxWriter(kernel, box)
    sweep.update()
    if kernel.streams:
        fence()
    if kernel.evolving and "interior" in kernel.form.modes:
        with when(box.copies_border != 0):
            sweep.copy_border()
