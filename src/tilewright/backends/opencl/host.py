"""Products of host arrays: an OpenCL device as a `streaming.Device`."""

from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from tilewright.backends.offload import streaming
from tilewright.backends.offload.contract import by_columns
from tilewright.backends.opencl import runtime
from tilewright.backends.opencl.launch import Chain
from tilewright.backends.opencl.views import View
from tilewright.measure.launches import announce


def multiply(
    a: NDArray[Any], b: NDArray[Any], c: NDArray[Any], alpha: complex, beta: complex, dtype: str, device: str
) -> None:
    """c = alpha * a @ b + beta * c, computed in `dtype` on the device of this name."""
    streamer = Streamer(device, np.dtype(dtype))
    # The footprint counts every block so many times, so within this budget none exceeds the largest allocation.
    budget = min(runtime.usable_bytes(runtime.find(device)), streaming.COPIES * streamer.chain.limits.allocation_bytes)
    block = streaming.plan_block(a.shape, b.shape, c.shape, budget // streamer.dtype.itemsize)
    streaming.multiply(streamer, a, b, c, alpha, beta, block)


class Streamer:
    """Kernels run on one queue, and copies beside them on another."""

    def __init__(self, device: str, dtype: np.dtype[Any]) -> None:
        self.queues, self.dtype = runtime.queues(device), dtype
        self.chain = Chain(self.queues.kernels)
        self.chain.check((), dtype)
        self.last_copy: cl.Event

    def empty(self, shape: streaming.Shape) -> View:
        return self.chain.empty(shape, self.dtype)

    def upload(self, block: NDArray[Any]) -> View:
        if by_columns(block):
            return self.upload(block.mT).transposed
        buffer = self.empty(block.shape)
        announce("upload", block.size * self.dtype.itemsize)
        if block.size:
            self._copy(buffer.memory, np.ascontiguousarray(block, self.dtype))
        return buffer

    def download(self, buffer: View, block: NDArray[Any]) -> None:
        if buffer.strides[-1] != 1:  # It was uploaded as a transpose.
            return self.download(buffer.transposed, block.mT)
        announce("download", block.size * self.dtype.itemsize)
        direct = block.flags.c_contiguous and block.dtype == self.dtype
        staging = block if direct else np.empty(block.shape, self.dtype)
        self._copy(staging, buffer.memory)
        if not direct:
            np.copyto(block, staging, casting="unsafe")

    def start(self, a: View, b: View, c: View, alpha: complex, beta: complex) -> None:
        self.chain = Chain(self.queues.kernels)
        self.chain.multiply(a, b, c, alpha.real, beta.real)

    def wait(self) -> None:
        if self.chain.events:
            cl.wait_for_events(self.chain.events)

    def _copy(self, target: Any, source: Any) -> None:
        # A blocking write may return as soon as the host's memory has been read, before the device's is written.
        self.last_copy = cl.enqueue_copy(self.queues.copies, target, source, is_blocking=False)
        self.last_copy.wait()
