"""AMD's GPUs, a second GPU and the per-thread stream, on stand-ins that keep to PyTorch's rules for them."""

import contextlib
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tilewright.backends import dlpack
from tilewright.backends.cuda import arrays, host, plan, products, resident
from tilewright.backends.cuda.stencils import runners
from tilewright.machine.devices import DeviceError
from tilewright.settings import Settings


@pytest.fixture
def rocm(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "6.4")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(dlpack, "gpu_index", lambda x: 0)


def test_an_mi200_does_not_get_the_h100s_kernels(rocm):
    capability = resident.capability.__wrapped__(torch.device("cuda", 0))
    assert plan.plan(8192, 8192, 8192, "float32", "guarded", capability).tiling is None


def test_a_stencil_on_an_amd_gpus_tensors_is_refused_with_the_remedy(rocm):
    with pytest.raises(DeviceError, match="opencl"):
        runners.runner_for([torch.ones(3)], Settings())


class TwoGpus(threading.local):
    """Each thread starts on GPU 0. Leaving a stream makes a context on the GPU that was current before it."""

    current, with_context = 0, None

    @contextlib.contextmanager
    def device(self, gpu):
        before, self.current = self.current, 1
        yield
        self.current = before

    @contextlib.contextmanager
    def stream(self, stream):
        self.with_context.add(self.current)
        with self.device(1):
            yield


@pytest.fixture
def gpus(monkeypatch, gpu_memory):
    if torch.cuda.is_available():
        pytest.skip("the host stands in for the GPU only where there is none")
    gpu_memory(10**6)
    monkeypatch.setattr(TwoGpus, "with_context", set())
    gpus = TwoGpus()
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, getattr(gpus, name))
    return gpus


@pytest.mark.parametrize("piece_bytes", [200, 10**6])
def test_copies_to_the_second_gpu_leave_the_first_alone(monkeypatch, gpus, piece_bytes):
    monkeypatch.setattr(host, "PIECE_BYTES", piece_bytes)
    x = np.ones((20, 20))
    assert (products.matmul(x, x, None, Settings(device="cuda:1")) == 20).all()
    assert gpus.with_context == {1}


@pytest.mark.parametrize(("library", "stream"), [("jax", 0x7000), ("cupy", 2)])
def test_a_result_is_exported_from_the_second_gpu_and_to_the_per_thread_stream(monkeypatch, gpus, library, stream):
    class Array:
        def __array_namespace__(self):
            return SimpleNamespace(from_dlpack=lambda x: torch.from_dlpack(x.__dlpack__(stream=stream)).tolist())

    def export(tensor, stream):
        if gpus.current != 1 or stream == 2:
            raise BufferError("PyTorch exports only from the current GPU, and not to the per-thread stream")
        return torch.to_dlpack(tensor)

    cuda = SimpleNamespace(Device=gpus.device, get_current_stream=lambda: SimpleNamespace(ptr=stream))
    monkeypatch.setitem(sys.modules, library, SimpleNamespace(ndarray=Array, cuda=cuda))
    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda handle, index: None)
    monkeypatch.setattr(torch.Tensor, "__dlpack__", export)
    monkeypatch.setattr(dlpack, "gpu_index", lambda x: 1)
    monkeypatch.setattr(arrays, "Borrowed", lambda x: SimpleNamespace(read=lambda: torch.ones(2, 2)))
    assert products.matmul(Array(), Array(), None, Settings()) == [[2, 2], [2, 2]]
