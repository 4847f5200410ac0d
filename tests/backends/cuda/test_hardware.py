"""What only a GPU can show: streams, other libraries' arrays, host arrays and very large ones."""

import gc
from concurrent.futures import ThreadPoolExecutor

import families
import numpy as np
import pytest
import torch

from tilewright.backends.cuda import products
from tilewright.settings import Settings

pytestmark = pytest.mark.gpu

ON_GPU = Settings(device="cuda")
DELAY = 200_000_000  # Clock cycles: long enough that work on the wrong stream runs first.


def matmul(a, b, out=None):
    return products.matmul(a, b, out, ON_GPU)


def normal(*shape):
    return torch.randn(shape, device="cuda")


def assert_product(c, a, b):
    a, b, c = (torch.as_tensor(x, device="cuda") for x in (a, b, c))
    torch.testing.assert_close(c.double(), a.double() @ b.double(), rtol=0, atol=1e-3)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def memory_limit():
    def limit(extra_bytes):
        gc.collect()
        torch.cuda.empty_cache()
        total = torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + extra_bytes) / total)

    yield limit
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_stacks_are_split_matrix_by_matrix_or_as_one(verdicts):
    a, b = normal(3, 70, 2048), normal(3, 2048, 50)
    a[1] = a[1].round()
    assert_product(matmul(a, b), a, b)
    assert_product(matmul(a[::2], b[0]), a[::2], b[0])
    assert verdicts == [True, False, True, True]


def test_lazily_negated_views_and_overlap_reach_the_kernels_intact(verdicts):
    a, b = torch.complex(normal(2048, 2048), normal(2048, 2048)).conj().imag, normal(2048, 2048)
    before = b.clone()
    assert_product(matmul(a, b, b), a, before)
    assert verdicts == [True]


def test_autograd_learns_that_the_output_changed(verdicts):
    x, c = normal(64, 64).requires_grad_(), normal(64, 64)
    loss = (x * c).sum()
    matmul(normal(64, 2048), normal(2048, 64), c)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        matmul(normal(64, 2048), normal(2048, 64))
    assert verdicts == [True, True]


def test_work_follows_the_callers_stream(verdicts):
    a, b, late = normal(256, 2048), normal(2048, 256), normal(256, 2048)
    matmul(a, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        assert_product(matmul(a.copy_(late), b), late, b)


def test_a_cuda_graph_records_cublas(verdicts):
    a, b, graph = normal(256, 2048), normal(2048, 256), torch.cuda.CUDAGraph()
    assert_product(a @ b, a, b)  # cuBLAS cannot start up during a recording.
    with torch.cuda.graph(graph):
        c = matmul(a, b)
    a.normal_()
    graph.replay()
    assert_product(c, a, b)
    assert verdicts == []


def test_threads_each_get_their_own_result(verdicts):
    pairs = [(normal(256, 2048), normal(2048, 256)) for _ in range(12)]
    expected = [matmul(*pair) for pair in pairs]
    with ThreadPoolExecutor(12) as pool:
        assert all(map(torch.equal, pool.map(lambda pair: matmul(*pair), pairs), expected))


def test_cupy_arrays_come_back_as_cupy_on_cupys_stream(cupy, verdicts):
    a, b, late = (cupy.asarray(x) for x in (normal(256, 2048), normal(2048, 256), normal(256, 2048)))
    matmul(a, b)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(DELAY)
        a[...] = late
        c = matmul(a, b)
        assert isinstance(c, cupy.ndarray)
        assert_product(c.get(), late, b)
    assert verdicts == [True, True]


def test_cupys_per_thread_stream_gets_its_result(cupy):
    with cupy.cuda.Stream.ptds:
        x = cupy.ones((64, 64), "float32")
        assert (matmul(x, x).get() == 64).all()


def test_negative_strides_in_operands_and_output(cupy):
    x = cupy.arange(144, dtype="float32").reshape(12, 12)
    a, b, c = x[::2, ::-2], x[::-2, 1::2], x[:6, :6].copy()[::-1]
    expected = a.get() @ b.get() + 2 * c.get()
    assert products.gemm(a, b, c, 1, 2, ON_GPU) is c
    np.testing.assert_array_equal(c.get(), expected)


def test_managed_memory_and_mixed_libraries(cupy):
    managed = cupy.ndarray((8, 8), "float32", cupy.cuda.malloc_managed(256))
    a = normal(8, 8)
    assert matmul(a, a, managed) is managed
    assert_product(managed.get(), a, a)
    assert isinstance(matmul(managed, a), cupy.ndarray)
    assert_product(matmul(a, managed), a, managed.get())


def test_jax_arrays_come_back_as_jax_and_are_never_written(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    values = np.arange(9, dtype=np.float32).reshape(3, 3)
    a = jax.device_put(values)
    assert isinstance(matmul(a, a), jax.Array)
    np.testing.assert_array_equal(matmul(a, a), values @ values)
    with pytest.raises(ValueError, match="read-only"):
        matmul(a, a, a)


def test_host_arrays_larger_than_the_memory_allowed(verdicts, memory_limit):
    a, b = families.operands("normal", np.float32, 8000, 7000, 9000)
    memory_limit(400e6)
    assert a.nbytes + b.nbytes > 400e6
    c = matmul(a, b)
    assert len(verdicts) > 4
    assert all(verdicts)
    memory_limit(8e9)
    assert_product(c, a, b)


def test_without_room_to_pack_cublas_runs(verdicts, memory_limit):
    a, b = normal(8192, 8192), normal(8192, 8192)
    expected, c = a @ b, torch.empty_like(a)
    memory_limit(50e6)
    matmul(a, b, c)
    memory_limit(1e9)
    assert verdicts == [False]
    assert torch.equal(c, expected)


@pytest.mark.parametrize("arithmetic", ["guarded", "classical"])
@pytest.mark.parametrize(("m", "n", "k"), [(2**20 + 300, 200, 2048), (200, 2**20 + 300, 2048), (47000, 46000, 2048)])
def test_more_than_2_to_the_31_elements(verdicts, m, n, k, arithmetic):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 24e9:
        pytest.skip("needs 24 GB on the GPU")
    a, b = normal(m, k), normal(k, n)
    c = products.matmul(a, b, None, Settings(arithmetic=arithmetic))
    assert verdicts == [True] * (arithmetic == "guarded")
    for edge in (np.s_[:100], np.s_[-100:]):
        assert_product(c[edge, edge], a[edge], b[:, edge])


def test_a_dot_of_a_billion_ones_does_not_stall():
    ones = torch.ones(10**9, device="cuda")
    assert matmul(ones, ones).item() == pytest.approx(1e9, rel=2**-23)


def test_nvml_describes_the_card_that_pytorch_uses():
    from tilewright.machine import gpus

    card, properties = gpus.Card(gpus.uuids()[0]), torch.cuda.get_device_properties(0)
    assert card.description()["compute_capability"] == f"{properties.major}.{properties.minor}"
    assert card.description()["name"] in properties.name
    assert card.sensors()["mhz"] > 0
