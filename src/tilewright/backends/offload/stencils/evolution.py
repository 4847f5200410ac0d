"""Many steps of a stencil, one sweep each."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from tilewright.backends.expression import Form

Sweep = Callable[[Form, Sequence[Any], Sequence[Any], Sequence[float], int], tuple[float, ...]]


@dataclass
class Evolution:
    """The starting grids are only read. Every later one descends from a copy of the newest of them, so it already
    holds the points that no sweep updates, and can be written again once it is too old to be read.
    """

    form: Form
    levels: Sequence[Any]  # newest first: anything that `sweep` and `copy` take
    fixed: Sequence[Any]
    scalars: Sequence[float]
    sweep: Sweep
    copy: Callable[[Any], Any]
    placed: Callable[[], AbstractContextManager[object]]  # selects the device and the stream
    export: Callable[[int, Any], Any]  # turns the result of a given number into the caller's kind of array

    def __post_init__(self) -> None:
        self._unreduced = replace(self.form, reductions=())
        self._made = 0  # how many grids the steps have made, the newest of which are in `levels`
        self._spare: Sequence[Any] = []

    def advance(self, first_step: int, steps: int) -> tuple[float, ...]:
        with self.placed():
            for step in range(first_step, first_step + steps - 1):
                self._step(self._unreduced, step)
            return self._step(self.form, first_step + steps - 1)

    def grids(self) -> list[Any]:
        self._spare = []
        with self.placed():
            own = [*self.levels[: self._made], *map(self.copy, self.levels[self._made :])]
            return [self.export(number, grid) for number, grid in enumerate(own)]

    def _step(self, form: Form, step: int) -> tuple[float, ...]:
        fields = len(form.outputs)
        new = self._spare or list(map(self.copy, self.levels[:fields]))
        reductions = self.sweep(form, [*self.levels, *self.fixed], new, self.scalars, step)
        self._spare = self.levels[-fields:] if self._made >= len(self.levels) else []
        self.levels = [*new, *self.levels[:-fields]]
        self._made += fields
        return reductions
