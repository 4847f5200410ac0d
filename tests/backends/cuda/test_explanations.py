import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.backends import dlpack
from tilewright.backends.cuda import resident


@pytest.fixture
def on_gpu(monkeypatch, kernel_device):
    """Puts an array where the kernels run. For the interpreter, the host stands in."""
    if kernel_device == "cpu":
        stand_in(monkeypatch)
        monkeypatch.setattr(torch.cuda, "device", lambda device: torch.no_grad())
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    return lambda x: torch.tensor(x, dtype=torch.float32, device=kernel_device)


def stand_in(monkeypatch):
    monkeypatch.setattr(dlpack, "gpu_index", lambda x: 0 if isinstance(x, torch.Tensor) else None)
    monkeypatch.setattr(resident, "capability", lambda device: (9, 0))


def test_a_tensor_on_the_host_keeps_its_values_and_its_version():
    @tw.stencil
    def shift(x, y):
        x[0, 0] = y[0, 1]

    a, out = torch.ones(3, 3), torch.zeros(3, 3)
    assert tw.explain(a, a, out).algorithm == "tiny"
    assert tw.explain(shift, out, a).algorithm == "fused sweep"
    assert not out.any()
    assert out._version == 0


def test_a_product_for_cublas_says_why(monkeypatch):
    stand_in(monkeypatch)
    monkeypatch.setattr(resident, "is_plain", lambda a, b, arithmetic: True)  # as it is on a GPU
    a = torch.ones(8, 8)
    assert (tw.explain(a, a).algorithm, tw.explain(a, a).why[:12]) == ("cuBLAS", "k is outside")
    assert [copy.kind for copy in tw.explain(a, a.half(), out=a).copies] == ["cast", "overlap"]
    assert (a == 1).all()


@pytest.mark.gpu
def test_the_guards_verdicts_are_the_real_ones(on_gpu, verdicts):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(1, 2, (2, 3, 128)), rng.uniform(1, 2, (2, 128, 3))
    b[1] = np.round(b[1] * 9)
    found = tw.explain(on_gpu(a), on_gpu(b))
    assert verdicts == [True, False]
    assert (found.guard.passed, found.guard.total) == (1, 2)
    assert "whole numbers" in next(iter(found.guard.refused))
    assert "tl.dot" in found.code()
