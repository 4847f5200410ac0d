"""A form for windows onto a grid: its indices count from the grid's corner, and it reduces over a core alone.

The window's place comes as further scalars, so one kernel serves every part of every rank.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from tilewright.backends.expression import IDENTITIES, Apply, Constant, Form, Index, Node, Scalar
from tilewright.distributed.stencils.parts import Part

_ORIGIN, _LENGTH, _START, _STOP = range(4)  # the scalars of one axis


class Windowed:
    def __init__(self, form: Form, grid: tuple[int, ...]) -> None:
        """`grid` has the number of blocks along each axis."""
        self._given, self._grid = form, grid
        self._places: dict[Node, int] = {}
        self._scalars: dict[tuple[int, int], int] = {}  # by axis and meaning
        moved: list[int] = []
        for node in form.nodes:
            if isinstance(node, Apply):
                moved.append(self._add(replace(node, operands=tuple(moved[each] for each in node.operands))))
            else:
                moved.append(self._index(node.axis) if isinstance(node, Index) else self._add(node))
        reductions = tuple((kind, self._in_core(moved[place], kind)) for kind, place in form.reductions)
        self.form = replace(
            form,
            nodes=tuple(self._places),
            outputs=tuple(moved[place] for place in form.outputs),
            reductions=reductions,
            scalars=form.scalars + len(self._scalars),
        )

    def scalars(self, given: Sequence[float], part: Part, shape: Sequence[int]) -> list[float]:
        def value(axis: int, meaning: int) -> float:
            core, origin, length = part.core[axis], part.window[axis].start, shape[axis]
            return float((origin % max(length, 1), length, core.start - origin, core.stop - origin)[meaning])

        return [*given, *(value(*key) for key in self._scalars)]

    def _add(self, node: Node) -> int:
        return self._places.setdefault(node, len(self._places))

    def _apply(self, operation: str, dtype: str, *operands: int) -> int:
        return self._add(Apply(operation, operands, dtype))

    def _scalar(self, axis: int, meaning: int) -> int:
        return self._add(Scalar(self._given.scalars + self._scalars.setdefault((axis, meaning), len(self._scalars))))

    def _index(self, axis: int) -> int:
        index = self._add(Index(axis))
        if self._grid[axis] == 1:
            return index
        index = self._apply("add", "float64", index, self._scalar(axis, _ORIGIN))
        if self._given.modes[axis] != "wrap":
            return index
        length = self._scalar(axis, _LENGTH)  # No window is longer, so it passes the end once at most.
        inside, wrapped = self._apply("less", "bool", index, length), self._apply("subtract", "float64", index, length)
        return self._apply("where", "float64", inside, index, wrapped)

    def _in_core(self, value: int, kind: str) -> int:
        dtype = list(self._places)[value].dtype
        for axis, reach in enumerate(self._given.reach):
            if self._grid[axis] > 1 and any(reach):
                index = self._add(Index(axis))
                begun = self._apply("greater_equal", "bool", index, self._scalar(axis, _START))
                unfinished = self._apply("less", "bool", index, self._scalar(axis, _STOP))
                inside = self._apply("logical_and", "bool", begun, unfinished)
                value = self._apply("where", dtype, inside, value, self._add(Constant(repr(IDENTITIES[kind]), dtype)))
        return value


windowed = functools.lru_cache(512)(Windowed)
