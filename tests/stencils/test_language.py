"""What can be written in a stencil means what it does in NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright.backends.cpu.stencils.kernel import update_box
from tilewright.backends.expression import EXACT, LIBRARY
from tilewright.jit import mathematics

SPECIAL = [0.0, -0.0, 1, -1, 0.5, -2.5, 2, 3, 7, np.inf, -np.inf, np.nan]


def pointwise(functions, dtype):
    """Pairs of our result and NumPy's, from one kernel, for ordinary and special values."""
    random = np.random.default_rng(0)
    a, b = (np.r_[x.ravel(), random.normal(0, 2, 99)].astype(dtype) for x in np.meshgrid(SPECIAL, SPECIAL))

    @tw.stencil
    def chosen(out, a, b, number):
        out[0] = 0
        for each, function in enumerate(functions):
            out[0] = tw.where(number == each, function(a[0], b[0]), out[0])

    for number, function in enumerate(functions):
        out = np.empty_like(a)
        chosen(out, a, b, number)
        with np.errstate(all="ignore"):
            yield out, function(a, b).astype(dtype)


def by_name(name):
    ufunc = getattr(np, name)
    return lambda *operands: ufunc(*operands[: ufunc.nin])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_operations_give_numpys_values(dtype, isa):
    names = "sqrt minimum maximum fmin fmax sign square reciprocal fabs heaviside isnan isinf isfinite logical_xor"
    functions = [
        *map(by_name, (*EXACT, *names.split())),
        lambda a, b: (1 - a) / (b + 0.1) * -abs(a) + 2 / +b,
        lambda a, b: a**2 + b**0.5 + a**-1,
        lambda a, b: a % b,
        lambda a, b: a % 2,
        lambda a, b: a // b,
        lambda a, b: np.clip(a, -1, b),
        lambda a, b: np.where((a < b) & ~(a == 0) | (a >= 2) ^ (b != 1), a, 0.1),
        lambda a, b: (a <= b) * a + np.where(b, 1, 0) * b,
    ]
    for number, (ours, expected) in enumerate(pointwise(functions, dtype)):
        assert_array_equal(ours, expected, err_msg=f"function {number}")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_library_functions_are_within_a_few_units(dtype, isa):
    functions = [*map(by_name, (*LIBRARY, "deg2rad", "degrees")), lambda a, b: a**3 * 2**b, lambda a, b: a**4 * b**-2]
    for number, (ours, expected) in enumerate(pointwise(functions, dtype)):
        assert_allclose(ours, expected, rtol=8 * np.finfo(dtype).eps, err_msg=f"function {number}")


def test_functions_need_no_vector_library(monkeypatch):
    monkeypatch.setattr(update_box, "_is_cached", False)  # Other tests must not meet these kernels.
    monkeypatch.setattr(mathematics, "_ABI", {})
    for ours, expected in pointwise([by_name("tanh"), by_name("arctan2")], np.float32):
        assert_allclose(ours, expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", "?bBhHiIlLfd")
def test_coefficients_and_masks_may_have_any_real_dtype(dtype, isa):
    @tw.stencil(mode="reflect")
    def scale(out, x, c):
        out[0] = x[0] * c[1]

    random = np.random.default_rng(1)
    x, c, out = random.random(70, np.float32), random.integers(-3, 3, 70).astype(dtype), np.empty(70)
    for each in c, np.repeat(c, 2)[::2]:
        scale(out, x, each)
        assert_array_equal(out, x * np.r_[c[1:], c[-1]])


def test_a_coefficient_may_be_broadcast_along_any_axis():
    @tw.stencil(mode="wrap")
    def product(out, a, b):
        out[0, 0] = a[1, 1] * b[-1, -1]

    a, b, out = np.arange(5.0)[:, None], np.arange(40.0), np.empty((5, 40))
    product(out, np.broadcast_to(a, out.shape), np.broadcast_to(b, out.shape))
    assert_array_equal(out, np.roll(a, -1) * np.roll(b, 1))


@pytest.mark.parametrize("order", "CF")
def test_the_index_and_the_step_are_available(order):
    @tw.stencil
    def label(out):
        out[0, 0, 0] = tw.index(0) * 10_000 + tw.index(1) * 100 + tw.index(-1) + tw.step() / 8

    out = np.empty((3, 4, 37), order=order)
    label(out, step=3)
    assert_array_equal(out, np.fromfunction(lambda i, j, k: i * 10_000 + j * 100 + k + 3 / 8, out.shape))


def test_an_index_is_exact_beyond_what_float32_and_int32_can_count():
    @tw.stencil(mode="nearest")
    def count(x):
        return tw.where(tw.index(0) == 2**31 + 1, x[1], 0)

    assert count(np.broadcast_to(np.float32(3), 2**31 + 40)) == 3


def test_scalars_do_not_widen_float32_and_do_not_recompile():
    def function(out, x, h, *, flag=True):
        out[0] = tw.where(flag & (x[0] > 0.5), h * h * x[0], x[0])

    stencil, x, out = tw.stencil(function), np.random.default_rng(2).random(50, np.float32), np.empty(50, np.float32)
    for number, h in enumerate((0.1, 3, np.float64(0.7), np.array(0.3))):
        stencil(out, x, h=h, flag=number != 1)
        assert_array_equal(out, np.where((number != 1) & (x > 0.5), float(h) ** 2 * x, x))
    assert len(stencil._forms) == 1


@tw.stencil
def statistics(x):
    return x[0, 0], tw.max(x[0, 0]), tw.min(x[0, 1]), x[0, 0] > 0


def test_returned_values_are_reduced_in_float64(isa):
    x = np.random.default_rng(3).standard_normal((300, 1001), np.float32) + 1
    inner = x[:, :-1]
    expected = pytest.approx(math.fsum(inner.ravel()), rel=1e-14), inner.max(), x[:, 1:].min(), (inner > 0).sum()
    assert statistics(x) == expected


def test_a_sum_has_the_same_bits_on_any_threads_and_at_any_address():
    values, results = np.random.default_rng(4).standard_normal((301, 1003)), set()
    for shift, threads in enumerate((1, 2, 3, 7)):
        x = np.empty(values.size + shift)[shift:].reshape(values.shape)
        x[...] = values
        with tw.config(threads=threads):
            results.add(statistics(x))
    assert len(results) == 1


@pytest.mark.parametrize("place", [(0, 1), (150, 500), (299, 999)])
def test_a_nan_reaches_every_reduction(place):
    x = np.ones((300, 1001), np.float32)
    x[place] = np.nan
    assert np.isnan(statistics(x)[:3]).all()


@pytest.mark.parametrize("shape", [(0, 5), (4, 1)])
def test_no_points_reduce_to_the_identities(shape):
    assert statistics(np.ones(shape)) == (0, -math.inf, math.inf, 0)


def test_tensors_are_updated_in_place_and_iterated_as_tensors():
    import torch

    @tw.stencil(mode="wrap")
    def shift(new, old):
        new[0] = old[1]

    new, old = torch.zeros(5), torch.arange(5.0)
    shift(new, old)
    assert torch.equal(new, old.roll(-1))
    assert torch.equal(shift.iterate(old, steps=2).grid, old.roll(-2))
