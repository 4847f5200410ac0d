"""What a back end provides, and which one a call runs on. `tilewright.backends.expression` says what must be computed.

The front end has checked everything before `sweep` or `evolve`: the arrays have one shape and the form's dtypes,
outputs can be written, and nothing overlaps except as the form allows. The shape or the region may be empty.
"""

import functools
import importlib
from collections.abc import Collection, Sequence
from typing import Any, Protocol

import numpy as np

from tilewright import settings
from tilewright.backends import dlpack
from tilewright.backends.cpu.stencils import launch
from tilewright.backends.cuda import stencils as cuda
from tilewright.backends.expression import Form
from tilewright.backends.opencl import stencils as opencl
from tilewright.machine.devices import naming_the_extra
from tilewright.measure.events import phase


class Evolution(Protocol):
    """Grids on their way through many steps, in memory of their own."""

    def advance(self, first_step: int, steps: int) -> tuple[float, ...]:
        """Take one step or more, and return the reductions of the last. Ctrl-C must be able to stop it."""

    def grids(self) -> Sequence[Any]:
        """The present grids, newest first, sharing no memory with the caller's. Nothing is called after this."""


class Backend(Protocol):
    """A module or an object. Its "arrays" are whatever its `view` returns."""

    def view(self, x: Any, writing: bool) -> Any:
        """The user's array as one of the back end's, in the same memory."""

    def footprint(self, array: Any) -> np.ndarray:
        """A NumPy array of the same address, shape, strides, dtype and writability. Its elements are never touched."""

    def copy(self, array: Any) -> Any: ...

    def sweep(
        self, form: Form, inputs: Sequence[Any], outputs: Sequence[Any], scalars: Sequence[float], step: int
    ) -> tuple[float, ...]:
        """Update the outputs, and return the reductions."""

    def evolve(self, form: Form, grids: Sequence[Any], fixed: Sequence[Any], scalars: Sequence[float]) -> Evolution:
        """Start from `grids`, which must not be changed. The form's inputs are `grids` and then `fixed`."""


@functools.cache
@phase("compile")
def _load(device: str) -> None:
    """Import a device's libraries, so that a profile counts that as setting up."""
    with naming_the_extra(kind := device.partition(":")[0]):
        importlib.import_module(f"tilewright.backends.{kind}.stencils.host")


def choose(arrays: Collection[Any]) -> Backend:
    """The back end for the user's arrays under the current settings."""
    chosen = settings.current()
    if holder := dlpack.holder_of(*arrays):
        return opencl.resident(list(arrays)) if holder == "opencl" else cuda.backend(list(arrays), chosen)
    if chosen.device == "cpu":
        return launch
    _load(chosen.device)
    return cuda.backend(list(arrays), chosen) if chosen.device.startswith("cuda") else opencl.hosted(chosen.device)
