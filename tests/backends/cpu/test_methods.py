"""Thin, deep, stacked and symmetric products."""

import tracemalloc

import families
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import whole

import tilewright as tw
from tilewright.backends.cpu.direct.stacks import StackKernel
from tilewright.backends.cpu.direct.tiling import DirectKernel, Loads
from tilewright.backends.cpu.packed import tile_counts


def normal(*shape, dtype="f"):
    return np.random.default_rng(shape).standard_normal(shape, dtype)


def kernel(chosen):
    return chosen.kernel


# One case for each way of running: the shapes, the order of B, and what the plan must show.
WAYS = {
    "in place": ((50, 20, 24), (50, 24, 33), "C", lambda p: kernel(p).loads is Loads.IN_PLACE),
    "streamed": ((3, 700), (700, 3001), "C", lambda p: kernel(p).loads is Loads.STREAMED),
    "packed": ((3000, 17), (17, 301), "F", lambda p: kernel(p).loads is Loads.PACKED),
    "gathered": ((3000, 6, 7), (3000, 7, 3), "F", lambda p: kernel(p).loads is Loads.GATHERED),
    "transposed": (
        (7, 23),
        (23, 100_003),
        "F",
        lambda p: kernel(p).loads is Loads.TRANSPOSED or kernel(p).isa.name != "avx2",
    ),
    "dots": ((1001, 1003), (1003, 1), "C", lambda p: kernel(p).dots),
    "swapped": ((1, 1003), (1003, 1001), "F", lambda p: p.swapped),
    "deep": ((13, 100_003), (100_003, 11), "C", lambda p: p.staging and p.grid.shape.count > 1),
    "deep and packed": ((150, 9001), (9001, 140), "C", lambda p: p.staging and not isinstance(kernel(p), DirectKernel)),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_is_right_scales_and_has_the_same_bits_on_any_threads(way, plans):
    left, right, order, shows = WAYS[way]

    def arranged(b):
        return b.mT.copy().mT if order == "F" else b

    a, b = whole(*left, dtype="f"), arranged(whole(*right, dtype="f"))
    expected = a @ b
    assert np.array_equal(tw.matmul(a, b), expected)
    assert shows(plans[0])
    assert np.array_equal(tw.gemm(a, b, expected.copy(), -2, 3), expected)

    a, b = normal(*left), arranged(normal(*right))
    first = tw.matmul(a, b)
    for threads, out in ((1, None), (3, first.mT.copy().mT), (7, first.repeat(2, -1)[..., ::-2])):
        with tw.config(threads=threads):
            assert np.array_equal(tw.matmul(a, b, out), first)


@pytest.mark.parametrize(("dtype", "n"), [("f", 2), ("f", 7), ("d", 3), ("d", 4), ("i2", 5), ("e", 3)])
def test_a_tall_column_major_a_writes_a_narrow_c_without_staging(dtype, n, plans, always_hot):
    a, b = whole(9, 1003, dtype=dtype).T, whole(9, n, dtype=dtype)
    room = np.full((1005, n), 77, dtype)
    assert np.array_equal(tw.matmul(a, b, room[1:-1]), a @ b)
    chosen = kernel(plans[-1])
    assert chosen.interleaves or chosen.isa.name != "avx512"  # narrower vectors are filled by a row of C
    assert (room[[0, -1]] == 77).all()
    assert np.array_equal(tw.gemm(a, b, room[1:-1], -2, 3), a @ b)


@pytest.mark.parametrize("hot", [False, True])
@pytest.mark.parametrize("dtype", "fd")
def test_a_column_major_b_of_any_shallow_depth_gives_the_bits_of_a_row_major_one(dtype, hot, tuned):
    tuned(compile_cycles=0 if hot else 10**12)
    for m, k, n in ((5, 3, 301), (5, 7, 301), (8, 4, 296), (6, 9, 303), (13, 32, 20_001)):
        a, b = normal(m, k, dtype=dtype), normal(n, k + 2, dtype=dtype)[:, 1:-1].T
        assert np.array_equal(tw.matmul(a, b), tw.matmul(a, b.copy()))


@pytest.mark.parametrize("hot", [False, True])
@pytest.mark.parametrize("dtype", "fdFeb")
@pytest.mark.usefixtures("isa")
def test_a_row_that_ends_within_a_vector_leaves_its_neighbours_alone(dtype, hot, tuned):
    tuned(compile_cycles=0 if hot else 10**12)
    for n in (3, 14, 23):
        a, b, room = whole(41, 9, dtype=dtype), whole(9, n, dtype=dtype), np.full((41, n + 1), 77, dtype)
        assert np.array_equal(tw.matmul(a, b, room[:, :-1]), a @ b)
        assert (room[:, -1] == 77).all()


@pytest.mark.parametrize("shape", [(700, 64, 700), (900, 48, 500), (1403, 300, 40)])
def test_a_column_major_update_is_not_staged_and_has_the_bits_of_a_row_major_one(shape, plans):
    m, k, n = shape
    a, b = normal(k, m, dtype="d").T, normal(n, k, dtype="d").T
    by_columns = tw.matmul(a, b, order="F")
    assert not plans[0].staging
    assert np.array_equal(by_columns, tw.matmul(a, b, order="C"))


@pytest.mark.parametrize("way", WAYS)
def test_spare_lanes_raise_no_flag_and_the_last_entry_does(way):
    left, right, order, _ = WAYS[way]
    a, b = np.ones(left, "f"), np.ones(right, "f")
    b = b.mT.copy().mT if order == "F" else b
    with np.errstate(all="raise"):
        assert np.isinf(tw.matmul(a * np.inf, b)).all()
        a[..., -1, -1] = b[..., -1, -1] = 1e30
        with pytest.raises(FloatingPointError, match="overflow"):
            tw.matmul(a, b)


@pytest.mark.parametrize(
    "shape", [(1, 20_000, 600), (600, 20_000, 1), (600, 9000, 3), (4, 8000, 2000), (9, 300_000, 9), (1, 10**6, 1)]
)
@pytest.mark.parametrize("name", ["normal", "uniform", "heavy first term"])
def test_thin_products_are_as_accurate_as_numpy(shape, name):
    m, k, n = shape
    a, b = families.operands(name, np.float32, m, n, k)
    assert families.keeps_promise(*families.largest_ratios(a, b, tw.matmul(a, b), a.dot(b)))


def test_a_dot_of_a_billion_ones_does_not_stall():
    ones = np.broadcast_to(np.float32(1), 10**9)
    assert tw.matmul(ones, ones) == 1e9


@settings(max_examples=120)
@given(st.data())
def test_any_thin_or_stacked_product_is_exact(data):
    sides = st.one_of(st.integers(1, 9), st.integers(1, 70), st.integers(1, 700))
    m, k, n = (data.draw(sides) for _ in "mkn")
    count = data.draw(st.integers(1, max(1, min(300, 10**6 // (m * k * n)))))
    layouts = st.sampled_from([lambda x: x, lambda x: x.mT.copy().mT, lambda x: x[..., ::-1], lambda x: x[0]])
    a, b = (data.draw(layouts)(whole(count, *shape, dtype="d")) for shape in ((m, k), (k, n)))
    assert np.array_equal(tw.matmul(a, b), a @ b)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 2, 2), "d"), ((1, 3, 1), "f"), ((2, 2, 2), "i"), ((1, 2, 3), "f")])
@pytest.mark.usefixtures("isa", "always_hot")
def test_tiny_stacks_run_across_the_stack(shape, dtype, plans):
    m, k, n = shape
    a, b = whole(1003, m, k, dtype=dtype), whole(1003, k, n, dtype=dtype)
    for x, y in ((a, b), (a.mT.copy().mT, b[::-1]), (a[7], b)):
        assert np.array_equal(tw.matmul(x, y), x @ y)
    assert isinstance(kernel(plans[0]), StackKernel)


def test_a_shape_gets_its_own_kernel_only_once_that_repays_and_no_bit_changes(plans):
    a, b = normal(20_000, 2, 2), normal(20_000, 2, 2)[::-1]
    first = tw.matmul(a, b)
    calls = plans[0].calls_until_specialised
    assert calls > 10
    for _ in range(calls - 1):
        tw.matmul(a, b)
    assert [type(kernel(each)) for each in plans] == [DirectKernel]
    assert np.array_equal(tw.matmul(a, b), first)
    assert np.array_equal(tw.matmul(a, b), first)
    assert [type(kernel(each)) for each in plans] == [DirectKernel, StackKernel]


def test_many_small_shapes_share_a_few_kernels(plans):
    for m, k, n in np.random.default_rng(0).integers(1, 33, (500, 3)):
        assert (tw.matmul(np.ones((m, k)), np.ones((k, n))) == k).all()
    assert len({kernel(each) for each in plans}) < 25


def test_more_shapes_than_the_cache_holds_stay_right():
    a, b = whole(6000, 40, dtype="f"), whole(40, dtype="f")
    expected = a @ b
    for m in (*range(1, 6000), 1, 50):
        assert np.array_equal(tw.matmul(a[:m], b), expected[:m])


def test_a_stack_times_one_matrix_is_one_product(plans):
    a, b = whole(40, 50, 100, dtype="f"), whole(100, 200, dtype="f")
    assert np.array_equal(tw.matmul(a, b), a @ b)
    assert (plans[0].whole.count, plans[0].whole.m) == (1, 2000)


def test_strided_views_are_not_copied():
    x, out = whole(1000, 1000, dtype="d")[::2, ::-2], np.empty((500, 500))
    tw.matmul(x, x, out)
    tracemalloc.start()
    tw.matmul(x, x, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert np.array_equal(out, x @ x)


@pytest.mark.parametrize("shape", [(9, 5), (50_000, 100), (700, 413), (5, 300, 150), (40, 900), (3000, 7)])
@pytest.mark.parametrize("dtype", "fDe")
def test_a_matrix_times_its_transpose_is_exactly_symmetric(shape, dtype):
    a = (normal(*shape) + (1j * normal(*shape)[::-1] if dtype == "D" else 0)).astype(dtype)
    results = []
    for threads, order in ((1, "C"), (2, "F"), (5, "C")):
        with tw.config(threads=threads):
            results.append(tw.matmul(a.mT, a, order=order))
        assert np.array_equal(results[-1], results[-1].mT)
        assert tw.verify(a.mT, a, results[-1])
    assert np.array_equal(results[0], results[2])


def test_a_symmetric_product_computes_about_half_of_the_tiles():
    a, tiles = normal(500, 1000), []
    for other in (a.copy(), a):
        before = tile_counts._tally.tiles
        tw.matmul(a.T, other)
        tiles.append(tile_counts._tally.tiles - before)
    assert 0.5 < tiles[1] / tiles[0] < 0.56


def test_gemm_adds_a_symmetric_product_to_a_c_that_is_not():
    a, c = whole(300, 250, dtype="f"), whole(250, 250, dtype="f")
    assert np.array_equal(tw.gemm(a.T, a, c.copy(), 2, 1), 2 * a.T @ a + c)


@pytest.mark.parametrize("dtype", "bd")
@pytest.mark.usefixtures("isa")
def test_the_lower_triangle_is_filled_in_any_layout_of_c(dtype):
    a, room = whole(220, 203, dtype=dtype), np.zeros((203, 406), dtype)
    for c in (room[:, :203], room[::-1, 203:].T, room[:, ::2]):
        c[...] = 99
        assert np.array_equal(tw.matmul(a.T, a, c), a.T @ a)
