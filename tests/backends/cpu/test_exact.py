"""The kernel that a repeated shape gets changes nothing but the time."""

import itertools
import mmap
import os

import numpy as np
import pytest
import threadpoolctl
from fences import Fence

import tilewright as tw
from tilewright.backends.cpu.direct import specialised
from tilewright.machine.instruction_sets import available

ISAS = [isa.name for isa in available()]
CASES = 2000 if os.environ.get("ALL_FENCES") else 70


def operands(random, dtype):
    """Of a thin, small or stacked product, with its result."""
    sides = [(1, 5), (1, 20), (20, 70), (70, 900)]
    m, k, n = (random.integers(*sides[kind]) for kind in random.permutation([*random.integers(3, size=2), 3]))
    if random.random() < 0.3:
        m, k, n = random.integers(1, 20, 3)
    elif random.random() < 0.15:
        m, k, n = m % 5 + 1, 20_000 + k, n % 5 + 1
    stack = (random.integers(9, 300),) if m * k * n < 4000 and random.random() < 0.6 else ()
    a, b = (random.uniform(-3, 3, (*stack, *shape, 2)).view("D")[..., 0] for shape in ((m, k), (k, n)))
    a, b = (x if dtype in "FD" else (x.real * 40).astype(int) if dtype in "?bhiq" else x.real for x in (a, b))
    return a.astype(dtype), b.astype(dtype), np.zeros((*stack, m, n), dtype)


@pytest.mark.parametrize("seed", range(CASES))
def test_the_bits_stay_and_no_memory_or_flag_is_touched(seed, request):
    random = np.random.default_rng(seed)
    dtype, isa = random.choice(list("fffdddFDe?bhiq")), ISAS[0 if seed % 3 else seed // 3 % len(ISAS)]
    arrays, orders = operands(random, dtype), random.choice(["C", "C", "C", "F", "F", "reversed", "spaced"], 3)
    fences = [Fence(2 * x.nbytes // mmap.PAGESIZE + 1) for x in arrays]

    def results(at_end):
        a, b, c = map(Fence.place, fences, arrays, orders, itertools.repeat(at_end))
        found = [tw.matmul(a, b, c).copy()]
        assert tw.verify(a, b, c)
        return [*found, tw.gemm(a, b, c, 0.5, -3).copy()] if dtype in "fd" else found

    with tw.config(isa=isa, threads=seed % 4 + 1), np.errstate(all="raise", under="ignore"):
        general = results(at_end=False)
        request.getfixturevalue("always_hot")
        for at_end in (False, True):
            assert np.array_equal(results(at_end), general)


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1003, 3, 1), (1003, 9, 1), (1003, 13, 1), (1003, 17, 2), (1003, 32, 3), (2, 40187, 5)]
)
def test_thin_products_have_the_same_bits_in_any_order_of_c_and_after_many_calls(m, k, n, request):
    random = np.random.default_rng(k)
    a, b = random.standard_normal((m, k), "f"), random.standard_normal((k, n), "f")
    first = tw.matmul(a, b)
    assert np.array_equal(tw.matmul(a, b, order="F"), first)
    request.getfixturevalue("always_hot")
    for out in (first.copy(), first.T.copy().T, first.repeat(2, -1)[:, ::2]):
        assert np.array_equal(tw.matmul(a, b, out), first)


def edge_case(seed):
    random = np.random.default_rng(seed)
    choices = "fffdeF", (2, 3, 34, 35, 42), (1, 2, 9, 13, 64, 300, 2100), (1, 1, 2, 3, 6, 19), "CF", "CF"
    return [options[random.integers(len(options))] for options in choices]


# In these, LLVM would put junk into lanes that nobody reads.
JUNK_PRONE = [("f", 34, 300, 6, *"FF"), ("f", 34, 13, 1, *"CC"), ("f", 2, 64, 1, *"CC"), ("e", 34, 64, 1, *"CC")]


@pytest.mark.parametrize("case", [*JUNK_PRONE, *map(edge_case, range(CASES // 4))], ids=str)
@pytest.mark.usefixtures("isa")
def test_spare_lanes_raise_no_flag_beside_huge_values_or_infinities(case, request):
    dtype, m, k, n, b_order, c_order = case
    a, b = np.full((m, k), 0.01 / k, dtype), np.ones((k, n), dtype, b_order)
    for is_hot in (False, True):
        if is_hot:
            request.getfixturevalue("always_hot")
        for size in (0.8 * np.finfo(dtype).max, np.inf)[: 1 if dtype == "F" else 2]:
            a[:, -1] = column = np.resize([size, size, -size], m).astype(dtype)
            expected = np.repeat(column[:, None], n, 1)
            with np.errstate(all="raise"):
                assert np.array_equal(tw.matmul(a, b, order=c_order), expected)
                if dtype in "fd":
                    c = np.array(expected / 4, order=c_order)
                    assert np.array_equal(tw.gemm(a, b, c, 0.5, 2), expected)


def test_a_repeated_shape_gets_an_exact_kernel(plans):
    a, b = np.ones((300, 9)), np.ones((9, 1001))
    tw.matmul(a, b)
    for _ in range(plans[0].calls_until_specialised + 5):
        assert tw.matmul(a, b)[-1, -1] == 9
    assert [bool(each.kernel.exact) for each in plans] == [False, True]


def test_calls_count_towards_it_across_changes_of_the_thread_limit(plans):
    a, b = np.ones((301, 9)), np.ones((9, 1001))
    for _ in range(5):
        with threadpoolctl.threadpool_limits(1):
            tw.matmul(a, b)
            assert plans[-1].grid.launch.threads == 1
        for _ in range(plans[0].calls_until_specialised // 3):
            tw.matmul(a, b)
    assert (tw.matmul(a, b) == 9).all()
    assert [bool(each.kernel.exact) for each in (plans[0], plans[-1])] == [False, True]


@pytest.mark.usefixtures("always_hot")
def test_past_the_limit_shapes_share_their_kernels(monkeypatch):
    monkeypatch.setattr(specialised, "_exact_kernels", set())
    monkeypatch.setattr(specialised, "_MOST_EXACT_KERNELS", 2)
    before = set(specialised.multiply_rows._addresses)
    for k in range(2, 30):
        assert (tw.matmul(np.ones((64, k)), np.ones((k, 16))) == k).all()
    assert len(specialised._exact_kernels) == 2
    assert sum(bool(sweep.exact) for (sweep,) in specialised.multiply_rows._addresses.keys() - before) <= 2
