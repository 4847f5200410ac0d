"""Floats that hold small whole numbers, on the integer kernels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from tilewright.machine.instruction_sets import available

SETS = [isa.name for isa in available() if isa.architecture == "x86_64"]
DTYPES = pytest.mark.parametrize("dtype", "fd")
pytestmark = pytest.mark.skipif(not SETS, reason="this CPU lacks AVX2")


@pytest.fixture(autouse=True, params=SETS)
def integer_kernels(request, float_kernels, tuned):
    tuned(whole_side=33)
    with tw.config(isa=request.param):
        yield


def whole(dtype, *shape, largest=99, order="C"):
    values = np.random.default_rng(shape).integers(-largest, largest + 1, shape).astype(dtype)
    return values if order == "C" else values.mT.copy().mT


def exact(a, b):
    return np.einsum("...ik,...kj", a.astype(np.int64), b.astype(np.int64))


def runs_on_integers(a, b):
    return tw.explain(a, b).algorithm == "whole numbers"


@DTYPES
@pytest.mark.parametrize("depth", [12, 768])
def test_any_shape_layout_and_factors_give_the_exact_result(dtype, depth, tuned):
    tuned(depth=depth, packed_a_bytes=1 << 16, l2_fraction=depth / 2000)
    sides, orders = st.integers(33, 200), st.sampled_from("CF")

    @settings(max_examples=30)
    @given(sides, sides, sides, orders, orders, orders, st.sampled_from([(), (3,)]), st.integers(1, 3))
    def check(m, k, n, a_order, b_order, c_order, stack, threads):
        a, b = whole(dtype, *stack, m, k, order=a_order), whole(dtype, k, n, order=b_order)
        c = whole(dtype, *stack, m, n, order=c_order)
        expected = exact(a, b) / 2 + 3 * c
        with tw.config(threads=threads):
            assert runs_on_integers(a, b)
            assert np.array_equal(tw.gemm(a, b, c, alpha=0.5, beta=3), expected)
            assert np.array_equal(tw.matmul(a, b, c), exact(a, b))
            assert np.array_equal(tw.matmul(a.mT, a), exact(a.mT, a))

    check()


@DTYPES
@pytest.mark.parametrize("stranger", [0.5, 1 + 2.0**-23, 1e-40, 32768, -32768, 1e30, np.inf, np.nan])
def test_one_element_that_does_not_fit_is_found_anywhere(dtype, stranger):
    for operand, place, order in (
        (0, (2, -1, -1), "C"),
        (0, (1, 400, 0), "F"),
        (1, (2, -1, -1), "F"),
        (1, (0, 1, 17), "C"),
    ):
        pair = [whole(dtype, 3, 401, 171, largest=1, order=order), whole(dtype, 3, 171, 43, largest=1, order=order)]
        pair[1 - operand][pair[1 - operand] == 0] = 1
        with np.errstate(under="ignore"):
            pair[operand][place] = stranger
            assert not runs_on_integers(*pair)
            assert np.allclose(tw.matmul(*pair), pair[0] @ pair[1], atol=1e-3, equal_nan=True)


@pytest.mark.parametrize(
    ("left", "right", "fits"), [(32767, 40, True), (1170, 1170, True), (32767, 32767, False), (1900, 1900, False)]
)
def test_no_sum_overflows(left, right, fits, tuned):
    tuned(depth=768, l2_fraction=4)
    a, b = np.full((40, 6000), -left, float), np.full((6000, 40), right, float)
    assert runs_on_integers(a, b) == fits
    assert (tw.matmul(a, b) == -6000 * left * right).all()


@pytest.mark.parametrize(("largest", "k"), [(99, 10_000), (1000, 12_000), (1000, 300)])
def test_sums_beyond_float32_are_rounded_once(largest, k):
    a, b = abs(whole("f", 40, k, largest=largest)), abs(whole("f", k, 43, largest=largest))
    for right, order in ((b, "C"), (b, "F"), (a.T, "C")):
        expected = a.astype("d") @ right
        assert runs_on_integers(a, right)
        assert (expected.astype("f") != expected).any()
        assert np.array_equal(tw.matmul(a, right, np.empty(expected.shape, "f", order)), expected.astype("f"))


def test_a_symmetric_result_of_several_buffers_is_rounded_once(tuned):
    tuned(depth=24)
    a = abs(whole("f", 2100, 70, largest=3000))
    with tw.config(threads=1):
        assert tw.explain(a, a.T).plans[0].grid.shape.m < len(a)
        assert np.array_equal(tw.matmul(a, a.T), (a.astype("d") @ a.T).astype("f"))


@DTYPES
def test_strided_operands_and_results_stay_on_the_float_kernels(dtype):
    a, b, c = whole(dtype, 100, 100), whole(dtype, 100, 100), np.zeros((100, 100, 2), dtype)
    assert not runs_on_integers(a[::2, ::2], b[:50])
    assert np.array_equal(tw.matmul(a, b, c[..., 0]), exact(a, b))
    assert not c[..., 1].any()
    assert runs_on_integers(a[::-1], b[:, :50])
    assert np.array_equal(tw.matmul(a[::-1], b[:, :50]), exact(a[::-1], b[:, :50]))
