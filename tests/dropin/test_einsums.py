"""`np.einsum` and `np.tensordot` under `accelerate`."""

import sys

import loop_calls
import numpy as np
import pytest
from layouts import assert_same, whole
from numpy import einsum

import tilewright as tw
from tilewright.measure.originals import originals

A, B = whole(40, 30, 60), whole(60, 30, 35)
CALLS = {
    "plain": lambda: einsum("ijk,kjl", A, B),
    "ellipsis": lambda: einsum("...jk, kjl->...l", A, B),
    "sublists": lambda: einsum(A, [0, 1, 2], B, [2, 1, 3]),
    "optimised": lambda: einsum("ijk,kjl", A, B, optimize=True, order="C"),
    "tensordot": lambda: np.tensordot(A, B, axes=([1, -1], [1, 0])),
}


@pytest.mark.parametrize("name", CALLS)
def test_contractions_are_ours_until_acceleration_ends(reaches_us, name):
    call = CALLS[name]
    expected = call()
    with tw.accelerate():
        assert_same(call(), expected)
        with tw.profile() as profile:
            assert reaches_us(call)
        assert next(iter(profile.sites[0].shapes)).endswith("40x30x60, 60x30x35 float64")
        assert [site.work for site in profile.sites] == [2 * 40 * 30 * 60 * 35]
        before = loop_calls.totals()
        with originals():
            call()
        assert (loop_calls.totals() - before).keys() <= {"matmul"}  # which NumPy's `optimize` may call
    assert not reaches_us(call)


def test_small_calls_run_none_of_our_python():
    a, calls = whole(30, 30), []

    def work():
        einsum("ij,ij->i", a, a), einsum("...j,...j", a, a), einsum("ii", a), np.tensordot(a, a, 1), a.dot(a)

    with tw.accelerate():
        work()
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_filename))
        work()
        sys.setprofile(None)
    assert not [name for name in calls if name.startswith(tw.__path__[0])]


@pytest.mark.parametrize("axes", [2, 4, -1, ([1, 1], [1, 1]), ([1], [0]), ([1, 2], [1]), (3, 0), (1.0, 1), None])
def test_wrong_axes_raise_numpys_errors(axes):
    def outcome():
        try:
            return np.tensordot(A, B, axes).shape
        except Exception as error:
            return repr(error)

    expected = outcome()
    with tw.accelerate():
        assert outcome() == expected


@pytest.mark.parametrize("subscripts", ["", ",", "ijk", "ijk,kjl,m", "i.k,..l", "ijkmn...,é", "\ud800", "ijk,kjl\0"])
def test_wrong_subscripts_raise_numpys_errors(subscripts):
    def outcome():
        try:
            return einsum(subscripts, A, B).shape
        except Exception as error:
            return repr(error)

    expected = outcome()
    with tw.accelerate():
        assert outcome() == expected
