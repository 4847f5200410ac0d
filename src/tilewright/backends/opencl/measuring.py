"""What `bench` and `check` measure with. The copies and the kernels of a product are timed by device events."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.machine.devices import naming_the_extra
from tilewright.measure.originals import originals
from tilewright.measure.timing import timed, wait_for_quiet
from tilewright.settings import Settings

with naming_the_extra("opencl"):
    import pyopencl as cl

    from tilewright.backends.opencl import host, runtime

PEER = "NumPy"
HEADING = "{device}, {platform} {driver}"


def time_phases(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any], settings: Settings) -> tuple[dict[str, float], str]:
    """Compute c = a @ b. Returns the seconds of each phase and of NumPy on the host, and the kind of kernel."""
    device, found = host.Streamer(settings.device, c.dtype), runtime.find(settings.device)
    if a.nbytes + b.nbytes + c.nbytes > (room := runtime.usable_bytes(found)):
        raise MemoryError(f"timing the phases apart needs the arrays on {found.name}, with {room / 2**30:.1f} GiB")
    (x, first), (y, second) = ((device.upload(operand), device.last_copy) for operand in (a, b))
    z, theirs = device.empty(c.shape), np.empty_like(c)
    wait_for_quiet()  # A CPU device shares its cores with NumPy's threads.
    for _ in range(2):  # The first run of each touches the result's memory, and brings the clock up.
        device.start(x, y, z, 1, 0)
        device.wait()
    device.download(z, c)
    for _ in range(2):
        peer_seconds, _ = timed(originals()(lambda: a.dot(b, theirs)))
    seconds = {
        "numpy": peer_seconds,
        "copy_in": _span([first]) + _span([second]),
        "kernel": _span(device.chain.events),
        "copy_out": _span([device.last_copy]),
    }
    return seconds, type(device.chain.plans[0].tile).__name__.lower()


def open_device(name: str, dtype: str) -> tuple[host.Streamer, int]:
    found = runtime.find(name)
    return host.Streamer(name, np.dtype(dtype)), 0 if found.host_unified_memory else runtime.usable_bytes(found)


def summary(settings: Settings) -> dict[str, str]:
    device = runtime.find(settings.device)
    return {"device": device.name, "platform": device.platform.name, "driver": device.driver_version}


def _span(events: Sequence[cl.Event]) -> float:
    """The seconds from the start of the first to the end of the last, and never none, however coarse the clock."""
    return float(max(events[-1].profile.end - events[0].profile.start, 1)) / 1e9
