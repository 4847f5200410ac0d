import families
import numpy as np
import pytest
from planning import planned

import tilewright as tw
from tilewright.backends.cpu import tuning
from tilewright.backends.cpu.formats import FLOAT32
from tilewright.backends.cpu.packed import tile_counts
from tilewright.backends.cpu.packed.tile_counts import counting_paths
from tilewright.machine.instruction_sets import available


@pytest.fixture(params=[1, 2, 3])
def levels(request, tuned):
    """Forces so many levels on every product that overwrites its result."""
    tuned(
        strassen_levels=request.param,
        strassen_updates=0,
        strassen_packing=0,
        depth=12,
        packed_a_bytes=4096,
        l2_fraction=0.001,
    )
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


def test_a_deep_product_is_cut_so_that_the_spares_fit_in_the_size_of_c(levels, tuned):
    tuned(strassen_room=0)
    rng = np.random.default_rng(2)
    a, b = whole(rng, 67, 1003), whole(rng, 1003, 90)
    with counting_paths() as shares:
        assert np.array_equal(tw.matmul(a, b), a.dot(b))
    assert shares["strassen"] > 0.3
    (main, *_) = tw.explain(a, b).plans
    least = main.grid.shape
    assert main.levels == levels
    assert (least.m + least.n) * least.k * (4**levels - 4) // 3 <= 67 * 90


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.usefixtures("levels")
def test_any_shape_and_layout_gives_the_exact_product_of_small_numbers(dtype):
    rng = np.random.default_rng(0)
    for _ in range(25):
        m, k, n = rng.integers(64, 200, 3)
        a, b = (np.asarray(whole(rng, *s, dtype=dtype), order=rng.choice(["C", "F"])) for s in ((m, k), (k, 2 * n)))
        b = b[::-1, ::2] if rng.random() < 0.3 else b[:, :n]
        c = np.full((m, n), np.nan, dtype, order=rng.choice(["C", "F"]))
        with counting_paths() as shares:
            tw.matmul(a, b, c)
        assert shares["strassen"] > 0.3
        assert np.array_equal(c, a.dot(b))


@pytest.mark.usefixtures("levels")
def test_stacks_and_gemm():
    rng = np.random.default_rng(1)
    a, b, c = whole(rng, 3, 67, 99), whole(rng, 99, 70), whole(rng, 3, 67, 70)
    assert np.array_equal(tw.gemm(a, b, alpha=-2), -2 * a.dot(b))
    assert np.array_equal(tw.gemm(a, b, c.copy(), 2, 3), 2 * a.dot(b) + 3 * c)


@pytest.mark.parametrize("special", [np.nan, np.inf, 3e38])
@pytest.mark.usefixtures("levels")
def test_data_that_is_not_finite_or_would_overflow_goes_classical(special):
    a, b = families.operands("uniform", np.float32, 101, 103, 131)
    b *= 0.25
    a[0, 0] = a[48, 64] = a[50, 65] = special
    with np.errstate(all="raise"):
        with tw.config(arithmetic="classical"):
            expected = tw.matmul(a, b)
        c = tw.matmul(a, b)
    assert np.array_equal(c, expected, equal_nan=True)


@pytest.mark.usefixtures("levels")
def test_bits_do_not_depend_on_threads():
    a, b = families.operands("normal", np.float32, 333, 411, 205)
    results = []
    for threads in (1, 2, 3, 7):
        with tw.config(threads=threads):
            results.append(tw.matmul(a, b))
    assert all(np.array_equal(results[0], other) for other in results)


@pytest.mark.parametrize("name", [name for name in families.FAMILIES if name != "near underflow"])
@pytest.mark.usefixtures("levels")
def test_every_family_meets_the_norm_wise_bound(name):
    a, b = families.operands(name, np.float32, 64, 72, 1000)
    with np.errstate(under="ignore"):
        assert tw.verify(a, b, tw.matmul(a, b), "fast")


def test_it_runs_over_the_paired_kernel_and_only_fast_verification_allows_for_it(tuned):
    tuned(
        strassen_updates=0,
        strassen_packing=0,
        depth=1056,
        l2_fraction=4,
        paired={"avx512": "registers", "avx2": "registers"},
    )
    a, b = families.operands("normal", np.float32, 512, 512, 2400)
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
        return planned(FLOAT32, m, k, n, arithmetic="fast", core="unknown").levels

    by_size = [chosen(n, n, n) for n in (100, 1000, 8192, 100_000)]
    assert by_size == sorted(by_size)
    assert by_size[1] == 0 < by_size[2] < by_size[3] <= 3
    assert chosen(10**5, 100, 10**5) == chosen(100, 10**5, 10**5) == 0
