"""What only a GPU can show: the mathematical library, streams, other libraries' arrays, host and very large arrays."""

import numpy as np
import pytest
import torch
from device_sweeps import check_every_function
from layouts import LAYOUTS

import tilewright as tw
from tilewright.backends.cuda import host

pytestmark = pytest.mark.gpu

DELAY = 200_000_000  # Clock cycles: long enough that work on the wrong stream runs first.
VALUES = np.random.default_rng(0).standard_normal((70, 300)).astype(np.float32)


@tw.stencil(mode=("wrap", "interior"))
def mix(new, old):
    new[0, 0] = old[-1, 0] - old[0, 1]


def mixed(old, new=None):
    new = np.array(old if new is None else new)
    new[:, :-1] = np.roll(old, 1, 0)[:, :-1] - old[:, 1:]
    return new


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_function_is_numpys(dtype):
    check_every_function("cuda", dtype, ulps=4)


def test_a_long_sum_is_accurate_and_has_the_same_bits_in_every_run():
    x, squares = torch.randn(2**26 + 5, device="cuda"), tw.stencil(lambda x: (x[0] ** 2, tw.max(x[0])))
    ((total, largest),) = {squares(x) for _ in range(20)}
    assert total == pytest.approx((x * x).double().sum().item(), rel=1e-14)
    assert largest == x.max().item()
    x[2**25] = torch.nan
    assert np.isnan(squares(x)).all()


@pytest.mark.parametrize("shape", [(2**31 + 77,), (2**16 + 1, 2**15)])
def test_more_than_two_to_the_31_elements(shape):
    if host.usable_bytes(torch.device("cuda", torch.cuda.current_device())) < 10 * 2**31:
        pytest.skip("needs 20 GiB of GPU memory")
    here, ahead = (0,) * len(shape), (1, 0)[: len(shape)]

    @tw.stencil(mode="wrap")
    def shift(new, old):
        new[here] = old[ahead]
        return 1, tw.max(tw.index(0))

    old, new = torch.randint(1, 100, shape, dtype=torch.int8, device="cuda"), torch.zeros(shape, device="cuda")
    assert shift(new, old) == (old.numel(), shape[0] - 1)
    result = new.to(torch.int8)
    assert torch.equal(result[:-1], old[1:])
    assert torch.equal(result[-1], old[0])


def test_work_follows_the_callers_stream_and_can_be_recorded():
    late = torch.tensor(VALUES, device="cuda")
    new, old, graph = late.clone(), torch.zeros_like(late), torch.cuda.CUDAGraph()
    mix(new, old)
    with torch.cuda.graph(graph):
        mix(new, old)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        mix(new, old.copy_(late))
        np.testing.assert_array_equal(new.cpu().numpy(), mixed(VALUES))
    old.neg_()
    graph.replay()
    np.testing.assert_array_equal(new.cpu().numpy(), mixed(-VALUES, VALUES))


def test_autograd_learns_that_the_output_changed():
    x, new = torch.randn(2, 64, 64, device="cuda")
    loss = (x.clone().requires_grad_() * new).sum()
    mix(new, torch.ones_like(new))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_cupy_arrays_with_negative_strides_on_cupys_stream(cupy):
    late = cupy.asarray(VALUES)
    new, old = cupy.asarray(VALUES[::-1].copy())[::-1], cupy.zeros((70, 600), "float32")[::-1, ::-2]
    mix(new, old)
    old[...] = 2 * late
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(DELAY)
        old[...] = late
        mix(new, old)
        grid = mix.iterate(old, steps=3).grid
        assert isinstance(grid, cupy.ndarray)
        np.testing.assert_array_equal(new.get(), mixed(VALUES))
        np.testing.assert_array_equal(grid.get(), mixed(mixed(mixed(VALUES))))


def test_libraries_may_be_mixed_but_not_places(cupy):
    old, new = torch.tensor(VALUES, device="cuda"), cupy.asarray(VALUES)
    mix(new, old)
    np.testing.assert_array_equal(new.get(), mixed(VALUES))
    with pytest.raises(ValueError, match="cuda:0, the host"):
        mix(new, VALUES)


def test_jax_arrays_are_iterated_and_never_written(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    old = jax.device_put(VALUES)
    grid = mix.iterate(old, steps=2).grid
    assert isinstance(grid, jax.Array)
    np.testing.assert_array_equal(grid, mixed(mixed(VALUES)))
    with pytest.raises(ValueError, match="read-only"):
        mix(old, old)


@pytest.mark.parametrize("layout", ["rows", "columns", "scattered", "unaligned"])
def test_host_arrays(layout):
    x = LAYOUTS[layout](VALUES)
    with tw.config(device="cuda"):
        np.testing.assert_array_equal(mix.iterate(x, steps=2).grid, mixed(mixed(VALUES)), strict=True)
        assert mix.iterate(x[:0], steps=2).grid.shape == (0, 300)
        mix(x, x)
    np.testing.assert_array_equal(x, mixed(VALUES))


def test_host_arrays_beyond_the_gpus_memory(monkeypatch):
    monkeypatch.setattr(host, "usable_bytes", lambda gpu: VALUES.nbytes // 2)
    x = VALUES.copy()
    with tw.config(device="cuda"):
        np.testing.assert_array_equal(mix.iterate(x, steps=3).grid, mixed(mixed(mixed(VALUES))), strict=True)
        mix(x, x)
    np.testing.assert_array_equal(x, mixed(VALUES))
