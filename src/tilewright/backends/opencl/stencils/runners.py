"""See where a stencil's arrays live, and pick the runner for them."""

from collections.abc import Sequence
from typing import Any

from tilewright.backends.protocol import StencilRunner
from tilewright.machine.devices import is_opencl, naming_the_extra
from tilewright.settings import Settings

with naming_the_extra("opencl"):
    from tilewright.backends.opencl.stencils.arrays import ArrayRunner
    from tilewright.backends.opencl.stencils.host import ZeroCopyRunner


def runner_for(arrays: Sequence[Any], settings: Settings) -> StencilRunner:
    return ArrayRunner(arrays) if any(map(is_opencl, arrays)) else ZeroCopyRunner(settings.device)
