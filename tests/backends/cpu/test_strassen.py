import families
import numpy as np
import pytest

import tilewright as tw
from tilewright.backends.cpu import tuning
from tilewright.backends.cpu.formats import FLOAT32
from tilewright.backends.cpu.packed import tile_counts
from tilewright.backends.cpu.packed.tile_counts import counting_paths
from tilewright.backends.cpu.planning.summary import dense_outline
from tilewright.backends.cpu.strassen import scheme
from tilewright.machine import memory_budget
from tilewright.machine.instruction_sets import available


@pytest.fixture(params=[1, 2, 3])
def levels(request, tuned, monkeypatch):
    """Forces so many levels on every product whose sides allow them."""
    tuned(strassen_levels=request.param, strassen_side=1, depth=12, packed_a_bytes=4096, l2_fraction=0.001)
    monkeypatch.setattr(scheme, "_cost", lambda format, core, shape, levels: -levels)
    with tw.config(arithmetic="fast"):
        yield request.param


def whole(rng, *shape, dtype=np.float64):
    return rng.integers(-4, 5, shape).astype(dtype)


def test_each_level_does_seven_products_in_place_of_eight(levels):
    a, tiles = whole(np.random.default_rng(0), 768, 768), []
    for arithmetic in ("classical", "fast"):
        before = tile_counts._tally.tiles
        with tw.config(arithmetic=arithmetic):
            tw.matmul(a, a)
        tiles.append(tile_counts._tally.tiles - before)
    assert tiles[1] * 8**levels == tiles[0] * 7**levels


def test_the_leaves_take_no_more_than_the_operands_and_the_result():
    for m, k, n in (2 ** np.random.default_rng(0).uniform(10, 16, (100, 3))).astype(int):
        shape = dense_outline(FLOAT32, 1, m, k, n).shape
        assert all(scheme.borrowed_bytes(FLOAT32, shape, levels) <= 4 * (m * k + k * n + m * n) for levels in (1, 2, 3))


@pytest.mark.parametrize("levels", [3], indirect=True)
def test_it_takes_fewer_levels_where_memory_is_short(levels, monkeypatch):
    a, taken = whole(np.random.default_rng(0), 512, 512), []
    for room in (4, 3, 2.3, 1.5):  # in matrices, one of which is the result
        monkeypatch.setattr(memory_budget, "room_for_arrays", lambda room=room: room * a.nbytes)
        taken.append(tw.explain(a, a).plans[0].levels)
        assert np.array_equal(tw.matmul(a, a), a @ a)
    assert taken == [3, 2, 1, 0]


def test_memory_that_the_system_refuses_leaves_the_product_to_the_packed_method(python):
    printed = python("""
        import resource, psutil
        from tilewright.backends.cpu.strassen import scheme
        from tilewright.machine import memory_budget
        scheme.levels_that_pay, memory_budget.room_for_arrays = lambda *_: [3], lambda: 2**40
        a, c = np.random.default_rng(0).random((2, 1536, 1536))
        expected = tw.gemm(a, a, c.copy(), beta=2)
        with tw.config(arithmetic="fast"):
            print(np.array_equal(tw.gemm(a, a, c.copy(), beta=2), expected))
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + a.nbytes, -1))
            print(np.array_equal(tw.gemm(a, a, c, beta=2), expected))
        """)
    assert printed.split() == ["False", "True"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_shape_layout_and_factors_give_the_exact_product_of_small_numbers(dtype, levels):
    rng = np.random.default_rng(0)
    for alpha, beta in [(1, 0), (-2, 0), (1, 1), (0.5, -3)] * 3:
        m, k, n = rng.integers(16 << levels, 40 << levels, 3)
        a, b, c = (
            np.asarray(whole(rng, *s, dtype=dtype), order=rng.choice(["C", "F"])) for s in ((m, k), (k, n), (m, n))
        )
        b = b[::-1] if b.flags.c_contiguous else b
        expected = alpha * (a @ b) + beta * c
        with counting_paths() as shares:
            tw.gemm(a, b, c if beta else np.multiply(c, np.nan, out=c), alpha, beta)
        assert shares["strassen"] > 0.1
        assert np.array_equal(c, expected)


@pytest.mark.usefixtures("levels")
def test_stacks():
    rng = np.random.default_rng(1)
    a, b, c = whole(rng, 3, 137, 199), whole(rng, 3, 199, 170), whole(rng, 3, 137, 170)
    assert np.array_equal(tw.gemm(a, b[0], alpha=-2), -2 * a @ b[0])
    assert np.array_equal(tw.gemm(a, b, c.copy(), 2, 3), 2 * a @ b + 3 * c)


@pytest.mark.parametrize("special", [np.nan, np.inf, 3e38])
@pytest.mark.usefixtures("levels")
def test_data_that_is_not_finite_or_would_overflow_does_without(special):
    a, b = families.operands("uniform", np.float32, 101, 103, 131)
    b *= 0.25
    a[0, 0] = a[48, 64] = a[50, 65] = special
    with np.errstate(all="raise"):
        with tw.config(arithmetic="guarded"):
            expected = tw.matmul(a, b)
        c = tw.matmul(a, b)
    assert np.array_equal(c, expected, equal_nan=True)


@pytest.mark.usefixtures("levels")
def test_bits_do_not_depend_on_threads():
    a, b = families.operands("normal", np.float32, 333, 411, 305)
    results = []
    for threads in (1, 2, 3, 7):
        with tw.config(threads=threads):
            results.append(tw.matmul(a, b))
    assert all(np.array_equal(results[0], other) for other in results)


@pytest.mark.parametrize("name", [name for name in families.FAMILIES if name != "near underflow"])
@pytest.mark.parametrize("levels", [3], indirect=True)
def test_every_family_meets_the_norm_wise_bound(name, levels):
    a, b = families.operands(name, np.float32, 128, 144, 1000)
    with np.errstate(under="ignore"):
        assert tw.verify(a, b, tw.matmul(a, b), "fast")


def test_it_runs_over_the_paired_kernel_and_only_fast_verification_allows_for_it(tuned):
    tuned(strassen_side=1, strassen_levels=1, leaf_cost=0, memory_cost=0, depth=1056, l2_fraction=4)
    tuned(paired={"avx512": "registers", "avx2": "registers"})
    a, b = families.operands("normal", np.float32, 512, 512, 2432)
    with tw.config(arithmetic="fast"), counting_paths() as shares:
        c = tw.matmul(a, b)
    assert shares["strassen"] == 1
    assert shares["paired"] > 0.9 or available()[0].name not in tuning.PAIRED_TILES
    assert tw.verify(a, b, c, "fast")

    a[256:] *= 1e-6  # Strassen mixes these rows with the large ones
    with tw.config(arithmetic="fast"):
        c = tw.matmul(a, b)
    assert tw.verify(a, b, c, "fast")
    assert not tw.verify(a, b, c, "guarded")
    c[3, 3] += 10
    assert not tw.verify(a, b, c, "fast")


def test_the_cost_model_adds_levels_as_products_grow():
    def chosen(m, k, n):
        return next(iter(scheme.levels_that_pay(FLOAT32, tuning.Core(), dense_outline(FLOAT32, 1, m, k, n))), 0)

    by_size = [chosen(n, n, n) for n in (100, 1000, 8192, 100_000)]
    assert by_size == sorted(by_size)
    assert by_size[1] == 0 < by_size[2] <= by_size[3] == 3
    assert chosen(10**5, 100, 10**5) == chosen(100, 10**5, 10**5) == 0
