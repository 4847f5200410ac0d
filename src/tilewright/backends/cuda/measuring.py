"""What `bench` and `check` measure with. The copies and the kernels of a product are timed by device events."""

from collections.abc import Callable
from typing import Any, TypeVar

from numpy.typing import NDArray

from tilewright.machine.devices import naming_the_extra
from tilewright.settings import Settings, current

with naming_the_extra("cuda"):
    import torch

    from tilewright.backends.cuda import host, resident

PEER = "cuBLAS"
HEADING = "{gpu}, CUDA {cuda}, PyTorch {torch}"

Value = TypeVar("Value")


def timed(work: Callable[[], Value]) -> tuple[float, Value]:
    """The seconds from an idle stream to the end of `work`, the host's part included, and what it returned."""
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    stream = torch.cuda.current_stream()
    stream.synchronize()
    start.record(stream)
    value = work()
    stop.record(stream)
    stop.synchronize()
    return start.elapsed_time(stop) / 1e3, value


def time_phases(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any], settings: Settings) -> tuple[dict[str, float], str]:
    """Compute c = a @ b. Returns the seconds of each phase and of cuBLAS, and which kernels ran."""
    gpu = host.find(settings.device)
    if 2 * (a.nbytes + b.nbytes + c.nbytes) > (room := host.usable_bytes(gpu)):
        raise MemoryError(f"timing the phases apart needs the arrays twice on {gpu}, which has {room / 2**30:.1f} GiB")
    device, seconds = host.Gpu(gpu, getattr(torch, c.dtype.name), settings), {}
    with torch.cuda.device(gpu):
        ours, theirs = device.empty(c.shape), device.empty(c.shape)
        seconds["copy_in"], (x, y) = timed(lambda: (device.upload(a), device.upload(b)))
        resident.multiply(x, y, theirs, 1, 0, "classical")  # The GPU has idled, so this brings its clock up.
        seconds["cublas"], _ = timed(lambda: resident.multiply(x, y, theirs, 1, 0, "classical"))
        seconds["kernel"], split = timed(lambda: resident.multiply(x, y, ours, 1, 0, settings.arithmetic))
        seconds["copy_out"], _ = timed(lambda: device.download(ours, c))
    return seconds, "split" if split else "cuBLAS"


def open_device(name: str, dtype: str) -> tuple[host.Gpu, int]:
    torch.cuda.set_device(gpu := host.find(name))
    is_integrated = torch.cuda.get_device_properties(gpu).is_integrated
    return host.Gpu(gpu, getattr(torch, dtype), current()), 0 if is_integrated else host.usable_bytes(gpu)


def summary(settings: Settings) -> dict[str, str]:
    name = torch.cuda.get_device_name(host.find(settings.device))
    return {"gpu": name, "cuda": str(torch.version.cuda), "torch": str(torch.__version__)}
