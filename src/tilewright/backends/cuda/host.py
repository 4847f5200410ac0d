"""Products of host arrays: the GPU as a `streaming.Device`."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tilewright.backends.cuda import resident
from tilewright.backends.cuda.cublas import MAX_LENGTH
from tilewright.backends.offload import streaming
from tilewright.backends.offload.contract import by_columns
from tilewright.machine import affinity, launch
from tilewright.machine.devices import DeviceError
from tilewright.measure.launches import announce
from tilewright.settings import Settings

# Copies pass through page-locked pieces of this size. One core fills them at a fraction of the bus's rate.
PIECE_BYTES = 8 << 20
COPY_THREADS = 8
# The rest is left for padding, cuBLAS's workspace and the allocator's gaps.
MEMORY_SHARE = 0.8


def find(name: str) -> torch.device:
    """The GPU called "cuda:N", or "cuda": the one that the program has selected, or else this rank's own."""
    if torch.version.cuda is None:
        raise DeviceError(
            f"device {name} needs a CUDA build of PyTorch, and {torch.__version__} is not one: "
            "uninstall torch, then install the extra tilewright[cuda] from its source"
        )
    if not torch.cuda.is_available():
        raise DeviceError(f"device {name} is missing: no GPU was found; check the driver and CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    index = int(name.partition(":")[2] or torch.cuda.current_device() or launch.seat.device(count))
    if index >= count:
        raise DeviceError(f"device {name} is missing: the last GPU is cuda:{count - 1}")
    return torch.device("cuda", index)


def multiply(
    a: NDArray[Any],
    b: NDArray[Any],
    c: NDArray[Any],
    alpha: complex,
    beta: complex,
    dtype: str,
    settings: Settings,
) -> None:
    """c = alpha * a @ b + beta * c, computed in `dtype` on the GPU that the settings name."""
    gpu, working = find(settings.device), getattr(torch, dtype)
    block = streaming.plan_block(a.shape, b.shape, c.shape, usable_bytes(gpu) // working.itemsize)
    if dtype == "float16" and block[-1] < a.shape[-1]:
        # A float16 sum is rounded once, not after each block of k.
        return multiply(a, b, c, alpha, beta, "float32", settings)
    block = tuple(min(length, MAX_LENGTH) for length in block)
    streaming.multiply(Gpu(gpu, working, settings), a, b, c, alpha, beta, block)


def usable_bytes(gpu: torch.device) -> int:
    """What is free on the GPU or idle in PyTorch's cache, within any limit set on PyTorch."""
    free, total = torch.cuda.mem_get_info(gpu)
    limit = min(free + torch.cuda.memory_reserved(gpu), total * torch.cuda.get_per_process_memory_fraction(gpu))
    sharers = launch.seat.sharers(torch.cuda.device_count())
    return int(MEMORY_SHARE * (limit - torch.cuda.memory_allocated(gpu))) // sharers


class Gpu:
    """Kernels run on the caller's stream, and copies beside them on a stream of their own."""

    def __init__(self, gpu: torch.device, dtype: torch.dtype, settings: Settings) -> None:
        self.gpu, self.dtype, self.settings = gpu, dtype, settings
        self.copies = _copy_stream(gpu)

    def empty(self, shape: streaming.Shape) -> Tensor:
        # Memory from the kernels' stream could be the scratch space of a kernel that is still running.
        with self._copying():
            return torch.empty(shape, dtype=self.dtype, device=self.gpu)

    def upload(self, block: NDArray[Any]) -> Tensor:
        if by_columns(block):
            return self.upload(block.mT).mT
        buffer = self.empty(block.shape)
        announce("upload", buffer.nbytes)

        def send(index: streaming.Index, staging: Tensor) -> None:
            np.copyto(staging.numpy(), block[index], casting="unsafe")
            buffer[index].copy_(staging)

        self._in_pieces(buffer, send)
        return buffer

    def download(self, buffer: Tensor, block: NDArray[Any]) -> None:
        if by_columns(block):
            return self.download(buffer.mT, block.mT)
        announce("download", buffer.nbytes)

        def fetch(index: streaming.Index, staging: Tensor) -> None:
            np.copyto(block[index], staging.copy_(buffer[index]).numpy(), casting="unsafe")

        self._in_pieces(buffer, fetch)

    def start(self, a: Tensor, b: Tensor, c: Tensor, alpha: complex, beta: complex) -> None:
        resident.multiply_into(a, b, c, alpha, beta, self.settings.arithmetic)

    def wait(self) -> None:
        torch.cuda.current_stream(self.gpu).synchronize()

    @contextmanager
    def _copying(self) -> Iterator[None]:
        # Leaving a stream selects the GPU from before it, which makes a context there. In a new thread that is GPU 0.
        with torch.cuda.device(self.gpu), torch.cuda.stream(self.copies):
            yield

    def _in_pieces(self, buffer: Tensor, move: Callable[[streaming.Index, Tensor], None]) -> None:
        """Call `move` for each contiguous piece of the buffer, with page-locked memory of that shape."""
        pieces = list(streaming.pieces(buffer.shape, PIECE_BYTES // buffer.itemsize))
        inference = torch.is_inference_mode_enabled()

        def run(index: streaming.Index) -> None:
            with self._copying(), torch.inference_mode(inference):
                move(index, torch.empty(buffer[index].shape, dtype=self.dtype, device="cpu", pin_memory=True))

        if len(pieces) == 1:
            return run(pieces[0])
        threads = min(self.settings.threads or COPY_THREADS, COPY_THREADS)
        with affinity.unpinned(), ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, pieces))


@functools.cache
def _copy_stream(gpu: torch.device) -> torch.cuda.Stream:
    """One for each GPU, because PyTorch reuses freed memory only within a stream."""
    return torch.cuda.Stream(gpu)
