"""Seeded random stencils, shapes, modes, strides and tiny tiles give the bits that NumPy's slices give."""

import numpy as np
import pytest
import scipy.ndimage
import sliced
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.machine.instruction_sets import available


class Draw:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.dimensions = seed % 3 + 1
        self.dtype = (np.float32, np.float64)[random.integers(2)]
        self.modes = tuple(map(str, random.choice([*sliced.MODES, "interior", "wrap"], self.dimensions)))
        self.offsets = sliced.random_offsets(random, self.dimensions, 5, random.choice([1, 2, 4]))
        self.weights = random.uniform(-0.4, 0.4, 5).tolist()
        self.here = (0,) * self.dimensions
        self.isa = random.choice([isa.name for isa in (available()[0], *available())])

    def shapes(self):
        """Two that are larger than the tiles, and one that may be shorter than the reach."""
        longest = (700, 110, 48)[self.dimensions - 1]
        bounds = (longest // 2, longest), (5, longest), (1, 5)
        return [tuple(self.random.integers(*each, self.dimensions)) for each in bounds]

    def grids(self, count, shape):
        return [self.random.standard_normal(shape).astype(self.dtype) for _ in range(count)]

    def mix(self, *arrays):
        terms = enumerate(zip(self.weights, self.offsets, strict=True))
        return sum(weight * arrays[number % len(arrays)][offsets] for number, (weight, offsets) in terms)


@pytest.mark.parametrize("seed", range(48))
def test_a_sweep_matches_numpy(seed, tiles):
    draw = Draw(seed)
    tiles(far_bytes=seed % 2 << 20)

    def function(first, second, a, b, scale):
        first[draw.here] += scale * draw.mix(a, b)
        second[draw.here] = first[draw.here] * a[draw.here]
        return second[draw.here]

    stencil = tw.stencil(function, mode=draw.modes, cval=1.5)
    for shape in draw.shapes():
        expected = draw.grids(4, shape)
        arrays = [sliced.laid_out(draw.random, x) if seed % 4 == 0 else x.copy() for x in expected]
        terms = sliced.sweep(function, [*expected, 0.3], draw.modes, draw.offsets, 1.5)
        with tw.config(isa=draw.isa, threads=3):
            total = stencil(*arrays, 0.3)
        assert_array_equal(arrays, expected, strict=True)
        assert total == pytest.approx(terms.sum(dtype=np.float64), abs=1e-14 * float(np.abs(terms).sum()))


@pytest.mark.parametrize("seed", range(100, 172))
def test_blocked_steps_match_single_steps_in_numpy(seed, tiles):
    draw = Draw(seed)
    here = draw.here

    def one_level(new, old, c):
        new[here] = draw.mix(old, c, old)

    def two_levels(new, now, before, c):
        new[here] = draw.mix(now, before) - c[here] * new[here]

    def two_fields(new_u, new_v, u, v, c):
        new_u[here] = draw.mix(u, v)
        new_v[here] = draw.mix(v, u) + c[here] * new_u[here]

    function, fields, count = [(one_level, 1, 1), (two_levels, 1, 2), (two_fields, 2, 2)][draw.random.integers(3)]
    stencil = tw.stencil(function, mode=draw.modes, cval=-0.5)
    for shape in draw.shapes():
        tiles(deepest=int(draw.random.integers(2, 7)))
        steps, threads = draw.random.integers(1, 14), draw.random.choice([1, 2, 3, 7, 24])
        c, *expected = draw.grids(1 + count, shape)
        given = [sliced.laid_out(draw.random, x) if seed % 5 == 0 else x.copy() for x in expected]
        with tw.config(isa=draw.isa, threads=threads):
            result = stencil.iterate(*given, c=c, steps=steps)
        assert_array_equal(given, expected)
        for _ in range(steps):
            new = [grid.copy() for grid in expected[:fields]]
            sliced.sweep(function, [*new, *expected, c], draw.modes, draw.offsets, -0.5)
            expected = [*new, *expected][:count]
        assert_array_equal(result.grids, expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bytes_in", [0, 8, 1])
def test_an_output_that_bypasses_the_caches_may_lie_at_any_address(dtype, bytes_in, isa, tiles):
    @tw.stencil(mode="wrap")
    def shift(new, old):
        new[0, 0] = old[1, 1]

    tiles(streamed_bytes=0, streamed_row=0)
    old = np.random.default_rng(0).random((9, 131), np.float32)
    new = np.ndarray(old.shape, dtype, np.zeros(8 * old.size + 8, np.uint8), bytes_in)
    shift(new, old)
    assert_array_equal(new, np.roll(old, (-1, -1), (0, 1)))


@pytest.mark.parametrize("mode", sliced.MODES[1:])
def test_borders_mean_what_they_do_in_scipy(mode):
    random = np.random.default_rng(0)
    weights = random.integers(1, 9, (3, 7)).tolist()

    @tw.stencil(mode=mode, cval=3)
    def correlate(out, x):
        out[0, 0] = sum(weights[i][j] * x[i - 1, j - 3] for i in range(3) for j in range(7))

    for shape in (1, 1), (1, 9), (9, 1), (2, 2), (3, 3), (4, 4), (5, 17), (20, 64):
        x, out = random.integers(-99, 99, shape).astype(float), np.empty(shape)
        correlate(out, x)
        assert_array_equal(out, scipy.ndimage.correlate(x, weights, mode=mode, cval=3))


@pytest.mark.parametrize("mode", sliced.MODES[1:])
def test_an_offset_may_be_longer_than_a_vector_or_the_grid(mode):
    @tw.stencil(mode=mode)
    def far(out, x):
        out[0] = x[-37] + 100 * x[21]

    weights = np.zeros(75)
    weights[[0, 58]] = 1, 100
    for length in 1, 2, 5, 37, 38, 39, 100:
        x, out = np.arange(1, length + 1, dtype=np.float32), np.empty(length, np.float32)
        far(out, x)
        assert_array_equal(out, scipy.ndimage.correlate1d(x, weights, mode=mode))
