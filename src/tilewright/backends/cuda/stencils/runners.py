"""See where a stencil's arrays live, and pick the runner for them."""

from collections.abc import Sequence
from typing import Any

from tilewright.backends import dlpack
from tilewright.backends.offload.stencils.hosted import CopyingRunner
from tilewright.backends.protocol import StencilRunner
from tilewright.machine.devices import naming_the_extra
from tilewright.settings import Settings

with naming_the_extra("cuda"):
    from tilewright.backends.cuda.stencils import host, resident


def runner_for(arrays: Sequence[Any], settings: Settings) -> StencilRunner:
    gpus = list(map(dlpack.gpu_index, arrays))
    if len(set(gpus)) > 1:
        places = ("the host" if index is None else f"cuda:{index}" for index in gpus)
        raise ValueError(f"the arrays of a stencil must be in one place, but these are on {', '.join(places)}")
    return CopyingRunner(host.Sweeper(settings)) if gpus[0] is None else resident.TensorRunner(arrays, gpus[0])
