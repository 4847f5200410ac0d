import contextlib
import os
from types import SimpleNamespace

import pytest
import torch

from tilewright.backends.cuda import host, launch, plan, resident

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available() and not INTERPRETED:
        pytest.skip("needs a CUDA GPU")


@pytest.fixture
def kernel_device():
    """Where Triton's kernels run: on the GPU, or on the host when test_interpreter.py has started this process."""
    return "cpu" if INTERPRETED else "cuda"


@pytest.fixture
def gpu_memory(monkeypatch):
    """`gpu_memory(1000)` leaves host arrays that many bytes. With no GPU, the host stands in, and has no streams."""
    if INTERPRETED or not torch.cuda.is_available():
        empty = torch.empty
        monkeypatch.setattr(host, "find", lambda name: torch.device("cpu"))
        monkeypatch.setattr(host, "_copy_stream", lambda gpu: None)
        monkeypatch.setattr(resident, "capability", lambda device: (0, 0))
        monkeypatch.setattr(torch, "empty", lambda *shape, pin_memory=False, **rest: empty(*shape, **rest))
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda self, stream: None)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda gpu: SimpleNamespace(synchronize=lambda: None))
        for name in ("device", "stream"):
            monkeypatch.setattr(torch.cuda, name, contextlib.nullcontext)
    return lambda size: monkeypatch.setattr(host, "usable_bytes", lambda gpu: size)


@pytest.fixture
def tiling():
    """This GPU's tiling, proven or not."""
    if INTERPRETED:
        return plan.Tiling(width=32, kc=64, warps=4, stages=2, band=2)
    capability = torch.cuda.get_device_capability()
    if capability not in plan.TILINGS:
        pytest.skip(f"no tiling for compute capability {capability}")
    return plan.TILINGS[capability]


@pytest.fixture
def verdicts(monkeypatch, tiling):
    """Offers guarded float32 products of any shape to the split kernels, and lists whether they took each."""
    taken, multiply = [], launch.multiply

    def eager_plan(m, n, k, dtype, arithmetic, capability):
        return plan.CudaProductPlan(tiling if dtype == "float32" and arithmetic != "classical" else None, "forced")

    def record(*arguments):
        taken.append(multiply(*arguments))
        return taken[-1]

    monkeypatch.setattr(resident, "plan", eager_plan)
    monkeypatch.setattr(resident, "is_plain", lambda a, b, arithmetic: False)
    monkeypatch.setattr(launch, "multiply", record)
    return taken
