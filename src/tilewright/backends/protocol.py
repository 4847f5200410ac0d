"""What a back end provides.

A device's package has five modules, each of which follows one protocol here. They are separate so that a program
imports only what it uses. A module that needs an optional library imports it under `naming_the_extra`.

    products            Products    `tw.matmul` and `tw.gemm`
    stencils.runners    Stencils    a stencil's call, and `iterate`
    arrays              Arrays      the arrays that lie on the device
    measuring           Measuring   `tilewright bench` and `tilewright check`
    inventory           Inventory   `tilewright info`

The CPU provides only `Stencils`: its products are NumPy gufuncs, which `tilewright.products` calls directly.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tilewright.backends import dlpack
from tilewright.backends.expression import Form
from tilewright.settings import Settings


class Products(Protocol):
    """The arrays may be on the device or on the host. Only `alpha` and `beta` have been checked."""

    def matmul(self, a: Any, b: Any, out: Any, settings: Settings, **keywords: Any) -> Any: ...

    def gemm(self, a: Any, b: Any, c: Any, alpha: complex, beta: complex, settings: Settings) -> Any: ...


class Evolution(Protocol):
    """Grids on their way through many steps, in memory of their own.

    It ends with `grids`, unless it also has a method `resume(scalars)`. After that it goes on with the new scalars,
    from whatever the caller has since written in those grids.
    """

    def advance(self, first_step: int, steps: int) -> tuple[float, ...]:
        """Take one step or more, and return the reductions of the last. Ctrl-C must be able to stop it."""

    def grids(self) -> Sequence[Any]:
        """The present grids, newest first, sharing no memory with the caller's."""


Replay = Callable[[tuple[Any, ...]], tuple[float, ...] | None]  # the reductions, or None if the values do not fit


class StencilRunner(Protocol):
    """Runs one call of a stencil. Its "arrays" are whatever its `view` returns. `expression` says what to compute.

    The front end has checked everything before `sweep` or `evolve`: the arrays have one shape and the form's dtypes,
    outputs can be written, and nothing overlaps except as the form allows. The shape or the region may be empty.
    """

    def view(self, x: Any, writing: bool) -> Any:
        """The user's array as one of the runner's, in the same memory."""

    def footprint(self, array: Any) -> np.ndarray:
        """A NumPy array of the same address, shape, strides, dtype and writability. Its elements are never touched."""

    def copy(self, array: Any) -> Any: ...

    def sweep(
        self, form: Form, inputs: Sequence[Any], outputs: Sequence[Any], scalars: Sequence[float], step: int
    ) -> tuple[float, ...]:
        """Update the outputs, and return the reductions."""

    def evolve(self, form: Form, grids: Sequence[Any], fixed: Sequence[Any], scalars: Sequence[float]) -> Evolution:
        """Start from `grids`, which must not be changed. The form's inputs are `grids` and then `fixed`."""


class ReplayingRunner(StencilRunner, Protocol):
    """A runner that can also repeat a sweep without Python's checks, which cost more than a small grid does."""

    def launch_for(self, form: Form, arrays: Sequence[Any]) -> object:
        """The same object for all sweeps that run alike."""

    def record(
        self, launch: Any, values: Sequence[Any], roles: Sequence[int], written: Sequence[int], /
    ) -> Replay | None:
        """`roles` numbers the inputs, the outputs and the scalars among the values. None if they cannot be replayed."""


class HostArrays:
    """The first three methods of any `StencilRunner` whose arrays are on the host."""

    def view(self, x: Any, writing: bool) -> np.ndarray:
        return x if type(x) is np.ndarray else np.asarray(dlpack.view(x, writing))

    def footprint(self, array: np.ndarray) -> np.ndarray:
        return array

    def copy(self, array: np.ndarray) -> np.ndarray:
        return array.copy("K")


class Stencils(Protocol):
    def runner_for(self, arrays: Sequence[Any], settings: Settings) -> StencilRunner:
        """Arrays on the device stay there, and host arrays go to the device that the settings name."""


class Arrays(Protocol):
    def stand_ins(self, target: Any, operands: Sequence[Any]) -> list[Any]:
        """An array like `target` in other memory, then the operands, of which those in its memory have moved too."""

    def reducible(self, x: Any) -> Any:
        """x, or a copy of it, with NumPy's methods `max` and `min`."""


class Measuring(Protocol):
    PEER: str  # the library that `time_phases` times too
    HEADING: str  # of a report, with the keys of `summary` in braces

    def summary(self, settings: Settings) -> dict[str, str]:
        """What every figure should be quoted with."""

    def time_phases(
        self, a: np.ndarray, b: np.ndarray, c: np.ndarray, settings: Settings
    ) -> tuple[dict[str, float], str]:
        """Compute c = a @ b. Returns the seconds of each part by the device's clock, and the name of the kernel.

        The parts are "copy_in", "kernel", "copy_out", and `PEER` in lower case.
        """

    def open_device(self, name: str, dtype: str) -> tuple[Any, int]:
        """An `offload.streaming.Device`, and the bytes that it has free apart from the host's memory."""


class Inventory(Protocol):
    """Importing it loads no driver, since a broken one may crash or hang."""

    def has_driver(self) -> bool:
        """Whether `devices` is worth calling. Raises RuntimeError if a missing library leaves that unknown."""

    def devices(self) -> list[dict[str, Any]]:
        """JSON data on each device, with its name in the settings as "device". It runs in a process of its own."""

    def sensors(self, name: str) -> Callable[[], dict[str, Any]]:
        """A function that reads whichever of "celsius", "mhz" and "watts" the device reports."""
