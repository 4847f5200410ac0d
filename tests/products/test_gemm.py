"""`tw.gemm`: c = alpha * a @ b + beta * c, with BLAS's rules for factors of zero."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import LAYOUTS, ORDERS, assert_same, whole

import tilewright as tw

dtypes = pytest.mark.parametrize("dtype", "efdD")
orders = pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
factors = st.sampled_from([0, 1, -1, 0.5, 3])


@settings(max_examples=200)
@given(
    st.tuples(*[st.integers(0, 70)] * 3),
    st.sampled_from([(), (), (3,), (2, 2)]),
    st.sampled_from("fdFD"),
    st.tuples(*[st.sampled_from(list(LAYOUTS))] * 3),
    factors,
    factors,
)
def test_c_is_updated_in_place(sides, stack, dtype, names, alpha, beta):
    m, k, n = sides
    shapes = (*stack, m, k), (k, n), (*stack, m, n)
    a, b, c = (LAYOUTS[name](whole(*shape, dtype=dtype)) for name, shape in zip(names, shapes, strict=True))
    expected = alpha * (a @ b) + beta * c
    assert tw.gemm(a, b, c, alpha, beta) is c
    assert np.array_equal(c, expected)


@pytest.mark.parametrize(("left", "right"), [((4, 5), (5,)), ((5,), (5, 4)), ((5,), (5,)), ((5,), (2, 5, 4))])
def test_vectors_are_operands_too(left, right):
    a, b = whole(*left), whole(*right)
    assert np.array_equal(tw.gemm(a, b, np.ones_like(a @ b), 2, 3), 2 * (a @ b) + 3)


@dtypes
@orders
def test_beta_zero_does_not_read_c(dtype, order):
    a, b = whole(37, 5, dtype=dtype), whole(5, 41, dtype=dtype)
    with np.errstate(all="raise"):
        assert_same(tw.gemm(a, b, order(np.full((37, 41), np.nan, dtype)), alpha=2), 2 * (a @ b))


@pytest.mark.parametrize("kind", "dD")
def test_beta_zero_does_not_read_a_wider_c(kind):
    a, b = whole(7, 5, dtype="f"), whole(5, 9, dtype="f")
    with np.errstate(all="raise"):
        assert np.array_equal(tw.gemm(a, b, np.full((7, 9), 1e300, kind)), a @ b)


@dtypes
def test_alpha_zero_does_not_read_a_and_b(dtype):
    nans, c = np.full((6, 6), np.nan, dtype), whole(6, 6, dtype=dtype)
    assert_same(tw.gemm(nans, nans, c.copy(), alpha=0, beta=2), 2 * c)
    assert_same(tw.gemm(nans, nans, nans.copy(), alpha=0, beta=0), np.zeros_like(c))


def test_any_other_beta_spreads_a_nan_in_c():
    assert np.isnan(tw.gemm(np.eye(3), np.eye(3), np.full((3, 3), np.nan), beta=1e-300)).all()


@orders
def test_the_lanes_beyond_c_raise_no_flag(order):
    ones = np.ones((5, 5))
    with np.errstate(all="raise"):
        assert (tw.gemm(ones, ones, order(ones), alpha=np.inf, beta=np.inf) == np.inf).all()
        assert (tw.gemm(ones, ones, order(-ones), alpha=2.0**1021, beta=7 * 2.0**1021) == -(2.0**1022)).all()


def test_overflow_in_the_scaling_is_reported():
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        tw.gemm(np.eye(2), np.eye(2), np.full((2, 2), 1e300), beta=1e300)


@pytest.mark.parametrize("beta", [0, 2])
@pytest.mark.parametrize("dtype", "fD")
@pytest.mark.parametrize("view", [lambda x: x, np.transpose, np.flipud], ids=["same", "transposed", "reversed"])
def test_c_may_overlap_an_operand(tiny_blocks, view, dtype, beta):
    a, b = whole(130, 130, dtype=dtype), whole(130, 130, dtype=dtype, seed=1)
    expected = 3 * (a @ b) + beta * view(a)
    assert np.array_equal(tw.gemm(a, b, view(a), 3, beta), expected)


@pytest.mark.parametrize(
    ("dtype", "alpha", "result"), [("f", np.float64(0.5), "f"), ("f", 1j, "F"), ("i", 2, "i"), ("i", 0.5, "d")]
)
def test_a_factor_may_change_the_kind_of_a_new_result_but_not_its_width(dtype, alpha, result):
    a = whole(4, 4, dtype=dtype)
    assert_same(tw.gemm(a, a, alpha=alpha), (alpha * (a @ a)).astype(result))


@pytest.mark.parametrize(("alpha", "result"), [(np.longdouble(2), "f"), (np.clongdouble(2j), "F")])
def test_a_long_double_factor_does_not_widen_the_result(alpha, result):
    a = whole(4, 4, dtype="f")
    assert_same(tw.gemm(a, a, alpha=alpha), (alpha * (a @ a)).astype(result))


def test_a_long_double_factor_keeps_its_precision_beside_long_doubles():
    third = np.longdouble(1) / 3
    assert tw.gemm(np.ones((1, 1), "g"), np.ones((1, 1), "g"), alpha=third)[0, 0] == third


def test_the_integers_0_and_1_leave_booleans_as_they_are():
    a, c = whole(5, 5) > 2, whole(5, 5, seed=1) > 2
    assert_same(tw.gemm(a, a), a @ a)
    assert_same(tw.gemm(a, a, c.copy()), a @ a)
    assert_same(tw.gemm(a, a, c.copy(), beta=1), a @ a | c)
    assert_same(tw.gemm(a, a, c.copy(), alpha=0, beta=1), c)


@pytest.mark.parametrize("beta", [0.0, 0j, np.longdouble(0)])
@pytest.mark.parametrize("dtype", "if")
def test_a_beta_of_zero_has_no_say_in_the_dtype(dtype, beta):
    a = whole(4, 4, dtype=dtype)
    assert_same(tw.gemm(a, a, np.empty_like(a), beta=beta), a @ a)


def test_a_wider_c_keeps_its_precision():
    ones = np.ones((2, 2), np.float32)
    assert (tw.gemm(ones, ones, np.full((2, 2), 1e-10), beta=1) == 2 + 1e-10).all()


def test_integers_stay_exact():
    assert tw.gemm([[2**53 + 1]], [[1]], np.array([[1]]), alpha=3, beta=2).item() == 3 * (2**53 + 1) + 2


@pytest.mark.parametrize(
    ("keywords", "error", "cause"),
    [
        ({"alpha": [1, 2]}, TypeError, "alpha must be a single number"),
        ({"beta": "1"}, TypeError, "beta must be a single number"),
        ({"beta": 1}, ValueError, "no c to scale"),
        ({"c": [[0, 0], [0, 0]]}, TypeError, "must be a NumPy array"),
        ({"c": np.zeros((3, 2, 2))}, ValueError, r"has shape \(2, 2\)"),
        ({"c": np.zeros((2, 2), int)}, TypeError, "cannot hold"),
        ({"c": np.zeros((2, 2)), "alpha": 1j}, TypeError, "cannot hold"),
        ({"c": np.broadcast_to(0.0, (2, 2))}, ValueError, "read-only"),
        ({"b": np.eye(3)}, ValueError, "A has 2 columns, but B has 3 rows"),
        ({"b": 2.0}, ValueError, "vectors or matrices"),
    ],
)
def test_bad_arguments_are_refused_by_name(keywords, error, cause):
    with pytest.raises(error, match=cause):
        tw.gemm(**{"a": np.eye(2), "b": np.eye(2)} | keywords)


@pytest.mark.parametrize("dtype", "dl")
@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3)])
def test_a_c_whose_elements_share_memory_is_refused(shape, dtype):
    c = np.zeros(shape, dtype)
    shared = np.lib.stride_tricks.as_strided(c, strides=(0, *c.strides[1:]))
    with pytest.raises(ValueError, match="share memory"):
        tw.gemm(np.ones(shape, dtype), np.ones(shape, dtype), shared, beta=1)
    assert not c.any()
