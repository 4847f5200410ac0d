"""Stencils on a CUDA GPU. `plan` picks the tiles, `source` writes the Triton kernel, and `launch` runs it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tilewright.backends import dlpack
from tilewright.machine.devices import naming_the_extra
from tilewright.settings import Settings

if TYPE_CHECKING:
    from tilewright.backends.cuda.stencils.resident import Resident
    from tilewright.backends.offload.stencils.hosted import Hosted


def backend(arrays: Sequence[Any], settings: Settings) -> "Hosted[Any] | Resident":
    """The back end for one call. Arrays on a GPU stay there, and host arrays go to the one that the settings name."""
    gpus = list(map(dlpack.gpu_index, arrays))
    if len(set(gpus)) > 1:
        places = ("the host" if index is None else f"cuda:{index}" for index in gpus)
        raise ValueError(f"the arrays of a stencil must be in one place, but these are on {', '.join(places)}")
    with naming_the_extra("cuda"):
        import tilewright.backends.cuda.stencils.host as host
        import tilewright.backends.cuda.stencils.resident as resident
        import tilewright.backends.offload.stencils.hosted as hosted
    return hosted.Hosted(host.Sweeper(settings)) if gpus[0] is None else resident.Resident(arrays, gpus[0])
