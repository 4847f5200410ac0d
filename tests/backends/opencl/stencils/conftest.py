import numpy as np
import pyopencl.array
import pytest

from tilewright.backends.opencl import runtime
from tilewright.backends.opencl.stencils import launch, plan


@pytest.fixture
def device():
    return "opencl"


@pytest.fixture
def place(queue):
    """Copies a NumPy array to the device, with its strides, and not to the start of a buffer."""

    def copy(x):
        low, high = np.lib.array_utils.byte_bounds(x)
        memory, offset = np.zeros(high - low + 8, np.uint8), x.ctypes.data - low + 8
        np.ndarray(x.shape, x.dtype, memory, offset, x.strides)[...] = x
        buffer = pyopencl.array.to_device(queue, memory).data
        return pyopencl.array.Array(queue, x.shape, x.dtype, data=buffer, offset=offset, strides=x.strides)

    return copy


@pytest.fixture
def gpu_memory(monkeypatch):
    """`gpu_memory(1000)` leaves host arrays that many bytes."""
    return lambda size: monkeypatch.setattr(runtime, "usable_bytes", lambda device: size)


@pytest.fixture(params=["cpu", "gpu"])
def kind(request, limited):
    """Runs the test with the kernels for each kind of device."""
    limited(is_cpu=request.param == "cpu", shares_host_memory=request.param == "cpu")
    return request.param


@pytest.fixture
def tiny_tiles(monkeypatch):
    """So that a small grid has several tiles along each axis, and a work-item several points."""
    monkeypatch.setattr(plan, "CPU_TILES", {1: (50,), 2: (3, 50), 3: (2, 3, 24)})
    monkeypatch.setattr(plan, "GPU_TILES", {1: (32,), 2: (4, 16), 3: (4, 4, 16)})
    monkeypatch.setattr(plan, "GPU_ITEMS", 16)
    launch._prepare.cache_clear()
    yield
    launch._prepare.cache_clear()
