"""Stencils on an OpenCL device. `plan` picks the tiles, `source` writes the kernel, and `launch` runs it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tilewright.machine.devices import naming_the_extra

if TYPE_CHECKING:
    from tilewright.backends.opencl.stencils.arrays import Resident
    from tilewright.backends.opencl.stencils.host import Lending


def resident(arrays: Sequence[Any]) -> "Resident":
    """The back end for one call with PyOpenCL's arrays."""
    from tilewright.backends.opencl.stencils.arrays import Resident

    return Resident(arrays)


def hosted(name: str) -> "Lending":
    """The back end for one call with host arrays, on the device of this name."""
    with naming_the_extra("opencl"):
        from tilewright.backends.opencl.stencils.host import Lending

    return Lending(name)
