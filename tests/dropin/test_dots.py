"""`np.dot` and `np.inner` under `accelerate`: NumPy's answers, types, errors and warnings."""

import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import LAYOUTS, assert_same, whole

import tilewright as tw

A, B = whole(130, 120), whole(120, 110)
stacks = st.lists(st.integers(0, 9), max_size=3)


def outcome(function, *arguments, **keywords):
    """All that a caller can see."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*arguments, **keywords)
        except Exception as error:
            return type(error), str(error)
    array = np.asarray(result)
    flags = array.flags.c_contiguous, array.flags.writeable, getattr(result, "__dict__", None)
    values = (array + 0).tobytes() if array.dtype.char in "fdFD" else array.tolist()  # the sign of a zero may differ
    return type(result), array.dtype.char, array.shape, flags, values, [(str(w.message), w.filename) for w in caught]


def assert_as_numpy(function, *arguments, **keywords):
    expected = outcome(function, *arguments, **keywords)
    with tw.accelerate():
        assert outcome(function, *arguments, **keywords) == expected


@settings(max_examples=150)
@given(stacks, st.sampled_from([1, 40, 120]), stacks, st.text("?bLqefdFg", min_size=2, max_size=2), st.data())
def test_any_shapes_dtypes_and_layouts_give_numpys_answer(left, depth, right, dtypes, data):
    a, b = (whole(*shape, depth, dtype="b").astype(dtype) for shape, dtype in zip((left, right), dtypes, strict=True))
    a, b = (LAYOUTS[data.draw(st.sampled_from(list(LAYOUTS)))](x % 2 if x.dtype.kind == "u" else x) for x in (a, b))
    assert_as_numpy(np.inner, a, b)
    assert_as_numpy(np.dot, a, b.mT if b.ndim > 1 else b)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2**21,), (2**21,)),
        ((1500, 1500), (1500,)),
        ((1500,), (1500, 1500)),
        ((1500, 1), (1, 1500)),
        ((5, 6, 40), (40, 30)),
        ((40,), (5, 6, 40, 30)),
        ((50, 6, 40), (40,)),
        ((5, 6, 40), (7, 40, 30)),
    ],
)
def test_large_products_of_every_rank_are_ours(reaches_us, left, right):
    a, b = whole(*left), whole(*right)
    assert_as_numpy(np.dot, a, b)
    assert_as_numpy(np.ndarray.dot, a, b)
    with tw.accelerate(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        assert reaches_us(np.dot, a, b)
        assert reaches_us(a.dot, b)


def test_the_method_is_reached_however_it_is_called(reaches_us):
    a, b = A.astype(int), B.astype(int)
    bound, out = a.dot, np.empty((130, 110), int)
    calls = [lambda: a.dot(b), lambda: bound(b), lambda: np.ndarray.dot(a, b, out), lambda: a.dot(b, out=out)]
    for call in calls * 12:  # The interpreter specialises a call that it has made often.
        assert not reaches_us(call)
    with tw.accelerate():
        assert all(reaches_us(call) for call in calls * 12)
    assert not any(map(reaches_us, calls))


def test_a_small_product_runs_no_python():
    a, calls = whole(8, 8), []
    with tw.accelerate():
        np.dot(a, a), a @ a
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_filename))
        np.dot(a, a), a @ a
        sys.setprofile(None)
    assert not [name for name in calls if "tilewright" in name]


def test_out_is_filled_and_returned(reaches_us):
    out = np.full((130, 110), np.nan)
    with tw.accelerate():
        assert reaches_us(np.dot, A, B, out)
        assert np.dot(A, B, out=out) is out
    assert_same(out, A.dot(B))


def test_out_may_be_an_operand():
    a = whole(130, 130)
    expected = a.dot(a)
    with tw.accelerate():
        assert_same(np.dot(a, a, out=a), expected)


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ((A, A[:100]), {}),
        ((A, B[1:]), {}),
        ((A, B, np.empty((130, 110), "f")), {}),
        ((A, B, np.empty((130, 110), order="F")), {}),
        ((A, B, np.empty((1, 130, 110))), {}),
        ((A, B, np.broadcast_to(np.empty((130, 110)), (130, 110))), {}),
        ((A, B, []), {}),
        ((A, B, None), {"out": None}),
        ((A, B, None, None), {}),
        ((A, B, None, None, None), {"out": None}),
        ((A, B), {"dtype": None}),
        ((A,), {}),
        ((A,), {"b": B}),
        ((A.tolist(), B), {}),
        ((np.array(2.0), whole(1100, 1100)), {}),
        ((np.zeros((1, 1)), np.full((1, 2**20), np.inf)), {}),
        ((A[:20].astype(object), B[:, :20]), {}),
        ((A.astype("U1"), B), {}),
        ((A.astype("m8[s]"), B.astype(int)), {}),
    ],
)
@pytest.mark.parametrize("function", [np.dot, np.inner, np.ndarray.dot])
def test_unusual_and_wrong_arguments_fare_as_in_numpy(function, arguments, keywords):
    assert_as_numpy(function, *arguments, **keywords)


@pytest.mark.parametrize("setting", ["warn", "raise", "ignore"])
def test_overflow_is_reported_as_in_numpy(setting):
    huge = np.full((130, 130), 1e300)
    with np.errstate(all=setting):
        assert_as_numpy(np.dot, huge, huge)


class Tagged(np.ndarray):
    def __array_finalize__(self, parent):
        self.tag = getattr(parent, "tag", None)


class Urgent(Tagged):
    __array_priority__ = 20


@pytest.mark.parametrize("left", [np.ndarray, np.matrix, Tagged, Urgent])
@pytest.mark.parametrize("right", [np.ndarray, np.matrix, Tagged, Urgent])
def test_the_result_has_the_class_that_numpy_gives_it(reaches_us, left, right):
    a, b = A.view(left), B.view(right)
    for operand, tag in ((a, "a"), (b, "b")):
        if isinstance(operand, Tagged):
            operand.tag = tag
    assert_as_numpy(np.dot, a, b)
    assert_as_numpy(np.dot, a.astype(int), b[:, 0].astype(int))
    with tw.accelerate():
        assert reaches_us(np.dot, a, b)
