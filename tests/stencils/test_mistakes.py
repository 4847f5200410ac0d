"""A mistake gets an error that names its line and the remedy, and nothing is silently stale or overwritten."""

import math
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.jit import compiler

FACTOR = 1.0


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda x, k: 1 if x[0] > 0 else 2, "tw.where"),
        (lambda x, k: max(x[0], k), "tw.maximum"),
        (lambda x, k: x[k], "constant whole numbers"),
        (lambda x, k: x[tw.index(0) + 1], "constant whole numbers"),
        (lambda x, k: x[1:], "constant whole numbers"),
        (lambda x, k: x[-(2**33)], "shifted view"),
        (lambda x, k: sum(x[i] for i in range(k)), "must be constants"),
        (lambda x, k: x[0, 0], r"give one offset for each, as in x\[0\]"),
        (lambda x, k: x * 2, r"write x\[0\]"),
        (lambda x, k: x[0] * k[0], "drop the brackets"),
        (lambda x, k: x[0] / x.size, "pass its .size as another argument"),
        (lambda x, k: math.sin(x[0]), "np.sin"),
        (lambda x, k: np.sum(x[0]), "reduce over the grid"),
        (lambda x, k: x[0].mean(), "single number in a formula"),
        (lambda x, k: round(x[0]), "no np.round"),
        (lambda x, k: np.gcd(x[0], 2), "no np.gcd"),
        (lambda x, k: x[0] & x[1], "parentheses"),
        (lambda x, k: x[0] * np.ones(3), "as an argument"),
        (lambda x, k: tw.max(x[0]) + 1, "tw.maximum"),
        (lambda x, k: x[0] + tw.index(1), "from 0 to 0"),
        (lambda x, k: x.__setitem__(1, k), "only the current point"),
        (lambda x, k: (x.__setitem__(0, k), x[1]), "before the assignment"),
    ],
)
def test_an_error_in_the_function_names_its_line_and_the_remedy(function, remedy):
    with pytest.raises((TypeError, ValueError, IndexError, AttributeError), match=remedy) as caught:
        tw.stencil(function)(np.ones(9), 1)
    assert f"test_mistakes.py, line {function.__code__.co_firstlineno}: (lambda" in str(caught.value)


def smooth(new, old):
    new[0] = old[-1] + old[1]


def read_only(x):
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    ("new", "old", "message"),
    [
        (np.ones(9), np.ones(8), r"(?s)old has shape \(8,\), but new has \(9,\).*broadcast_to.*new\[0\] = old\[-1\]"),
        (np.ones(9), np.ones((9, 1)), "has shape"),
        (np.ones((9, 9)), np.ones(9), r"old has shape \(9,\), but new has \(9, 9\)"),
        (np.ones(9, int), np.ones(9), "must be float32 or float64"),
        (np.ones(9), np.ones(9, complex), "old is complex128"),
        (np.ones(9), np.ones(9, ">f8"), "native byte order"),
        (np.ones(9), [1.0] * 9, "np.asarray"),
        (np.ones(9), np.ma.ones(9), "masked array"),
        (read_only(np.ones(9)), np.ones(9), "read-only"),
        (np.lib.stride_tricks.as_strided(np.ones(9), strides=[0]), np.ones(9), "share memory"),
        (np.ones((2,) * 4), np.ones((2,) * 4), "1 to 3"),
        (1.0, 2.0, "at least one array"),
    ],
)
@pytest.mark.parametrize("good_calls", [0, 3])
def test_bad_arguments_are_refused_even_after_good_ones(new, old, message, good_calls):
    stencil = tw.stencil(smooth)
    for _ in range(good_calls):
        stencil(np.ones(9), np.ones(9))
    with pytest.raises((TypeError, ValueError), match=message):
        stencil(new, old)


def test_bad_stencils_are_refused():
    with pytest.raises(ValueError, match="mode must be one of"):
        tw.stencil(smooth, mode="periodic")
    with pytest.raises(ValueError, match="mode must be one of"):
        tw.stencil(smooth, mode=iter(["periodic"]))
    with pytest.raises(TypeError, match="cval is one real number"):
        tw.stencil(smooth, mode="constant", cval=(0, 1))
    with pytest.raises(ValueError, match="2 modes for 1 axes"):
        tw.stencil(smooth, mode=("wrap", "wrap"))(np.ones(3), np.ones(3))
    with pytest.raises(ValueError, match="writes no array and returns nothing"):
        tw.stencil(lambda x: None)(np.ones(3))
    with pytest.raises(TypeError, match="only inside"):
        tw.index(0)


@pytest.mark.parametrize("views", [np.s_[1:, 1:], np.s_[1:, :-1], np.s_[:-1, 1:], np.s_[::-1, :]])
@pytest.mark.parametrize("offset", [0, 1])
def test_an_input_that_overlaps_an_output_keeps_its_old_values(views, offset):
    @tw.stencil(mode="wrap")
    def double(new, old):
        new[0] = 2 * old[-offset]

    for overlapping in False, False, False, True, True, True:
        x = np.arange(100_000.0)
        new, old = (x if overlapping else x.copy())[views[0]], x[views[1]]
        expected = 2 * np.roll(old, offset)
        double(new, old)
        assert_array_equal(new, expected)


def test_an_array_may_be_updated_from_its_own_neighbours():
    @tw.stencil
    def running(x):
        x[0] += x[-1]

    x = np.ones(100)
    for _ in range(4):
        running(x)
    assert x.tolist() == [1, 5, 11, 15] + [16] * 96


def test_outputs_may_interleave_but_not_overlap():
    @tw.stencil
    def both(a, b):
        a[0], b[0] = 1, 2

    x = np.zeros(40)
    both(x[::2], x[1::2])
    assert x.tolist() == [1, 2] * 20
    with pytest.raises(ValueError, match="both written"):
        both(x[1:], x[:-1])


def test_repeated_calls_notice_new_scalars_strides_dtypes_and_shapes():
    @tw.stencil
    def total(x, scale):
        return x[0] * scale

    x = np.arange(40.0)
    for array in x[:20], x[20:], x[::2], x[:21], x[:21].astype(int):
        for scale in 1.0, 2.0, 3.0, 4, np.float32(0.5), True:
            assert total(array, scale) == array.sum() * scale


def helper():
    return FACTOR


def test_a_changed_value_is_never_stale(monkeypatch):
    cell, listed, array, thing, module = 1.0, [1.0], np.ones(1), types.SimpleNamespace(a=1.0), types.ModuleType("m")
    module.a, dynamic = 1.0, types.ModuleType("dynamic")
    dynamic.__getattr__ = lambda name: cell
    functions = [
        lambda x: x[0] * FACTOR,
        lambda x: x[0] * helper(),
        lambda x: x[0] * cell,
        lambda x: x[0] * listed[0],
        lambda x: x[0] * array[0],
        lambda x: x[0] * thing.a,
        lambda x: x[0] * module.a,
        lambda x: x[0] * dynamic.a,
        lambda x: x[0] * globals()["FACTOR"],
    ]
    stencils = list(map(tw.stencil, functions))
    for value in 1.0, 1.0, 1.0, 2.0, 2.0, 3.0:
        cell = listed[0] = array[0] = thing.a = module.a = value
        monkeypatch.setitem(globals(), "FACTOR", value)
        assert [stencil(np.ones(1)) for stencil in stencils] == [value] * len(stencils)


def test_numpy_may_average_a_list_of_terms():
    total = tw.stencil(lambda x: (np.mean([x[0], x[1]]), np.std([x[0], x[1]])))
    assert total(np.array([1.0, 3.0, 9.0])) == (2 + 6, 1 + 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_that_keep_changing_need_no_new_kernel(monkeypatch, dtype):
    def made_for(weight):
        return tw.stencil(lambda new, old: new.__setitem__(0, old[0] * weight + old[0] / 3))

    shared, old, new = tw.stencil(lambda x: x[0] * value), np.arange(1, 9, dtype=dtype), np.empty(8, dtype)
    for number in range(40):
        if number == 2:
            monkeypatch.setattr(compiler, "load", None)
        value = 0.1 + number
        for _ in range(4):  # the last of which are checked in native code
            assert shared(old) == pytest.approx((old * value).sum(dtype=float), rel=1e-14)
        made_for(value)(new, old)
        assert_array_equal(new, old * value + old / 3)
        assert_array_equal(made_for(value).iterate(old, steps=1).grid, new)


def test_a_formula_that_keeps_changing_earns_a_warning():
    stencil, offset = tw.stencil(lambda x: x[offset]), 0

    def keep_changing():
        nonlocal offset
        while (offset := offset + 1) < 40:
            stencil(np.ones(0))

    with pytest.warns(RuntimeWarning, match="compiled anew"):
        keep_changing()


def test_too_many_kernels_raise_before_the_system_refuses_a_mapping(python):
    script = """
        import mmap
        limit = int(open("/proc/sys/vm/max_map_count").read())
        taken = [mmap.mmap(-1, 1) for _ in range(limit - len(open("/proc/self/maps").readlines()) - 1000)]
        try:
            for offset in range(1000):
                tw.stencil(lambda x: x[offset])(np.ones(2000))
        except MemoryError as error:
            print(error)
    """
    assert "memory mappings" in python(script)


def test_many_threads_may_share_a_stencil():
    stencil = tw.stencil(smooth, mode="wrap")

    def work(number):
        new, old = np.empty(200_000), np.full(200_000, float(number))
        for _ in range(3):
            stencil(new, old)
        return {*new, *stencil.iterate(old, steps=5).grid / 16}

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(12))) == [{2 * number} for number in range(12)]
