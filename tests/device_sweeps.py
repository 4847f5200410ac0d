"""What stencils must pass on any device, against NumPy and SciPy. Each back end's test_sweeps.py imports them.

It supplies the fixtures `place`, `seed`, `device` and `gpu_memory`.
"""

import math

import numpy as np
import pytest
import scipy.ndimage
import sliced

import tilewright as tw
from tilewright.backends.expression import EXACT, LIBRARY


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def fetch(x):
    """A tensor or an OpenCL array, with any strides, in NumPy."""
    if hasattr(x, "cpu"):
        return x.cpu().numpy().copy()
    memory = type(x)(x.queue, x.base_data.size, np.uint8, data=x.base_data, events=x.events).get()
    return np.ndarray(x.shape, x.dtype, memory, x.offset, x.strides).copy()


def check_every_function(device, dtype, ulps):
    functions = [getattr(np, name) for name in (*EXACT, *LIBRARY)]

    @tw.stencil
    def chosen(result, number, x, y):
        for place, function in enumerate(functions):
            result[0] = tw.where(number[0] == place, function(*(x[0], y[0])[: function.nin]), result[0])

    points = np.array([0, 0.3, -0.7, 1, 2.5, -3, 17.25, 1e-20, np.inf, np.nan], dtype)
    number, x, y = np.meshgrid(np.arange(len(functions), dtype=np.int8), points, points, indexing="ij")
    result = np.zeros_like(x)
    with tw.config(device=device):
        chosen(*(each.reshape(-1) for each in (result, number, x, y)))
    for function, ours in zip(functions, result, strict=True):
        with np.errstate(all="ignore"):
            exact = function(*(each[0].astype(np.longdouble) for each in (x, y)[: function.nin])).astype(dtype)
        tolerance = 0 if function.__name__ in EXACT else ulps * np.finfo(dtype).eps
        tiniest = np.finfo(dtype).smallest_subnormal
        np.testing.assert_allclose(ours, exact, rtol=tolerance, atol=tolerance and tiniest, err_msg=function.__name__)


def assert_same(placed, expected):
    ours = fetch(placed)
    np.testing.assert_array_equal(ours, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(ours[ours == 0]), np.signbit(expected[ours == 0]))


def test_random_stencils_give_numpys_bits(place, seed):
    random, dimensions = np.random.default_rng(seed), 1 + seed % 3
    shape = random.permutation([(150,), (7, 70), (6, 7, 35)][dimensions - 1])
    modes = tuple(sliced.MODES[(seed + 2 * axis) % 6] for axis in range(dimensions))
    offsets = sliced.random_offsets(random, dimensions, 4, 2)
    here = (0,) * dimensions

    def formula(new, old, weight, scale):
        new[here] = scale * sum(old[offset] for offset in offsets[1:]) / weight[offsets[0]] + new[here]
        return new[here]

    dtype = np.float64 if seed % 2 else np.float32
    arrays = [sliced.laid_out(random, normal(*shape, dtype=dtype, seed=number)) for number in range(3)]
    placed = list(map(place, arrays))
    total = tw.stencil(formula, mode=modes, cval=1.5)(*placed, 0.1)
    values = sliced.sweep(formula, [*arrays, 0.1], modes, offsets, 1.5)
    assert values.size
    assert_same(placed[0], arrays[0])
    assert abs(total - math.fsum(values.flat)) <= 1e-14 * np.abs(values).sum()


@pytest.mark.parametrize("mode", sliced.MODES[1:])
def test_borders_are_scipys_even_on_axes_shorter_than_the_reach(place, mode):
    @tw.stencil(mode=mode, cval=3)
    def correlate(new, old):
        new[0, 0] = old[-3, 2] + 16 * old[1, -3] + 256 * old[3, 3]

    weights = np.zeros((7, 7))
    weights[0, 5], weights[4, 0], weights[6, 6] = 1, 16, 256
    for shape in [(1, 1), (2, 3), (3, 2), (4, 4)]:
        old = np.arange(1.0, 1 + math.prod(shape)).reshape(shape)
        new = place(np.full(shape, np.nan))
        correlate(new, place(old))
        assert_same(new, scipy.ndimage.correlate(old, weights, mode=mode, cval=3))


def test_arithmetic_rounds_as_numpys_does(place):
    def formula(x, y, a, b, c, d):
        a[0] = np.sqrt(abs(x[0])) / y[0] + x[0] * y[0]
        b[0] = np.where((x[0] < y[0]) ^ ~(x[0] != x[0]) | (y[0] >= 2), -x[0], np.floor(y[0]) - np.ceil(x[0]))
        c[0] = np.minimum(x[0], 0.1) / -8 - np.maximum(y[0], 1e-3) / 3
        d[0] = -0.0

    special = [0.0, -0.0, 1e-40, np.inf, -np.inf, np.nan, *normal(6)]
    for dtype in (np.float32, np.float64):
        x, y = (each.ravel().astype(dtype) for each in np.meshgrid(special, special))
        arrays = [x, y, *np.ones((4, x.size), dtype)]
        placed = list(map(place, arrays))
        tw.stencil(formula)(*placed)
        with np.errstate(all="ignore"):
            sliced.sweep(formula, arrays, ["interior"], [(0,)])
        for ours, expected in zip(placed, arrays, strict=True):
            assert_same(ours, expected)


def test_masks_integers_indices_scalars_and_the_step(place):
    @tw.stencil(mode="constant", cval=1)
    def source(new, mask, small, large, scale, on):
        position = 100 * tw.index(0) + tw.index(1) + tw.step()
        new[0, 0] = tw.where(mask[0, 1] & on, small[0, 0] + large[0, 0] * scale, position)
        return mask[0, 0]

    mask, small, large = normal(40, 3) > 0, np.full((40, 3), 200, np.uint8), np.full((40, 3), -(2**40) - 1)
    new, position = place(np.zeros((40, 3))), 100.0 * np.arange(40)[:, None] + np.arange(3)
    shifted = np.pad(mask[:, 1:], [(0, 0), (0, 1)], constant_values=True)
    for scale, on, step in [(0.1, True, 0), (1.0, False, 1), (-0.0, True, 2**40)]:
        assert source(new, place(mask), place(small), place(large), scale, on, step=step) == mask.sum()
        assert_same(new, np.where(shifted & on, small + large * scale, position + step))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reductions_cover_the_region_and_propagate_nan(place, dtype):
    @tw.stencil
    def survey(x):
        return x[1], tw.max(x[1]), tw.min(x[1]), 1

    x = 2**24 - np.arange(150, dtype=dtype)
    x[0] = np.nan  # never read
    assert survey(place(x)) == (x[1:].sum(dtype=np.float64), x[1], x[-1], 149)
    assert survey(place(x[:1])) == survey(place(x[:0])) == (0, -np.inf, np.inf, 0)
    x[70] = np.nan
    np.testing.assert_equal(survey(place(x)), (np.nan, np.nan, np.nan, 149))


def test_an_array_that_is_written_is_read_as_it_was(place):
    @tw.stencil
    def smooth(new, old):
        new[0] = old[-1] + old[1]

    values = normal(150)
    x = place(values)
    smooth(x, x[:])
    values[1:-1] = values[:-2] + values[2:]
    assert_same(x, values)


@pytest.mark.parametrize("steps", [0, 1, 2, 6])
def test_two_fields_and_two_levels_evolve_as_in_single_steps(place, steps):
    @tw.stencil
    def waves(a, b, a_now, b_now, a_before, b_before, c):
        a[0] = c[0] * (b_now[-1] + a_now[1]) - a_before[0] + tw.step()
        b[0] = b[0] - b_before[1]
        return tw.max(a[0])

    values = [normal(70, seed=seed) for seed in range(5)]
    *start, c = map(place, values)
    result = waves.iterate(*start, c=c, steps=steps, first_step=3)
    grids, residual = start, None
    for step in range(3, 3 + steps):
        new = [place(fetch(grid)) for grid in grids[:2]]
        residual, grids = waves(*new, *grids, c, step=step), [*new, *grids[:2]]
    assert result.residual == residual
    for ours, expected in zip(result.grids, grids, strict=True):
        assert_same(ours, fetch(expected))
        ours *= 0
    for grid, expected in zip(start, values[:4], strict=True):
        assert_same(grid, expected)


def test_iterate_stops_at_the_tolerance(place):
    @tw.stencil
    def halve(new, old):
        new[0] = old[0] / 2
        return tw.max(new[0])

    result = halve.iterate(place(np.ones(5)), steps=100, tol=2**-5, check_every=3)
    assert (result.steps, result.residual, result.converged, result.diverged) == (6, 2**-6, True, False)


@pytest.mark.parametrize("mode", sliced.MODES)
def test_host_arrays_in_slabs_give_what_the_cpu_gives(device, gpu_memory, mode):
    @tw.stencil(mode=mode, cval=2)
    def drift(new, old):
        new[0] = old[-3] - old[1] + tw.index(0)
        return new[0], tw.min(new[0])

    def results():
        x = np.round(100 * normal(23))
        stepped = drift.iterate(x, steps=3)
        return stepped.grid, stepped.residual, drift(x, x), x

    expected = results()
    with tw.config(device=device):
        for rows in (7, 17, 23):
            gpu_memory(8 * rows)
            np.testing.assert_equal(results(), expected)
        gpu_memory(8 * 6)
        with pytest.raises(MemoryError, match="room for 6 rows"):
            results()
