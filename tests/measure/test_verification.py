"""`tw.verify` accepts every correct product, and finds one wrong entry."""

import tracemalloc

import families
import numpy as np
import pytest
from layouts import LAYOUTS, whole

import tilewright as tw

NUMERIC = "?bBhHiIlLefdgFDG"


def changed(c, index, value):
    c = c.copy()
    c[index] = value
    return c


@pytest.fixture(scope="module")
def large():
    a, b = families.operands("normal", np.float32, 2048, 2048, 2048)
    return a, b, a.dot(b)


def test_a_large_correct_product_passes(large):
    assert tw.verify(*large) is True


@pytest.mark.parametrize("index", [(0, 0), (2047, 2047), (1234, 77)])
def test_one_nan_or_one_percent_of_a_typical_entry_fails(large, index):
    a, b, c = large
    assert tw.verify(a, b, changed(c, index, np.nan)) is False
    assert tw.verify(a, b, changed(c, index, c[index] + 0.01 * np.median(abs(c)))) is False


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("family", families.FAMILIES)
def test_every_family_passes_until_one_entry_breaks_the_bound(family, dtype):
    a, b = families.operands(family, dtype, 130, 140, 200)
    with np.errstate(under="ignore"):
        c, magnitude = a.dot(b), abs(a[100]).dot(abs(b))
        assert tw.verify(a, b, c)
        assert tw.verify(a, b, tw.matmul(a, b))
        assert tw.verify(a, b, c, arithmetic="fast")
        index = 100, magnitude.argmax()
        assert not tw.verify(a, b, changed(c, index, c[index] + (magnitude.max() / 1000 or 1)))


@pytest.mark.parametrize("family", ["graded rows", "graded columns"])
def test_an_error_in_the_smallest_row_or_column_is_found(family):
    a, b = families.operands(family, np.float32, 200, 200, 200)
    c = a.dot(b)
    assert not tw.verify(a, b, changed(c, (0, 0), c[0, 0] + abs(a[0]).dot(abs(b[:, 0])) / 1000))


def test_the_worst_order_of_summation_passes():
    """Each small term is lost in turn, so the error is nearly k * eps / 2."""
    a, b = np.full((20, 1000), 0.99 * 2.0**-24, np.float32), np.ones((1000, 20), np.float32)
    a[:, 0] = 1
    c = np.cumsum(a, axis=1)[:, -1:].repeat(20, axis=1)
    assert tw.verify(a, b, c)
    assert not tw.verify(a, b, c - np.float32(2e-5))


@pytest.mark.parametrize("arithmetic", ["guarded", "fast"])
@pytest.mark.parametrize(("side", "depth", "dtype"), [(16, 200_000, "f"), (3, 10**7, "f"), (4, 500_000, "F")])
def test_a_long_sum_of_normal_data_may_not_be_off_by_one_percent(side, depth, dtype, arithmetic):
    a, b = np.random.default_rng(0).standard_normal((2, side, depth * (2 if dtype == "F" else 1)), "f").view(dtype)
    c = a.dot(b.T)
    assert tw.verify(a, b.T, c, arithmetic)
    assert not tw.verify(a, b.T, 0 * c, arithmetic)
    assert not tw.verify(a, b.T, 1.01 * c, arithmetic)


# Lines whose rounding errors do not average out, or whose partial sums are far larger than their total.
LONG_LINES = {
    "constant": lambda random, k: np.full(k, random.uniform(0.1, 1)),
    "positive": lambda random, k: random.random(k),
    "nearly constant": lambda random, k: 0.3 + 1e-5 * random.random(k),
    "small mean": lambda random, k: 0.05 + random.standard_normal(k),
    "up, then down": lambda random, k: np.where(np.arange(k) < k / 3, 2, -1) * random.uniform(0.1, 1),
    "alternating": lambda random, k: np.resize([1, -1], k) * random.uniform(1, 1.01, k),
    "sawtooth": lambda random, k: np.resize([0.9] * 100 + [-0.1] * 900, k) * random.uniform(0.1, 1),
    "wave": lambda random, k: np.sin(np.arange(k) * (2 * np.pi / random.integers(5, 2000))),
    "centred coin": lambda random, k: (random.random(k) < 0.1) - 0.1,
}


def summed_in_lanes(a, b, lanes):
    terms = (a[:, None] * b.T).reshape(len(a), b.shape[1], -1, lanes)
    return terms.cumsum(axis=2)[:, :, -1].sum(axis=2)


@pytest.mark.parametrize("depth", [960, 400_000])
@pytest.mark.parametrize("line", LONG_LINES.values(), ids=LONG_LINES)
def test_structured_data_passes_in_any_usual_order_but_not_as_zeros(line, depth):
    random = np.random.default_rng(0)
    a = np.array([line(random, depth) for _ in range(2)], np.float32)
    b = np.stack([np.full(depth, 0.7), line(random, depth)], axis=1).astype(np.float32)
    for c in (a.dot(b), tw.matmul(a, b), summed_in_lanes(a, b, 1), summed_in_lanes(a, b, 8)):
        assert tw.verify(a, b, c)
    assert not tw.verify(a, a.T, np.zeros((2, 2), np.float32))


def test_a_sum_may_stall_but_not_vanish():
    ones = np.broadcast_to(np.float32(1), 2**24 + 2**22)
    assert tw.verify(ones, ones, np.float32(2**24))
    assert not tw.verify(ones, ones, np.float32(0))


@pytest.mark.parametrize("dtype", NUMERIC)
@pytest.mark.parametrize(
    ("left", "right"),
    [((30, 9), (9, 20)), ((3, 1, 12, 9), (2, 9, 5)), ((9,), (4, 9, 5)), ((30, 9), (9,)), ((9,), (9,))],
)
def test_every_dtype_and_kind_of_shape_is_judged(dtype, left, right):
    a, b = (
        (whole(*shape, dtype=int) * factor).astype(dtype)
        for shape, factor in ((left, 0.3 + 0.7j if dtype in "FDG" else 37), (right, 0.7 if dtype in "efdgFDG" else 11))
    )
    c = np.asarray(a @ b)
    assert tw.verify(a, b, c)
    last = (-1,) * c.ndim
    assert not tw.verify(a, b, changed(c, last, ~c[last] if dtype in "?bBhHiIlL" else c[last] + 3))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("dtype", "ld")
def test_any_layout_is_read(layout, dtype):
    a, b = whole(20, 30, dtype=dtype), whole(30, 10, dtype=dtype)
    assert tw.verify(layout(a), layout(b), layout(a @ b))
    assert not tw.verify(layout(a), layout(b), layout(changed(a @ b, (3, 3), 999)))


def test_the_last_product_of_a_long_stack_is_checked():
    a, b = whole(30_000, 3, 3), whole(3, 3)
    assert tw.verify(a, b, a @ b)
    assert not tw.verify(a, b, changed(a @ b, (-1, 2, 2), 0.5))


def test_integers_are_held_to_the_last_bit():
    a, b = whole(20, 20, dtype=np.int64) * (2**53 + 1), whole(20, 20, dtype=np.int64)
    c = a @ b
    for bit in (1, -(2**63)):
        assert not tw.verify(a, b, changed(c, (5, 5), c[5, 5] ^ bit))


@pytest.mark.parametrize("dtype", "ldD")
def test_an_integer_product_may_be_stored_in_another_dtype(dtype):
    a, b = whole(20, 20, dtype=np.int32), whole(20, 20, dtype=np.int16)
    c = (a @ b).astype(dtype)
    assert tw.verify(a, b, c)
    assert not tw.verify(a, b, c + {"l": 2**32, "d": 0.25, "D": 1j}[dtype])


@pytest.mark.parametrize("arithmetic", ["classical", "fast"])
@pytest.mark.parametrize("dtype", "fD")
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_operand_that_is_not_finite_excuses_only_the_entries_that_it_reaches(value, dtype, arithmetic):
    a, b = whole(60, 30, dtype=dtype), whole(30, 40, dtype=dtype)
    a[:20, 3], b[7, 9] = value, -value
    with np.errstate(all="ignore"):
        c = a @ b
    assert tw.verify(a, b, c, arithmetic)
    for index, wrong in (((4, 0), 1), ((50, 9), 1), ((50, 10), np.nan), ((50, 10), c[50, 10] + 1)):
        assert not tw.verify(a, b, changed(c, index, wrong), arithmetic)


@pytest.mark.parametrize("dtype", "efd")
def test_overflow_and_underflow_pass_where_they_are_due(dtype):
    info, a, b = np.finfo(dtype), abs(whole(30, 30, dtype=dtype)) + 1, abs(whole(30, 30, dtype=dtype)) + 1
    with np.errstate(all="ignore"):
        for factor in (info.max / 8, info.max / 270, info.smallest_subnormal):
            assert tw.verify(a * factor, b, (a * factor) @ b)
        assert tw.verify(a * info.tiny, b * info.smallest_subnormal, np.zeros_like(a))
    assert not tw.verify(a, b, changed(a @ b, (1, 1), np.inf))


def test_a_complex_number_whose_modulus_overflows_is_still_finite():
    a, b = np.full((12, 1), 1.5e308 + 1.5e308j), np.full((1, 12), 1e-10 + 0j)
    assert tw.verify(a, b, a * b)


def test_fast_arithmetic_is_held_to_a_norm_wise_bound():
    a, b = families.operands("graded rows", np.float32, 64, 64, 64)
    c = a.dot(b)
    blurred = c + abs(c).max() * np.finfo(np.float32).eps
    assert not tw.verify(a, b, blurred)
    assert tw.verify(a, b, blurred, arithmetic="fast")
    with tw.config(arithmetic="fast"):
        assert tw.verify(a, b, blurred)
        assert not tw.verify(a, b, c + abs(c).max() / 1000)


def test_an_empty_sum_must_be_zero_and_a_wrong_shape_fails():
    assert tw.verify(np.ones((2, 0)), np.ones((0, 3)), np.zeros((2, 3)))
    assert not tw.verify(np.ones((2, 0)), np.ones((0, 3)), np.full((2, 3), np.nan))
    assert tw.verify(np.ones((0, 2)), np.ones((2, 3)), np.ones((0, 3)))
    assert not tw.verify([[1, 2]], [[3], [4]], [11])


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="A has 2 columns, but B has 1 rows"):
        tw.verify([[1, 2]], [[1, 2]], [[5]])
    with pytest.raises(TypeError, match="numeric"):
        tw.verify([["a"]], [[1]], [[1]])
    with pytest.raises(ValueError, match="arithmetic"):
        tw.verify([[1]], [[1]], [[1]], arithmetic="sloppy")


@pytest.mark.parametrize(
    ("first", "dtypes", "m", "k"),
    [(1, "ff", 2048, 2048), (np.nan, "ff", 2048, 2048), (1, "il", 2048, 2048), (1, "ff", 8, 2**19)],
)
def test_no_operand_is_copied_whole(first, dtypes, m, k):
    a, b = np.ones((m, k), dtypes[0]), np.ones((k, m), dtypes[1])
    c = np.full((m, m), k, np.result_type(a, b))
    a[0, 0], c[0] = first, first * k
    tracemalloc.start()
    try:
        assert tw.verify(a, b, c)
        assert tracemalloc.get_traced_memory()[1] < a.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("arithmetic", ["guarded", "fast"])
@pytest.mark.parametrize("dtype", "fi")
@pytest.mark.parametrize(("m", "k", "n"), [(8, 1, 2**21), (2**22, 1, 1), (1, 2**22, 1), (9, 2**21, 1)])
def test_memory_does_not_grow_with_the_longest_side(m, k, n, dtype, arithmetic):
    a, b, c = (np.broadcast_to(np.array(x, dtype), shape) for x, shape in ((1, (m, k)), (1, (k, n)), (k, (m, n))))
    tracemalloc.start()
    try:
        assert tw.verify(a, b, c, arithmetic)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
