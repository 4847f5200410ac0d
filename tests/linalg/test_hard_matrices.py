"""Accuracy beside LAPACK's in the same precision, and values near the ends of the range."""

import numpy as np
import pytest
import scipy.linalg
from solver_cases import SIDES, assert_close, normal

import tilewright as tw
from tilewright.measure.residuals import backward_error


def _with_lapack(function, a, b=None):
    """SciPy's wrappers keep single precision, which NumPy does not."""
    if function == "qr":
        return scipy.linalg.qr(a)
    if function == "cholesky":
        return scipy.linalg.cholesky(a, lower=True)
    return scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), np.eye(len(a), dtype=a.dtype) if b is None else b)


def _hard(kind, dtype, side, is_definite):
    """Twelve matrices. Those of low rank get the least noise that keeps a factorisation from stopping."""
    eps, (left, right) = np.finfo(dtype).eps, np.linalg.qr(normal(np.result_type(dtype, "d"), 2, 12, side, side)).Q
    least = 30 * eps * (side if is_definite else 1)
    values = {
        "ill-conditioned": np.geomspace(1, least, side),
        "graded": np.linspace(1, 2, side),
        "rank-deficient": np.where(np.arange(side) < side // 2, 1, least),
    }[kind]
    a = left * values @ (left if is_definite else right).mT.conj()
    scales = np.geomspace(1, eps, side) if kind == "graded" else np.ones(side)
    a = a * scales[:, None] * (scales if is_definite else scales[::-1])
    return ((a + a.mT.conj()) / 2 if is_definite else a).astype(dtype)


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("function", ["solve", "inv", "cholesky", "qr"])
def test_backward_errors_are_within_twice_lapacks(function, dtype):
    for kind in ("ill-conditioned", "graded", "rank-deficient"):
        for side in (SIDES[dtype][0], 13, 90 if dtype in "fd" else 35):
            a = _hard(kind, dtype, side, function == "cholesky")
            if (function, kind) == ("qr", "rank-deficient"):
                a[..., -1] = a[..., 0]
            given = (a, a @ normal(dtype, 12, side, 3)) if function == "solve" else (a,)
            ours = backward_error(function, given, getattr(tw.linalg, function)(*given))
            theirs = [backward_error(function, x, _with_lapack(function, *x)) for x in zip(*given, strict=True)]
            assert ours.mean() <= 2 * np.mean(theirs), (kind, side)


def test_every_lane_is_pivoted():
    a = np.array([[[1e-20, 1], [1, 1]], [[0, 1], [1, 0]], [[1, 0], [0, 1]]] * 17, "F")
    padded = np.tile(np.eye(5), (len(a), 1, 1))
    padded[:, 2:4, 2:4] = a.real
    for stack in (a, padded):
        assert tw.linalg.det(stack).tolist() == [-1, -1, 1] * 17
        assert_close(tw.linalg.inv(stack), np.linalg.inv(stack))


@pytest.mark.parametrize("dtype", "dD")
@pytest.mark.parametrize("shape", [(3, 3), (9, 4), (50, 20)])
def test_qr_of_huge_tiny_and_zero_columns(shape, dtype):
    for scale in (1e200, 1e-200, 1e-305):
        a = normal(dtype, *shape)
        (q, r), expected = tw.linalg.qr(a * scale), np.linalg.qr(a)
        assert_close((q, r / scale), tuple(expected))
    a[:, 1] = 0
    for given in (a, np.triu(a), np.zeros_like(a)):
        assert_close(tw.linalg.qr(given), np.linalg.qr(given))


def test_determinants_do_not_overflow_on_the_way():
    assert tw.linalg.slogdet(np.eye(1000) / 10) == pytest.approx((1, -1000 * np.log(10)), rel=1e-14)
    for side in (6, 20):
        diagonal = np.r_[2.0**1000, 2.0**1000, 2.0**-1070, -(2.0**-930), np.ones(side - 4)]
        assert (tw.linalg.det(np.diag(diagonal)), tw.linalg.slogdet(np.diag(diagonal))) == (-1, (-1, 0))
        assert tw.linalg.det(np.eye(side) * 1e-200) == 0
        with pytest.warns(RuntimeWarning, match="overflow"):
            assert tw.linalg.det(np.eye(side) * 1e200) == np.inf
