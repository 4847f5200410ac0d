"""Many steps, on any back end: when to look at the residual, when to stop, and what to tell the user."""

import math
import operator
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tilewright.backends import registry
from tilewright.backends.protocol import Evolution
from tilewright.stencils.terms import warn

Report = Callable[[int, Any], object]  # hears the steps taken so far, and the residual
_REPORT_SECONDS = 0.25


def are_finite(grids: Iterable[Any]) -> bool:
    return all(_is_finite(grid) for grid in grids if math.prod(grid.shape))


def _is_finite(grid: Any) -> bool:
    if holder := registry.holder_of(grid):
        grid = holder.arrays.reducible(grid)
    return math.isfinite(grid.max()) and math.isfinite(grid.min())


@dataclass(eq=False)
class Iterated:
    """What `iterate` reached."""

    grids: tuple[Any, ...]  # newest first, as `iterate` takes them
    steps: int  # `first_step` plus the steps taken, which is the `first_step` to go on with
    residual: Any  # what the function returned in the last of them, or None
    converged: bool  # whether that was within `tol`
    _grids_are_finite: Callable[[], bool] = field(repr=False)

    @property
    def grid(self) -> Any:
        return self.grids[0]

    @property
    def diverged(self) -> bool:
        """Whether the residual, or any element of any grid, is infinite or NaN."""
        residuals = self.residual[:1] if isinstance(self.residual, tuple) else [self.residual or 0]
        return not (all(map(math.isfinite, residuals)) and self._grids_are_finite())


def whole_number(name: str, value: Any, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if not least <= number < 2**53:
        raise ValueError(f"{name} must be from {least} to 2**53, not {number}")
    return number


@dataclass
class Schedule:
    first_step: int
    steps: int
    tol: float | None
    check_every: int
    on_all: Callable[[Callable[[], bool]], bool] = operator.call  # whether a test holds in every process of the run

    def run(self, evolution: Evolution, report: Report | None) -> tuple[int, tuple[float, ...], bool]:
        """The steps taken, the last reductions, and whether they converged. Reports do not change the outcome."""
        reductions: tuple[float, ...] = ()
        done = 0
        check_every = self.steps if self.tol is None else self.check_every
        stride = 1 if report else self.steps
        while done < self.steps:
            count, began = min(stride, check_every - done % check_every, self.steps - done), time.perf_counter()
            reductions = evolution.advance(self.first_step + done, count)
            done += count
            if report:
                was_brief = self.on_all(partial(_report, report, done, reductions, time.perf_counter() - began))
                stride *= 2 if count == stride and was_brief else 1
            if reductions and (done % check_every == 0 or done == self.steps):
                if not math.isfinite(reductions[0]):
                    warn(f"the iteration diverged: its residual is {reductions[0]} after {done} steps")
                    break
                if self.tol is not None and abs(reductions[0]) <= self.tol:
                    return done, reductions, True
        return done, reductions, False


def _report(report: Report, done: int, reductions: tuple[float, ...], seconds: float) -> bool:
    """Returns whether the next report may wait for more steps."""
    report(done, reductions)
    return seconds < _REPORT_SECONDS


@contextmanager
def reporting(progress: bool | Report, name: str, steps: int, result: Callable[[Any], Any]) -> Iterator[Report]:
    """What to call after some steps: the user's own function, or one that draws a bar on standard error."""
    if callable(progress):
        yield lambda done, reductions: progress(done, result(reductions))
    else:
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True)) as display:
            bar = display.add_task(name, total=steps)

            def draw(done: int, reductions: tuple[float, ...]) -> None:
                residual = f", residual {reductions[0]:.3g}" if reductions else ""
                display.update(bar, completed=done, description=f"{name}: step {done}{residual}")

            yield draw
