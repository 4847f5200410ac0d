"""A call that has passed its checks, and how an array that lies in many processes takes one over."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from tilewright.backends.expression import Form
from tilewright.backends.protocol import Evolution, StencilRunner
from tilewright.stencils.iteration import Report, Schedule, are_finite
from tilewright.stencils.tracing import Traced

Work = TypeVar("Work")
Local: TypeAlias = Callable[[str, Any], Any]  # from a parameter's name and value to what the back end should get
Prepare: TypeAlias = Callable[[Local], Work]  # makes every check of a call


def _test_on_demand(grids: Sequence[Any]) -> Callable[[], bool]:
    """Whether the grids of a result are finite is found out only if somebody asks."""
    return partial(are_finite, grids)


@dataclass
class _Call:
    names: Sequence[str]
    traced: Traced
    runner: StencilRunner
    scalars: Sequence[float]

    @property
    def form(self) -> Form:
        return self.traced.form


@dataclass
class Sweep(_Call):
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    step: int


@dataclass
class Iteration(_Call):
    grids: Sequence[Any]
    fixed: Sequence[Any]
    schedule: Schedule
    progress: bool | Report
    finiteness: Callable[[Sequence[Any]], Callable[[], bool]] = _test_on_demand


class Distributed(Protocol):
    """An array that takes over any call that it is passed to, before the call is checked."""

    def __stencil_sweep__(self, prepare: Prepare[Sweep]) -> Any:
        """Do the sweep, and return the call's result."""

    def __stencil_iterate__(self, prepare: Prepare[Iteration]) -> tuple[Iteration, Evolution]: ...


def distributed_among(values: Iterable[Any]) -> Distributed | None:
    for value in values:
        if hasattr(value, "__stencil_sweep__"):
            return value  # type: ignore[no-any-return]
    return None
