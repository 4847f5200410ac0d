"""`tw.matmul` keeps the whole contract of `np.matmul`."""

import ctypes
import fractions
import itertools
import mmap
import platform
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from layouts import LAYOUTS, ORDERS, assert_same, whole

import tilewright as tw

floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
layouts = st.sampled_from(list(LAYOUTS)).map(LAYOUTS.get)
dtypes = st.sampled_from("fd") | st.sampled_from("?bBhHiIlLefdgFDG")


def assert_as_numpy(*operands, **keywords):
    ours, theirs = tw.matmul(*operands, **keywords), np.matmul(*operands, **keywords)
    assert_same(ours, theirs)
    assert (ours.flags.c_contiguous, ours.flags.f_contiguous) == (theirs.flags.c_contiguous, theirs.flags.f_contiguous)


@floats
def test_floats_run_on_generated_kernels(dtype, plans):
    assert_as_numpy(whole(100, 90, dtype=dtype), whole(90, 110, dtype=dtype))
    assert plans


@settings(max_examples=300)
@given(
    mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, min_side=0, max_side=6),
    st.tuples(dtypes, dtypes),
    st.tuples(layouts, layouts),
)
def test_any_shapes_dtypes_and_layouts_give_numpys_result(shapes, kinds, arrangements):
    operands = zip(shapes.input_shapes, kinds, arrangements, strict=True)
    assert_as_numpy(*(arrange(whole(*shape, dtype=int).astype(kind)) for shape, kind, arrange in operands))


@settings(max_examples=150)
@given(st.tuples(*[st.integers(1, 150)] * 3), st.sampled_from("fd"), st.tuples(*[layouts] * 3), st.integers(1, 5))
def test_any_layout_of_out_is_filled_and_returned(sides, dtype, arrangements, threads):
    m, k, n = sides
    plain = whole(m, k, dtype=dtype), whole(k, n, dtype=dtype, seed=1), np.full((m, n), np.nan, dtype)
    a, b, out = (arrange(x) for arrange, x in zip(arrangements, plain, strict=True))
    with tw.config(threads=threads):
        assert tw.matmul(a, b, out) is out
    assert np.array_equal(out, a @ b)


@floats
def test_zero_and_overlapping_strides_and_parts_of_complex_numbers(dtype):
    z = whole(70, 70, dtype=dtype) + 1j * whole(70, 70, dtype=dtype, seed=1)
    line = whole(139, dtype=dtype)
    views = [z.real, z.imag.T, np.lib.stride_tricks.sliding_window_view(line, 70)]
    views += [np.broadcast_to(x, (70, 70)) for x in (line[:70], line[:70, None], dtype(3))]
    for a, b in itertools.product(views, repeat=2):
        assert_same(tw.matmul(a, b), a.copy() @ b.copy())


def test_lists_and_objects_are_accepted():
    assert_as_numpy([[1.5, 2]], [3, 4])
    assert_as_numpy(np.full((2, 2), fractions.Fraction(1, 3)), np.full((2, 2), 10**30))


@floats
@pytest.mark.parametrize("stack", [(), (5,)])
def test_an_empty_sum_writes_zeros(dtype, stack):
    out = np.full((*stack, 2, 3), np.nan, dtype)
    assert_same(tw.matmul(np.ones((2, 0), dtype), np.ones((0, 3), dtype), out=out), np.zeros_like(out))


@pytest.mark.parametrize(
    "keywords",
    [
        {"axes": [(0, 1), (0, 1), (0, 1)]},
        {"axes": [(2, 0), (1, 2), (2, 1)]},
        {"dtype": np.float32},
        {"dtype": np.complex128},
        {"dtype": np.int32, "casting": "unsafe"},
        {"signature": "ff->f"},
        {"order": "F"},
        {"order": "C", "casting": "no"},
        {"out": None},
        {"out": (None,)},
    ],
    ids=str,
)
def test_keywords_mean_what_they_do_in_numpy(keywords):
    assert_as_numpy(whole(6, 6, 6), whole(6, 6, 6, seed=1), **keywords)


def test_out_may_be_a_tuple_another_dtype_or_a_larger_stack():
    a, b = whole(4, 5), whole(5, 6)
    for out in (np.empty((4, 6), np.float32), np.empty((4, 6), complex), np.empty((3, 4, 6))):
        assert tw.matmul(a, b, out=(out,)) is out
        assert (out == a @ b).all()


@pytest.mark.parametrize(
    ("a", "b", "keywords"),
    [
        (np.ones((2, 3)), np.ones((2, 3)), {}),
        (np.ones((2, 2, 2)), np.ones((3, 2, 2)), {}),
        (np.eye(2), 2.0, {}),
        (np.eye(2), None, {}),
        (np.eye(2), np.full((2, 2), "a"), {}),
        (np.eye(2), np.eye(2), {"out": np.eye(3)}),
        (np.eye(2), np.eye(2), {"out": np.eye(2, dtype=int)}),
        (np.eye(2), np.eye(2), {"out": np.broadcast_to(0.0, (2, 2))}),
        (np.eye(2), np.eye(2), {"out": [[0, 0], [0, 0]]}),
        (np.eye(2), np.eye(2), {"dtype": np.float32, "casting": "safe"}),
        (np.eye(2), np.eye(2), {"where": True}),
        (np.eye(2), np.eye(2), {"axis": 0}),
    ],
)
def test_bad_arguments_get_numpys_error(a, b, keywords):
    with pytest.raises((TypeError, ValueError)) as theirs:
        np.matmul(a, b, **keywords)
    with pytest.raises(theirs.type) as ours:
        tw.matmul(a, b, **keywords)
    assert str(ours.value) == str(theirs.value)


class Tagged(np.ndarray):
    pass


@pytest.mark.parametrize("subok", [True, False])
@pytest.mark.parametrize("kind", [Tagged, np.matrix, np.ma.MaskedArray])
def test_subclasses_are_kept(kind, subok):
    assert_as_numpy(whole(3, 3), whole(3, 3, seed=1).view(kind), subok=subok)


def test_masks_combine_as_in_numpy():
    a = np.ma.masked_less(whole(4, 4), -2)
    assert tw.matmul(a, a.T).tolist() == np.matmul(a, a.T).tolist()


@pytest.mark.parametrize("base", [object, np.ndarray])
def test_an_override_is_offered_numpys_own_matmul(base):
    class Foreign(base):
        def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
            return ufunc

    x, foreign = np.eye(2), Foreign() if base is object else np.eye(2).view(Foreign)
    for operands in ((foreign, x), (x, foreign), (x, x, foreign), (x, x, (foreign,))):
        assert tw.matmul(*operands) is np.matmul


def test_an_operand_that_refuses_ufuncs_is_refused():
    with pytest.raises(TypeError, match="does not support ufuncs"):
        tw.matmul(np.eye(2), type("Aloof", (), {"__array_ufunc__": None})())


@floats
@pytest.mark.parametrize(
    "views",
    [
        lambda x, y: (x, y, x),
        lambda x, y: (y, x, x),
        lambda x, y: (x, x, x),
        lambda x, y: (x, y, x.T),
        lambda x, y: (x, y, x[::-1]),
        lambda x, y: (x[1:], y, x[:-1]),
        lambda x, y: (y, x[0], x[0]),
    ],
)
def test_out_may_overlap_an_operand(tiny_blocks, views, dtype):
    a, b, out = views(whole(130, 130, dtype=dtype), whole(130, 130, dtype=dtype, seed=1))
    expected = a @ b
    assert_same(tw.matmul(a, b, out=out), expected)


def test_integers_never_pass_through_floats():
    assert tw.matmul([[2**53 + 1]], [[1]]).item() == 2**53 + 1


def test_integers_wrap():
    x = np.full((2, 2), 100, np.int8)
    assert_same(tw.matmul(x, x), np.full_like(x, 32))


def test_true_is_stored_as_one():
    assert tw.matmul(np.ones((1, 256), bool), np.ones((256, 1), bool)).tobytes() == b"\1"


def test_float16_is_summed_in_float32():
    assert tw.matmul(np.ones(4096, np.float16), np.ones(4096, np.float16)) == 4096


@floats
def test_zeros_are_not_skipped(dtype):
    with np.errstate(invalid="ignore"):
        product = tw.matmul(np.diag(np.array([2, 3, 4], dtype)), np.array([np.inf, 1, 1], dtype))
    assert_same(product, np.array([np.inf, np.nan, np.nan], dtype))


@floats
def test_the_identity_changes_no_bit(dtype):
    b = np.random.default_rng(0).choice([1, 1e-20], (300, 300)).astype(dtype)
    assert_same(tw.matmul(np.eye(300, dtype=dtype), b), b)


def test_a_hermitian_product_has_a_diagonal_that_is_real_within_rounding():
    z = np.random.default_rng(0).standard_normal((50, 400)).view(complex)
    diagonal = tw.matmul(z, z.conj().T).diagonal()
    assert (abs(diagonal.imag) < 16 * np.finfo(float).eps * diagonal.real).all()


def test_a_broadcast_operand_is_not_expanded():
    a, b, out = whole(400, 5, 100), whole(100, 200), np.empty((400, 5, 200))
    assert_same(tw.matmul(a, b, out), a @ b)
    tracemalloc.start()
    tw.matmul(a, b, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < b.nbytes


def untouched(*shape):
    """float32 zeros that take memory only where they are written."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000  # MAP_NORESERVE
    memory = mmap.mmap(-1, 4 * int(np.prod(shape)), flags)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.float32).reshape(shape)


@pytest.mark.parametrize("transposed", [False, True])
def test_offsets_beyond_2_to_the_32_elements(transposed):
    memory = untouched(40, 2**27)
    a, b, out = (
        memory[:, first : first + 40].T if transposed else memory[:, first : first + 40] for first in (0, 40, 80)
    )
    a[...], b[...] = whole(40, 40), whole(40, 40, seed=1)
    assert_same(tw.matmul(a, b, out).copy(), a.copy() @ b.copy())


def test_an_operand_of_more_than_2_to_the_31_elements():
    column = whole(2**16 + 1, 1, dtype=np.float32)
    row = whole(2**15, dtype=np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.resize(column, len(column) + len(row) - 1), len(row))
    assert windows.size > 2**31
    product = tw.matmul(windows, row)
    assert product[::4096].tolist() == [window.dot(row) for window in windows[::4096]]


@floats
@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize("n", [5, 163])
def test_padding_and_guards_raise_no_flag(dtype, order, n):
    info, normal = np.finfo(dtype), np.random.default_rng(0).uniform(1, 2, (n, n)).astype(dtype)
    ones = np.ones((n, n), dtype)
    pairs = [(0 * ones, 0 * ones), (np.eye(n, dtype=dtype), normal), (np.inf * ones, normal), (np.nan * ones, normal)]
    pairs.append((normal * (info.max / 4), normal * info.tiny))
    for a, b in (*pairs, *map(reversed, pairs)):
        with np.errstate(all="raise"):
            product = tw.matmul(order(a), order(b), order(ones))
        assert tw.verify(a, b, product)


@floats
@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("error", ["overflow", "underflow", "invalid"])
def test_an_error_in_the_last_row_is_reported_from_any_thread(dtype, threads, error):
    info, a, b = np.finfo(dtype), np.ones((300, 300), dtype), np.ones((300, 300), dtype)
    a[-1], b[:, -1] = {"overflow": (info.max, 1), "underflow": (info.tiny, 1e-9), "invalid": (np.inf, 0)}[error]
    with tw.config(threads=threads), np.errstate(all="raise"):
        for _ in range(5):  # which thread takes the last row is a matter of timing
            with pytest.raises(FloatingPointError, match=f"{error}.* in matmul"):
                tw.matmul(a, b)
        assert tw.matmul(b[:, :-1], b[:-1, :-1]).all()  # no thread keeps its flags


def test_overflow_warns_by_default():
    with pytest.warns(RuntimeWarning, match="overflow encountered in matmul"):
        assert tw.matmul([[1e300]], [[1e300]]) == np.inf


@contextmanager
def rounding_upwards():
    ctypes.pythonapi.fesetround({"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()])
    try:
        yield
    finally:
        ctypes.pythonapi.fesetround(0)


@floats
def test_every_thread_rounds_as_the_caller_does(dtype):
    a, b = np.zeros((600, 400), dtype), np.ones((400, 600), dtype)
    a[:, :2] = 1, 1e-30
    with tw.config(threads=3):
        before = tw.matmul(a, b)
        with rounding_upwards():
            upwards = tw.matmul(a, b)
        after = tw.matmul(a, b)
    assert (upwards == np.nextafter(dtype(1), dtype(2))).all()
    assert (before == 1).all()
    assert (after == 1).all()


def test_more_shapes_than_the_cache_of_plans_holds():
    x = whole(13, 13)
    for m, k, n in 2 * list(itertools.product(range(1, 14), repeat=3)):
        assert np.array_equal(tw.matmul(x[:m, :k], x[:k, :n]), x[:m, :k] @ x[:k, :n])
