"""Plan a contraction: which tensors are packed, and which box of indices the engine takes at a time.

A tensor can stay in place only if the box's axes in each group *fold*: each continues the one before, so that together
they have one stride. Axes that do not fold are then left to the loops round the box. Each choice of packed tensors thus
gives one box, and the cheapest by a rough model wins.
"""

import ctypes
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.backends.cpu.formats import FORMATS, Format
from tilewright.backends.cpu.tensors import driver
from tilewright.backends.cpu.tensors.copying import lanes_of
from tilewright.backends.cpu.tensors.driver import IN_PLACE, SIDES, STACK, K, M, N

_MEMBERS = {STACK: (0, 1, 2), M: (0, 2), K: (0, 1), N: (1, 2)}  # the tensors that have the axes of each group
# A box with a short side is bound by memory, and should stay in the L2 cache. Others need long sides to repay packing.
_LEAST_BOX_BYTES, _MOST_BOX_BYTES = 512 << 10, 6 << 20
_BOX_BYTES_A_SQUARE = 64  # Between those, a box gets this much for each entry of a square on its shortest side.
# A deep sum is cut until there are this many tasks, within this memory, and with at least these cycles in each part.
_ENOUGH_TASKS, _PARTS_BYTES, _PART_CYCLES = 32, 1 << 20, 200_000
_MASK_CYCLES = 8  # for the masked store that ends a row
LONG_RUN = 1024  # bytes, from which memory is read at about its full speed


class Index(NamedTuple):
    """An axis of the contraction. Its step is 0 in a tensor that lacks it."""

    steps: tuple[int, ...]
    length: int
    group: int

    def stride(self, tensors: Sequence[int]) -> float:
        """The least distance between neighbours in these tensors."""
        return min([abs(self.steps[tensor]) or math.inf for tensor in tensors])


def _chains(indices: list[Index], tensors: Sequence[int]) -> list[list[int]]:
    """Sort axes into the longest lists that fold in the tensors, innermost first. They are named by their places."""
    chains: list[list[int]] = []
    for place in sorted(range(len(indices)), key=lambda place: indices[place].stride(tensors)):
        index = indices[place]
        for chain in chains:
            last = indices[chain[-1]]
            if last.group == index.group and all(index.steps[t] == last.steps[t] * last.length for t in tensors):
                chain.append(place)
                break
        else:
            chains.append([place])
    return chains


class Box:
    """The box for one choice of packed tensors, and what the whole contraction then costs.

    The tensors A, B and C are numbered 0, 1 and 2. `groups` lists the box's axes along each of its `sides`, and the box
    holds `extents[axis]` indices of each. A *plain* box is the whole contraction, which the engine takes in one call.
    """

    def __init__(self, format: Format, indices: list[Index], packed: tuple[int, ...]) -> None:
        self.format, self.indices, self.packed = format, indices, packed
        self.sizes = [math.prod(index.length for index in indices if index.steps[tensor]) for tensor in range(3)]
        self.groups: list[list[int]] = [[], [], [], []]
        for group in (M, K, N, STACK):
            self.groups[group] = self._choose_axes(group)
        self.extents = dict.fromkeys(range(len(indices)), 1)
        self.extents |= {place: indices[place].length for group in self.groups for place in group}
        self.sides = [math.prod(self.extents[place] for place in group) for group in self.groups]
        self.is_interleaved = not packed and self.sides[STACK] >= lanes_of(format.size)
        self.is_interleaved &= all(indices[place].steps == (format.size,) * 3 for place in self.groups[STACK][:1])
        self.is_plain = not packed and not self.is_interleaved and sum(map(len, self.groups)) == len(indices)
        if not self.is_plain:
            self._shrink()
        self.pieces = [-(-index.length // self.extents[place]) for place, index in enumerate(indices)]
        self.boxes = math.prod(self.pieces)
        self.tasks = math.prod(count for count, x in zip(self.pieces, indices, strict=True) if x.group != K)
        self.orders = [self._order(tensor) for tensor in range(3)]
        self.inner = [self._inner_group(tensor) for tensor in range(3)]
        self.cycles = self.boxes * (self._product_cycles() + self._moving_cycles(0) + self._moving_cycles(1))
        self.cycles += self.tasks * self._moving_cycles(2)

    def _in_place(self, group: int) -> list[int]:
        return [tensor for tensor in _MEMBERS[group] if tensor not in self.packed]

    def _choose_axes(self, group: int) -> list[int]:
        """The stack may also take axes of M or N that did not fold with the others."""
        indices, members, in_place = self.indices, _MEMBERS[group], self._in_place(group)
        taken = {place for each in self.groups for place in each}
        kinds = (STACK, M, N) if group == STACK else (group,)
        places = [place for place, index in enumerate(indices) if index.group in kinds and place not in taken]
        if not in_place or not places:
            largest = [max(members, key=self.sizes.__getitem__)]
            return sorted(places, key=lambda place: indices[place].stride(largest))

        def merit(chain: list[int]) -> float:
            """Contiguous memory counts for most, then length, and then a short stride."""
            first, length = indices[chain[0]], math.prod(indices[place].length for place in chain)
            has_runs = first.stride(members if group == STACK else in_place) == self.format.size
            return length * (64 if has_runs else 1) / math.pow(first.stride(members), 0.25)

        chains = _chains([indices[place] for place in places], in_place)
        return max(([places[number] for number in chain] for chain in chains), key=merit)

    def _is_stacked(self, tensor: int) -> bool:
        return any(tensor in _MEMBERS[self.indices[place].group] for place in self.groups[STACK])

    def _shrink(self) -> None:
        """Halve the longest side until the box fits the cache, sparing the axes along which memory is contiguous."""
        sides, extents, size = self.sides, self.extents, self.format.size
        room = min(max(_LEAST_BOX_BYTES, _BOX_BYTES_A_SQUARE * min(sides[M:]) ** 2), _MOST_BOX_BYTES)
        strides = {
            place: self.indices[place].stride(self._in_place(group) or _MEMBERS[group])
            for group, places in enumerate(self.groups)
            for place in places
        }
        while sides[STACK] * size * sum(sides[rows] * sides[columns] for rows, columns in SIDES) > room:
            choices = []
            for group, places in enumerate(self.groups):
                if sides[group] > 1:
                    span, place = max((extents[x] * strides[x], x) for x in places if extents[x] > 1)
                    side: float = sides[group]
                    if group == STACK:  # Cutting it costs nothing, unless memory runs along it.
                        side = side / 32 if self.is_interleaved else math.inf if span > LONG_RUN // 4 else side
                    choices.append((side * min(span, LONG_RUN), group, place))
            _, group, place = max(choices)
            unit = 24 if extents[place] > 192 else 8 if extents[place] > 32 else 1  # for whole tiles and vectors
            halved = -(-extents[place] // (2 * unit)) * unit
            sides[group], extents[place] = sides[group] // extents[place] * halved, halved

    def _order(self, tensor: int) -> list[int]:
        """The tensor's axes in the box, from its innermost."""
        places = [place for place, index in enumerate(self.indices) if index.steps[tensor] and self.extents[place] > 1]
        return sorted(places, key=lambda place: abs(self.indices[place].steps[tensor]))

    def _inner_group(self, tensor: int) -> int:
        """The group along which the engine finds the tensor's elements closest together."""
        (rows, columns), order = SIDES[tensor], self.orders[tensor]
        if tensor not in self.packed:
            order = [place for place in order if place not in self.groups[STACK]]
        if 1 in (self.sides[rows], self.sides[columns]):
            return rows if self.sides[rows] > 1 else columns
        return rows if order[:1] == self.groups[rows][:1] else columns

    def _has_runs(self, tensor: int, group: int) -> bool:
        """Whether the engine finds the tensor contiguous along this group."""
        if tensor in self.packed:
            return self.sides[group] == 1 or self.inner[tensor] == group
        return all(self.indices[place].steps[tensor] == self.format.size for place in self.groups[group][:1])

    def _product_cycles(self) -> float:
        """Of one box, for a core with vectors of 32 bytes. The engine's vectors lie along C's inner side."""
        size, count, k, along = self.format.size, self.sides[STACK], self.sides[K], self.inner[2]
        lanes, rows, columns = min(32 // size, 16), self.sides[M + N - along], self.sides[along]
        if self.is_interleaved:
            return 200 + rows * columns * (k + 1) * (count / lanes + 2)
        source, vectors = int(along == N), -(-columns // lanes)  # `source` is the operand that fills those vectors.
        step = self.format.parts * (0.5 if vectors > 1 and rows > 1 else 0.8)
        cycles: float = rows * (vectors * (k * step + 1.5) + (_MASK_CYCLES if columns % lanes else 0))
        if not self._has_runs(source, along):
            cycles += (100 + columns * max(k, 8) * max(size / 12, 0.3)) / (1 if self._is_stacked(source) else count)
        if self._has_runs(0, K) and self._has_runs(1, K) and min(rows, columns) <= 16 <= k:  # as dot products
            cycles = min(cycles, rows * columns * (k / lanes * self.format.parts * 0.75 + 4))
        for tensor, (first, second) in enumerate(SIDES):
            if not (self._has_runs(tensor, first) or self._has_runs(tensor, second)):
                cycles += self.sides[first] * self.sides[second] * (4 if tensor == 2 else 1)
        return 500 + count * (cycles + 40)

    def _moving_cycles(self, tensor: int) -> float:
        """To fetch the tensor's part of one box from memory, and to copy it if it is packed."""
        size, order, (rows, columns) = self.format.size, self.orders[tensor], SIDES[tensor]
        run = size
        for place in order:
            if self.indices[place].steps[tensor] == run:
                run *= self.extents[place]
        # Each run costs a wait for memory, unless the tensor is small enough to stay in the cache.
        each = size / 24 + (60 if self.sizes[tensor] * size > _LEAST_BOX_BYTES else 3) * size / run
        if tensor in self.packed:
            ends = self.groups[self.inner[tensor]][:1] + order[:1]
            shortest = min([self.extents[place] for place in ends], default=1)
            is_vector = run > size and shortest >= lanes_of(size)
            each += (size / (24 if len(set(ends)) == 1 else 12) if is_vector else 1) + 2 / shortest
        return each * self.sides[rows] * self.sides[columns] * (self.sides[STACK] if self._is_stacked(tensor) else 1)

    def transposed(self) -> "Box":
        """The same with A and B exchanged."""
        other = {M: N, N: M, K: K, STACK: STACK}
        indices = [Index((b, a, c), length, other[group]) for (a, b, c), length, group in self.indices]
        return Box(self.format, indices, tuple((1, 0, 2)[tensor] for tensor in self.packed))

    def parts(self) -> int:
        """Into how many the sum should be cut, where C has too few boxes for the threads. It is a power of two."""
        room = _PARTS_BYTES // (self.sizes[2] * self.format.size)
        parts = min(_ENOUGH_TASKS // self.tasks, self.boxes // self.tasks // 2, room, self.cycles // _PART_CYCLES)
        if self.tasks > 1 and parts < 4:  # So few would not repay adding them up.
            return 1
        return 1 << max(int(parts).bit_length() - 1, 0)

    def record(self, parts: int) -> Any:
        """The `Contraction.layout` that the driver follows."""
        indices, size = self.indices, self.format.size
        plan = driver.Contraction.layout(tasks=self.tasks, summed_boxes=self.boxes // self.tasks)
        plan.parts, plan.part_step, plan.is_interleaved = parts, self.sizes[2] * size, self.is_interleaved
        plan.problem.format, plan.problem.operands.alpha = FORMATS.index(self.format), 1
        plan.axis_count, plan.cycles = len(indices), int(min(self.cycles, 2**60))
        group_of = {place: group for group, places in enumerate(self.groups) for place in places}
        listed = list(dict.fromkeys([*group_of, *self.extents]))
        plan.memory = (driver.Axis.layout * len(indices))()  # The attribute keeps it alive.
        plan.axes, axes, period = ctypes.addressof(plan.memory), dict(zip(listed, plan.memory, strict=True)), 1
        # Boxes that follow each other are neighbours in the largest tensor.
        largest = [self.sizes.index(max(self.sizes))]
        for place in sorted(listed, key=lambda place: (indices[place].group != K, indices[place].stride(largest))):
            axis, index = axes[place], indices[place]
            axis.length, axis.extent, axis.pieces = index.length, self.extents[place], self.pieces[place]
            axis.period, axis.group, axis.steps = period, group_of.get(place, STACK), index.steps
            period *= axis.pieces
        for tensor, name in enumerate("abc"):
            steps, start = [indices[group[0]].steps[tensor] if group else size for group in self.groups], IN_PLACE
            order, inner = self.orders[tensor], self.inner[tensor]
            if tensor in self.packed:
                outer, line = sum(SIDES[tensor]) - inner, self.sides[inner] * size
                # Lines whose length is a large power of two would collide in the cache.
                steps[inner], steps[outer] = size, line + (0 if line % 1024 else 64)
                matrix = steps[outer] * self.sides[outer]
                steps[STACK], start = matrix if self._is_stacked(tensor) else 0, plan.workspace
                plan.workspace += -(-(matrix + steps[STACK] * (self.sides[STACK] - 1)) // 64) * 64
            setattr(plan.buffers, name, start)
            setattr(plan.problem.shape, name, (steps[STACK], *(steps[group] for group in SIDES[tensor])))
            first = (order[:1] + self.groups[inner][:1])[:: -1 if tensor == 2 else 1]  # the source's, then the target's
            for level, place in enumerate(dict.fromkeys(first + order + listed)):
                setattr(axes[place].levels, name, level)
        return plan


def cheapest_box(format: Format, indices: list[Index]) -> Box:
    """Every axis must have a length of 2 or more. A contraction that folds into a stack of products is one box."""
    indices = [
        indices[chain[0]]._replace(length=math.prod(indices[place].length for place in chain))
        for chain in _chains(indices, range(3))
    ]
    box = Box(format, indices, ())
    is_stack = box.is_plain and all(indices[place].group == STACK for place in box.groups[STACK])
    # The engine knows best how to run a stack of products, unless its matrices are interleaved.
    if is_stack and all(index.stride(range(3)) > format.size for index in indices if index.group == STACK):
        return box
    choices = (packed for count in (1, 2, 3) for packed in itertools.combinations(range(3), count))
    return min(box, *(Box(format, indices, packed) for packed in choices), key=lambda each: each.cycles)
