"""Products of host arrays. Without a GPU, the host stands in, which tests all but the streams."""

import numpy as np
import pytest
import torch

from tilewright.backends.cuda import host, products
from tilewright.settings import Settings

HAS_GPU = torch.cuda.is_available()
pytestmark = [pytest.mark.gpu] * HAS_GPU

ON_GPU = Settings(device="cuda")


def matmul(a, b):
    return products.matmul(a, b, None, ON_GPU)


@pytest.mark.parametrize("dtype", ["float16", "float32", ">f8", "complex64"])
@pytest.mark.parametrize("budget", [6000 if HAS_GPU else 90_000, 10**9])
def test_host_arrays_of_any_layout(monkeypatch, gpu_memory, dtype, budget):
    gpu_memory(budget)
    monkeypatch.setattr(host, "PIECE_BYTES", 400 if HAS_GPU else 2000)
    x = np.random.default_rng(0).integers(-3, 4, (3, 40, 40)).astype(dtype)
    x.flags.writeable = False
    for a, b in [
        (x[0], x[1].T),
        (x[:, ::2, ::-2], x[0, :20]),
        (x[0, 0], x),
        (x[0, 0], x[0, 1]),
        (x[0, :, :0], x[0, :0]),
    ]:
        assert type(matmul(a, b)) is type(a @ b)
        np.testing.assert_array_equal(matmul(a, b), a @ b, strict=True)
    c = np.asfortranarray(x)[::-1]
    expected = 2 * x @ x[0] - c
    assert products.gemm(x, x[0], c, 2, -1, ON_GPU) is c
    np.testing.assert_array_equal(c, expected)


def test_an_output_whose_elements_share_memory_is_refused(gpu_memory):
    gpu_memory(10**6)
    x, c = np.ones((2, 4, 4)), np.ndarray((2, 4, 4), float, np.zeros(16), strides=(0, 32, 8))
    with pytest.raises(ValueError, match="share memory"):
        products.gemm(x, x, c, 1, 1, ON_GPU)


def test_a_float16_sum_cut_into_blocks_is_rounded_once(gpu_memory):
    gpu_memory(1200)
    x = np.ones(4096, np.float16)
    x[0] = 60000
    assert matmul(x, np.ones_like(x)) == np.float16(64095)
