"""No kernel touches a byte beyond an operand. A few cases run here, and all of them in `make test-stress`."""

import itertools
import mmap
import os

import numpy as np
import pytest
import sliced
from fences import Fence

import tilewright as tw
from tilewright.machine.instruction_sets import available


def cases(combinations, quick):
    """A seed, an instruction set, and one of the combinations."""
    every = [(seed, isa.name, *rest) for seed, (isa, rest) in enumerate(itertools.product(available(), combinations))]
    order = np.random.default_rng(0).permutation(len(every))
    return [every[number] for number in order[: None if os.environ.get("ALL_FENCES") else quick]]


def placings(random, arrays):
    """The arrays in random orders, all against the lower page and then all against the upper."""
    orders = random.choice(["C", "C", "F", "F", "reversed", "spaced"], len(arrays))
    fences = [Fence(2 * x.nbytes // mmap.PAGESIZE + 1) for x in arrays]
    return (list(map(Fence.place, fences, arrays, orders, itertools.repeat(at_end))) for at_end in (False, True))


def multiply(random, dtype, is_whole):
    """One product, of a kind that one of the methods is for."""
    low, high = [(1, 6), (1, 20), (20, 70), (100, 330)][random.integers(4)]
    m, k, n = random.integers(low, high, 3)
    m, k, n = [(m, k, n), (m, k, n), (1, k, n), (m, k, 1), (m % 9 + 1, 150 * k, n % 9 + 1)][random.integers(5)]
    stack = (random.integers(2, 70),) if high <= 20 and random.random() < 0.6 else ()
    a, b = (random.uniform(0.5, 2, (*stack, *shape)).astype(dtype) for shape in ((m, k), (k, n)))
    if dtype == "e":
        a /= 64
    if is_whole:
        a, b = np.rint(9 * a), np.rint(9 * b)
    is_symmetric = random.random() < 0.15
    for left, right, out in placings(random, [a, b, np.zeros((*stack, m, m if is_symmetric else n), dtype)]):
        right = left.mT if is_symmetric else right
        assert tw.verify(left, right, tw.matmul(left, right, out))


def sweep(random, mode, dtype):
    """Sweeps and steps of one random stencil, which reads a fixed array of `dtype`."""
    dimensions, floats = random.integers(1, 4), random.choice(["f", "d"])
    here, offsets = (0,) * dimensions, sliced.random_offsets(random, dimensions, 4, random.choice([1, 3, 19]))

    def function(new, old, c):
        new[here] = old[offsets[0]] + old[offsets[1]] - 1.0 * c[offsets[2]] + c[offsets[3]] * 2.0

    stencil, state = tw.stencil(function, mode=mode, cval=1), random.bit_generator.state
    for shape in random.integers(1, [[5], [20], [40], [70]], (4, dimensions)):
        grids = [random.integers(0, 4, shape).astype(each) for each in (floats, floats, dtype)]
        expected = [x.astype(float) for x in grids]
        sliced.sweep(function, expected, [mode] * dimensions, offsets, 1)
        random.bit_generator.state = state  # The same orders share their kernels.
        for new, old, c in placings(random, grids):
            stencil(new, old, c)
            assert np.array_equal(new, expected[0])
            assert np.isfinite(stencil.iterate(old, c=c, steps=3).grid).all()


PRODUCTS = [
    *itertools.product("?bBhHiIqQefdFD", ["usual", "fitted", "exact"]),
    *itertools.product("fdFD", ["blocks", "fast"]),
    *itertools.product("fd", ["whole"]),
]


@pytest.mark.parametrize(("seed", "isa_name", "dtype", "way"), cases(PRODUCTS, quick=2))
def test_products(seed, isa_name, dtype, way, tuned, request):
    random = np.random.default_rng(seed)
    tuned(**{"depth": 12, "packed_a_bytes": 4096, "l2_fraction": 0.001} if way in ("blocks", "fast") else {})
    if way == "fast":
        tuned(strassen_side=1, leaf_cost=0, memory_cost=0)
    if way == "whole":
        tuned(whole_side=1)
    if way == "fitted":
        tuned(compile_cycles=1)
    if way == "exact":
        request.getfixturevalue("always_hot")
    with tw.config(isa=isa_name, threads=seed % 3 + 1, arithmetic="fast" if way == "fast" else None):
        for _ in range(25 if os.environ.get("ALL_FENCES") else 8):
            multiply(random, dtype, is_whole=way == "whole")


@pytest.mark.parametrize(
    ("seed", "isa_name", "mode", "dtype"), cases(list(itertools.product(sliced.MODES, "?bHiqfd")), quick=2)
)
def test_stencils(seed, isa_name, mode, dtype):
    with tw.config(isa=isa_name, threads=seed % 3 + 1):
        sweep(np.random.default_rng(seed), mode, dtype)
