"""Plans for machines and sizes far beyond the one that runs the tests."""

import dataclasses
import itertools

import numpy as np
import pytest
from layouts import whole

import tilewright as tw
from tilewright.backends.cpu.formats import FLOAT32, FLOAT64
from tilewright.backends.cpu.planning import launch, plan
from tilewright.backends.cpu.planning.problem import Problem, Steps
from tilewright.machine.processor import l2_share, this_processor
from tilewright.settings import Settings

SIDES = (1, 1000, 8192, 10**6 + 1, 2**33)


def plans(m, k, n, *, size=4, threads=1, arithmetic="classical", a_by_columns=False, **processor_fields):
    a = Steps(0, 0, size, m * size) if a_by_columns else Steps(0, 0, k * size, size)
    problem = Problem({4: FLOAT32, 8: FLOAT64}[size], 1, m, k, n, a, *[Steps(0, 0, n * size, size)] * 2)
    processor = dataclasses.replace(this_processor(), **processor_fields)
    return plan.choose(problem, Settings(threads, arithmetic), processor)


@pytest.mark.parametrize("shape", [(1, 900, 300, 900), (1, 20_001, 300, 9), (1, 9, 300, 20_001), (999, 31, 40, 33)])
def test_128_threads_reach_each_entry_of_c_once(shape):
    count, m, k, n = shape
    a, b, c = whole(count, m, k, dtype="f"), whole(k, n, dtype="f"), whole(count, m, n, dtype="f")
    with tw.config(threads=128):
        assert np.array_equal(tw.gemm(a, b, c.copy(), beta=2), a @ b + 2 * c)


@pytest.mark.parametrize(("m", "n"), [(8192, 8192), (10**6, 64), (64, 10**6), (5000, 20_000)])
def test_a_large_product_keeps_128_threads_busy(m, n):
    (chosen,) = plans(m, 4096, n, threads=128)
    turns = -(-chosen.tasks // 128)
    assert chosen.threads == 128
    assert m * n <= chosen.tasks * chosen.region_rows * chosen.region_columns
    assert m * n / (128 * turns * chosen.region_rows * chosen.region_columns) > 0.85


def test_a_tiny_product_wakes_no_thread():
    assert [each.threads for each in plans(16, 16, 16, threads=128)] == [1]


@pytest.mark.parametrize("arithmetic", ["classical", "guarded", "fast"])
@pytest.mark.parametrize("size", [4, 8])
def test_the_workspace_stays_under_64_mib_a_thread(size, arithmetic):
    for m, k, n, threads, by_columns in itertools.product(SIDES, SIDES, SIDES, (1, 128), (False, True)):
        for each in plans(m, k, n, size=size, threads=threads, arithmetic=arithmetic, a_by_columns=by_columns):
            assert launch.program(each).workspace < 62 << 20, each  # it is rounded up to a huge page


def test_the_block_of_b_follows_the_l2_cache():
    for l2_bytes in (256 << 10, 1 << 20, 4 << 20):
        (chosen,) = plans(8192, 8192, 8192, l2_bytes=l2_bytes)
        assert l2_bytes / 4 < chosen.method.kc * chosen.nc * 4 < l2_bytes
        assert chosen.nc >= 4 * chosen.method.kernel.nr or l2_bytes < 1 << 20  # or A is not prefetched in time


def test_a_shared_l2_cache_is_divided_and_a_hidden_one_guessed(tmp_path):
    assert l2_share(tmp_path) == 512 << 10
    for index, (level, size) in enumerate([(1, "48K"), (2, "4096K"), (3, "32768K")]):
        cache = tmp_path / "sys/devices/system/cpu/cpu0" / f"cache/index{index}"
        cache.mkdir(parents=True)
        for name, text in {"level": level, "size": size, "shared_cpu_map": "00000001,00000001"}.items():
            (cache / name).write_text(f"{text}\n")
    assert l2_share(tmp_path) == 2 << 20


def test_tiny_blocks_reach_the_plan(tiny_blocks):
    (chosen,) = plans(141, 77, 115)
    assert (chosen.region_rows < 141, chosen.method.kc < 77 / 2, chosen.nc < 115 / 2) == (True, True, True)
