"""Many steps of a stencil, one sweep each, between grids that stay on the GPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from torch import Tensor

from tilewright.cuda.stencils import launch
from tilewright.cuda.stencils.grids import Grid
from tilewright.expression import Form


class Evolution:
    """The starting grids are only read. Every later one descends from a copy of the newest of them, so it already
    holds the points that no sweep updates, and can be written again once it is too old to be read.
    """

    def __init__(
        self,
        form: Form,
        inputs: tuple[Sequence[Grid], Sequence[Grid]],
        scalars: Sequence[float],
        placed: Callable[[], AbstractContextManager[object]],
        export: Callable[[int, Tensor], Any],
    ) -> None:
        """`inputs` are the evolving and the fixed grids. `placed` selects the GPU and the stream, and `export` turns
        the result of a given number into the caller's kind of array.
        """
        self.form, self.scalars, self.placed, self.export = form, scalars, placed, export
        self.levels, self.fixed = map(list, inputs)
        self.unreduced = replace(form, reductions=())
        self.made = 0  # how many grids the steps have made, the newest of which are in `levels`
        self.spare: list[Grid] = []

    def advance(self, first_step: int, steps: int) -> tuple[float, ...]:
        with self.placed():
            for step in range(first_step, first_step + steps - 1):
                self._step(self.unreduced, step)
            return self._step(self.form, first_step + steps - 1)

    def grids(self) -> list[Any]:
        self.spare = []
        with self.placed():
            own = [*self.levels[: self.made], *(grid.copy() for grid in self.levels[self.made :])]
            return [self.export(number, grid.memory) for number, grid in enumerate(own)]

    def _step(self, form: Form, step: int) -> tuple[float, ...]:
        fields = len(form.outputs)
        new = self.spare or [grid.copy() for grid in self.levels[:fields]]
        reductions = launch.sweep(form, [*self.levels, *self.fixed, *new], new[0], self.scalars, step)
        self.spare = self.levels[-fields:] if self.made >= len(self.levels) else []
        self.levels = [*new, *self.levels[:-fields]]
        self.made += fields
        return reductions
