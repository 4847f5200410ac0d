"""The contract of matmul and gemm on tensors. Without a GPU, host tensors stand in and take the path to cuBLAS."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch

from tilewright.backends import dlpack
from tilewright.backends.cuda import cublas, products, resident
from tilewright.machine.devices import DeviceError
from tilewright.settings import Settings

GUARDED, CLASSICAL = Settings(), Settings(arithmetic="classical")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def whole(request, monkeypatch):
    """Makes tensors of small whole numbers, whose products are exact."""
    if request.param == "cpu":
        monkeypatch.setattr(dlpack, "gpu_index", lambda x: 0 if isinstance(x, torch.Tensor) else None)
        monkeypatch.setattr(resident, "capability", lambda device: (0, 0))
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randint(-4, 5, shape, generator=generator).float().to(request.param)


@pytest.fixture
def switches():
    matmul = torch.backends.cuda.matmul
    yield matmul
    torch.set_float32_matmul_precision("highest")
    torch.backends.fp32_precision = matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"


def matmul(a, b, out=None, **keywords):
    return products.matmul(a, b, out, GUARDED, **keywords)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((5, 7), (7, 3)),
        ((7,), (7,)),
        ((7,), (7, 3)),
        ((5, 7), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 5, 7), (7,)),
        ((4, 5, 7), (7, 3)),
        ((5, 7), (1, 1, 7, 3)),
        ((5, 7), (4, 7, 3)),
        ((2, 1, 5, 7), (4, 7, 3)),
        ((2, 0), (0, 3)),
        ((0, 7), (7, 3)),
        ((0, 5, 7), (7, 3)),
    ],
)
def test_shapes_follow_numpy(whole, a_shape, b_shape):
    a, b = whole(*a_shape), whole(*b_shape)
    expected = torch.tensor(a.cpu().numpy() @ b.cpu().numpy(), device=a.device)
    assert_equal(matmul(a, b), expected)
    out = torch.full_like(expected, math.nan)
    assert matmul(a, b, out) is out
    assert_equal(out, expected)


def test_strided_operands_and_outputs(whole):
    a, b = whole(3, 14, 10).mT[:, ::2, ::2], whole(1, 3).expand(7, 3)
    for out in (whole(3, 3, 5).mT, whole(3, 5, 6)[..., ::2], whole(2, 3, 5, 3)):
        assert_equal(matmul(a, b, out), (a @ b).expand_as(out))
    assert_equal(matmul(a[0], b, whole(6, 10).T[::2, ::2]), a[0] @ b)


def test_the_output_may_overlap_an_operand(whole):
    x = whole(301, 300)
    expected = x[1:] @ x[1:].T + 2 * x[:-1]
    assert_equal(products.gemm(x[1:], x[1:].T, x[:-1], 1, 2, GUARDED), expected)


def test_what_is_multiplied_by_zero_is_not_read(whole):
    a, c = whole(9, 9), whole(9, 9)
    nans = torch.full_like(a, math.nan)
    assert_equal(products.gemm(nans, nans, c.clone(), 0, 2, GUARDED), 2 * c)
    assert_equal(products.gemm(nans, nans, nans.clone(), 0, 0, GUARDED), torch.zeros_like(c))
    assert_equal(products.gemm(a, a, nans, np.float32(3), 0, GUARDED), 3 * a @ a)


def test_complex_factors_and_lazy_conjugates(whole):
    z, c = torch.complex(whole(4, 6), whole(4, 6)), torch.complex(whole(4, 4), whole(4, 4))
    expected = 2j * z @ z.mH + (1 - 1j) * c.conj()
    assert_equal(products.gemm(z, z.mH, c.conj(), 2j, 1 - 1j, GUARDED).resolve_conj(), expected)


@pytest.mark.parametrize(
    ("left", "right", "keywords", "result"),
    [
        (torch.float16, torch.float16, {}, torch.float16),
        (torch.bfloat16, torch.bfloat16, {}, torch.bfloat16),
        (torch.bfloat16, torch.float16, {}, torch.float32),
        (torch.int64, torch.float32, {}, torch.float64),
        (torch.float64, torch.complex64, {}, torch.complex128),
        (torch.int32, torch.int32, {"dtype": np.float32}, torch.float32),
        (torch.float32, torch.float32, {"dtype": torch.float64}, torch.float64),
    ],
)
def test_dtypes_promote_as_in_numpy(whole, left, right, keywords, result):
    a, b = whole(3, 4), whole(4, 5)
    assert_equal(matmul(a.to(left), b.to(right), **keywords), (a @ b).to(result))


def test_gemm_works_in_the_precision_of_the_c_that_it_reads(whole):
    a, c = whole(3, 3), whole(3, 3).double() + 2**-40
    expected = (a @ a).double() + c
    assert_equal(products.gemm(a, a, c, True, 1, GUARDED), expected)
    assert_equal(products.gemm(a, a, None, 1j, 0, GUARDED), 1j * (a @ a))


def test_an_output_of_another_dtype_follows_the_casting_rule(whole):
    a = whole(3, 3)
    assert_equal(matmul(a, a, a.double()), (a @ a).double())
    assert_equal(matmul(a, a, a.int(), casting="unsafe"), (a @ a).int())
    with pytest.raises(TypeError, match="cannot cast float32 to int32"):
        matmul(a, a, a.int())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: matmul(x, x[:2]), ValueError, "cannot be multiplied"),
        (lambda x: matmul(x, x[0, 0]), ValueError, "cannot be multiplied"),
        (lambda x: matmul(x.expand(2, 3, 3), x.expand(4, 3, 3)), ValueError, "broadcast"),
        (lambda x: matmul(x, x, x[:2]), ValueError, r"has shape \(3, 3\), but the output has \(2, 3\)"),
        (lambda x: matmul(x.expand(2, 3, 3), x, x), ValueError, "but the output has"),
        (lambda x: matmul(x, x, x[0].expand(3, 3)), ValueError, "share memory"),
        (lambda x: matmul(x, x, x.clone().as_strided((3, 3), (2, 1))), ValueError, "share memory"),
        (lambda x: matmul(x[0, :1].expand(2**31), x[0, :1].expand(2**31)), ValueError, "cuBLAS takes"),
        (lambda x: matmul(x, np.eye(3)), ValueError, "on cuda:0, the host"),
        (lambda x: matmul(x.int(), x.int()), TypeError, "not int32"),
        (lambda x: matmul(x, x.to_sparse()), TypeError, "dense"),
        (lambda x: matmul(x, x, axes=[]), TypeError, "not axes"),
        (lambda x: matmul(x, x.clone().requires_grad_()), ValueError, "no gradients"),
        (lambda x: products.gemm(x, x, x, 1j, 0, GUARDED), TypeError, "cannot cast complex64 to float32"),
    ],
)
def test_bad_input_is_refused_by_name(whole, call, error, message):
    with pytest.raises(error, match=message):
        call(whole(3, 3))


def test_parameters_may_be_multiplied_when_no_gradient_is_wanted(whole):
    weights = torch.nn.Parameter(whole(3, 3))
    with torch.no_grad():
        assert_equal(matmul(weights, weights), weights @ weights)


@pytest.mark.parametrize(
    "allow",
    [
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    ],
)
def test_tf32_and_autocast_do_not_apply_and_stay_set(whole, switches, allow):
    b = whole(512, 512) + 1 / 3
    eye = torch.eye(512, device=b.device)
    allow()
    assert_equal(products.matmul(eye, b, None, CLASSICAL), b)
    with torch.autocast(b.device.type):
        assert_equal(products.matmul(eye, b, None, CLASSICAL), b)
    assert switches.fp32_precision == "tf32"


@pytest.mark.parametrize("level", ["high", "medium", None])
def test_another_thread_can_read_pytorchs_precision_at_any_moment(switches, level):
    def read(*_):
        seen.append((switches.allow_tf32, torch.get_float32_matmul_precision(), cpu.fp32_precision))
        return read

    torch.set_float32_matmul_precision(level) if level else setattr(switches, "allow_tf32", True)
    seen, cpu, tracer = [], torch.backends.mkldnn.matmul, sys.gettrace()
    sys.settrace(read)  # before every line, where another thread could run
    try:
        during = cublas.at_full_precision(lambda a, b: switches.fp32_precision, torch.eye(2), torch.eye(2))
    finally:
        sys.settrace(tracer)
    read()
    assert during == "ieee"
    assert seen[0] == seen[-1]


def test_a_switch_that_followed_the_global_one_still_does(switches):
    torch.backends.fp32_precision = "tf32"
    cublas.multiply(torch.eye(2), torch.eye(2), torch.eye(2), 1, 0)
    torch.backends.fp32_precision = "ieee"
    assert switches.fp32_precision == "ieee"


def test_float16_is_summed_in_float32(whole):
    ones = torch.ones_like(whole(1, 4096), dtype=torch.float16)
    assert matmul(ones, ones.T).item() == 4096
    assert torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction


def test_a_missing_gpu_is_an_error():
    with pytest.raises(DeviceError, match="device cuda:99 "):
        products.matmul(np.eye(2), np.eye(2), None, Settings(device="cuda:99"))


def test_a_missing_library_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; from tilewright.backends.cuda import products"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "DeviceError" in error
    assert "tilewright[cuda]" in error
