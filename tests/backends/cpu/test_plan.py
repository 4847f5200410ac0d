"""Plans for machines and sizes far beyond the one that runs the tests."""

import itertools

import numpy as np
import pytest
from layouts import whole
from planning import planned

import tilewright as tw
from tilewright.backends.cpu.formats import FLOAT32, FLOAT64
from tilewright.machine.processor import cache_shares

SIDES = (1, 1000, 8192, 10**6 + 1, 2**33)


@pytest.mark.parametrize("shape", [(1, 900, 300, 900), (1, 20_001, 300, 9), (1, 9, 300, 20_001), (999, 31, 40, 33)])
def test_128_threads_reach_each_entry_of_c_once(shape):
    count, m, k, n = shape
    a, b, c = whole(count, m, k, dtype="f"), whole(k, n, dtype="f"), whole(count, m, n, dtype="f")
    with tw.config(threads=128):
        assert np.array_equal(tw.gemm(a, b, c.copy(), beta=2), a @ b + 2 * c)


@pytest.mark.parametrize(("m", "n"), [(8192, 8192), (10**6, 64), (64, 10**6), (5000, 20_000)])
def test_a_large_product_keeps_128_threads_busy(m, n):
    chosen = planned(FLOAT32, m, 4096, n, threads=128).grid
    turns = -(-chosen.launch.tasks // 128)
    assert chosen.launch.threads == 128
    assert m * n <= chosen.launch.tasks * chosen.region_rows * chosen.region_columns
    assert m * n / (128 * turns * chosen.region_rows * chosen.region_columns) > 0.85


def test_a_tiny_product_wakes_no_thread():
    assert planned(FLOAT32, 16, 16, 16, threads=128).grid.launch.threads == 1


@pytest.mark.parametrize("arithmetic", ["classical", "guarded", "fast"])
@pytest.mark.parametrize("format", [FLOAT32, FLOAT64], ids=lambda format: format.name)
def test_the_workspace_stays_under_64_mib_a_thread(format, arithmetic):
    for m, k, n, threads, orders in itertools.product(SIDES, SIDES, SIDES, (1, 128), ("CCC", "FCC")):
        if max(m * k, k * n, m * n) * format.size < 2**63:  # NumPy has no larger arrays.
            chosen = planned(format, m, k, n, orders=orders, threads=threads, arithmetic=arithmetic)
            assert 0 <= chosen.grid.workspace < 62 << 20, chosen  # it is rounded up to a huge page


def test_the_block_of_b_follows_the_l2_cache():
    for l2_bytes in (256 << 10, 1 << 20, 4 << 20):
        chosen = planned(FLOAT32, 8192, 8192, 8192, l2_bytes=l2_bytes)
        assert l2_bytes / 4 < chosen.grid.kc * chosen.grid.nc * 4 < l2_bytes
        assert chosen.grid.nc >= 4 * chosen.kernel.nr or l2_bytes < 1 << 20  # or A is not prefetched in time


@pytest.mark.parametrize("threads", [1, 128])
def test_packed_a_stays_in_a_cores_share_of_the_l3_cache(threads):
    for l3_bytes in (2 << 20, 4 << 20, 12 << 20):
        grid = planned(FLOAT32, 10**5, 8192, 10**5, threads=threads, l3_bytes=l3_bytes).grid
        assert l3_bytes / 2 < grid.region_rows * grid.kc * 4 <= l3_bytes


def test_a_shared_cache_is_divided_and_a_hidden_one_guessed(tmp_path):
    assert cache_shares(tmp_path) == (512 << 10, 4 << 20)
    for index, (level, size) in enumerate([(1, "48K"), (2, "4096K"), (3, "32768K")]):
        cache = tmp_path / "sys/devices/system/cpu/cpu0" / f"cache/index{index}"
        cache.mkdir(parents=True)
        for name, text in {"level": level, "size": size, "shared_cpu_map": "00000001,00000001"}.items():
            (cache / name).write_text(f"{text}\n")
    assert cache_shares(tmp_path) == (2 << 20, 16 << 20)


def test_tiny_blocks_reach_the_plan(tiny_blocks):
    chosen = planned(FLOAT32, 141, 77, 115)
    assert (chosen.grid.region_rows < 141, chosen.grid.kc < 77 / 2, chosen.grid.nc < 115 / 2) == (True, True, True)
