"""Loads and stores of one vector of points in a row, with the border modes.

A border across the rows only changes which row is read. One at the row's ends touches a vector or two, which take
their missing lanes from a second, masked load.
"""

from dataclasses import dataclass
from enum import Enum

from tilewright.backends.cpu.stencils.formula import literal
from tilewright.backends.expression import Constant
from tilewright.jit import Pointer, Value, Variable, Vectors, maximum, minimum, select, shuffle, when
from tilewright.jit.arrays import Elements
from tilewright.jit.mathematics import lanes_of
from tilewright.jit.system import CACHE_LINE


class Spacing(Enum):
    """How an array's elements lie along a row."""

    DENSE = "dense"  # side by side, and more of them than the stencil reaches
    REPEATED = "repeated"  # all in one place
    GENERAL = "general"


def border_index(index: Value, length: Value, mode: str) -> Value:
    """`expression.border_index`, for a number or a vector. "constant" gives some element that is safe to read."""
    if mode in ("nearest", "constant"):
        return minimum(maximum(index, 0), length - 1)
    if mode == "wrap":
        return select(index < 0, length - 1 - (-1 - index) % length, index % length)
    if mode == "reflect":
        place = select(index < 0, -1 - index, index) % (2 * length)
        return minimum(place, 2 * length - 1 - place)
    period = maximum(2 * length - 2, 1)
    place = abs(index) % period
    return minimum(place, period - place)


def neighbour(index: Value, offset: int, length: Value, mode: str) -> tuple[Value, Value | None]:
    """Which row or plane to read for an offset, and whether it exists, if it may not."""
    if mode == "interior" or offset == 0:
        return index + offset, None
    place = Variable(index + offset)
    outside = place < 0 if offset < 0 else place >= length
    with when(outside):
        place.set(border_index(place, length, mode))
    return Value(place.ir), ~outside if mode == "constant" else None


@dataclass(frozen=True, eq=False)
class Row:
    """One row of one array."""

    start: Pointer
    stride: Value  # in bytes
    length: Value
    elements: Elements
    spacing: Spacing
    exists: Value | None = None  # False beyond a "constant" border

    def read(self, x: Value, dtype: str, mask: Value | None = None) -> Value:
        """The elements from x on, all of which lie in the row unless the mask leaves them out."""
        if self.spacing is Spacing.DENSE:
            return self._as(dtype, self.elements.load(self.start + x, mask))
        if self.spacing is Spacing.GENERAL and mask is None:  # quicker than a gather
            return self._as(dtype, self.elements.of([place[0] for place in self._places(x)]))
        return self._read_each(indices(x, self.elements.lanes), dtype, mask)

    def read_anywhere(self, x: Value, offset: int, dtype: str, mask: Value, mode: str, cval: Constant) -> Value:
        """The elements from x + offset on, for the points of the mask, whichever borders they cross."""
        lanes, first = self.elements.lanes, x + offset
        beyond = literal(Constant(cval.text, dtype), lanes)
        if mode == "interior" or offset == 0:
            values = self.read(first, dtype, mask)
        else:
            if offset < 0:
                inside = ~self.elements.first(maximum(-first, 0))
            else:
                inside = self.elements.first(minimum(self.length - first, lanes))
            if mode == "constant":
                values = select(inside, self.read(first, dtype, mask & inside), beyond)
            elif self.spacing is Spacing.DENSE:
                values = found = Variable(self.read(first, dtype, mask & inside))
                with when(first < 0 if offset < 0 else first + lanes > self.length):  # even an empty load can miss
                    ghosts = self._as(dtype, self._ghosts(first, offset < 0, mask & ~inside, mode))
                    found.set(select(inside, found, ghosts))
            else:
                places = border_index(indices(first, lanes), _integers(lanes).full(self.length), mode)
                values = self._read_each(places, dtype, mask)
        return values if self.exists is None else select(self.exists, values, beyond)

    def write(self, x: Value, values: Value, mask: Value | None) -> None:
        if self.spacing is Spacing.DENSE:
            self.elements.store(self.start + x, values, mask)
        elif mask is None:
            for place, value in zip(self._places(x), lanes_of(values), strict=True):
                place[0] = value
        else:
            self.elements.scatter(self._addresses(indices(x, self.elements.lanes)), values, mask)

    def prefetch(self, x: Value, ahead: int) -> None:
        """Ask for what the walk reaches `ahead` bytes after x. At a row's end, that is the start of the next."""
        if self.spacing is Spacing.DENSE:
            (self.start + x).plus_bytes(ahead).prefetch()
        elif self.spacing is Spacing.GENERAL:
            for place in self._places(x)[
                :: CACHE_LINE // 2 // self.elements.size
            ]:  # each line, at every second element
                place.plus_bytes(select(self.stride < 0, -ahead, ahead)).prefetch()

    def _places(self, x: Value) -> list[Pointer]:
        first = self.start.plus_bytes(x * self.stride)
        return [first.plus_bytes(lane * self.stride) for lane in range(self.elements.lanes)]

    def _ghosts(self, first: Value, before: bool, mask: Value, mode: str) -> Value:
        """What stands for the elements from `first` on, which lie outside the row by less than its length."""
        vectors, length = self.elements, self.length
        if mode == "nearest":
            return vectors.broadcast(self.start + (0 if before else length - 1))
        if mode == "wrap":
            return vectors.load(self.start + (first + length if before else first - length), mask)
        gap = int(mode == "reflect")
        turn = -gap if before else 2 * length - 2 + gap  # element i stands for element turn - i
        backwards = range(vectors.lanes)[::-1]
        image = vectors.load(self.start + (turn - first - (vectors.lanes - 1)), shuffle(mask, backwards))
        return shuffle(image, backwards)

    def _read_each(self, places: Value, dtype: str, mask: Value | None) -> Value:
        if self.spacing is Spacing.REPEATED or mask is None:  # the only kind that comes here without a mask
            return self._as(dtype, self.elements.broadcast(self.start))
        return self._as(dtype, self.elements.gather(self._addresses(places), mask))

    def _addresses(self, places: Value) -> Value:
        integers = _integers(self.elements.lanes)
        return integers.full(self.start.address) + places * integers.full(self.stride)

    def _as(self, dtype: str, values: Value) -> Value:
        if not self.elements.integer:
            return values
        kind = Elements.named(dtype, self.elements.lanes).type
        return values != 0 if dtype == "bool" else self.elements.as_floats(values, kind)


class Window:
    """Three neighbouring vectors of a dense row, sliding along it in registers.

    A load of 64 bytes at an offset always straddles two cache lines. Cutting the vector out of these is cheaper.
    """

    def __init__(self, row: Row, x: Value) -> None:
        self._row, self._lanes = row, row.elements.lanes
        self._before, self._here, self._after = (Variable(self._load(x + each * self._lanes)) for each in (-1, -1, 0))

    def _load(self, x: Value) -> Value:
        return self._row.elements.load(self._row.start + x)

    def slide_to(self, x: Value) -> None:
        self._before.set(self._here)
        self._here.set(self._after)
        self._after.set(self._load(x + self._lanes))

    def read(self, offset: int) -> Value:
        if offset < 0:
            return shuffle(self._before, range(self._lanes + offset, 2 * self._lanes + offset), self._here)
        return shuffle(self._here, range(offset, self._lanes + offset), self._after)


def _integers(lanes: int) -> Vectors:
    return Vectors(8, lanes, integer=True)


def indices(first: Value, lanes: int) -> Value:
    return _integers(lanes).full(first) + _integers(lanes).of(range(lanes))
