"""`tw.einsum` against NumPy's own loop. The data are small whole numbers, so every order of summing is exact."""

import os
import signal
import threading
import tracemalloc

import numpy as np
import pytest

import tilewright as tw
from tilewright.backends.cpu.tensors import planner
from tilewright.products import contractions
from tilewright.products.contractions import program, recipes, try_einsum

random = np.random.default_rng(0)


@pytest.fixture
def eager(monkeypatch):
    """Every contraction is ours, however small, and is cut into many boxes."""
    monkeypatch.setattr(contractions, "LEAST_TERMS", 0)
    monkeypatch.setattr(contractions, "_recipes", {})
    monkeypatch.setattr(recipes, "IS_EAGER", True)
    monkeypatch.setattr(planner, "_LEAST_BOX_BYTES", 4096)
    monkeypatch.setattr(planner, "_MOST_BOX_BYTES", 16384)
    monkeypatch.setattr(planner, "_PART_CYCLES", 100)
    monkeypatch.setattr(program, "SLICE_BYTES", 256)
    monkeypatch.setattr(program, "LONG_RUN", 0)
    monkeypatch.setattr(program, "_KEPT_BYTES", 2048)


def scattered(shape, dtype, random=random):
    """An array whose axes lie in any order, some of them reversed or with gaps."""
    order, steps = random.permutation(len(shape)), random.choice([1, 1, 1, 1, 1, 2, -1], len(shape))
    values = random.integers(-2, 3, (2, *(shape[axis] * abs(steps[axis]) for axis in order)))
    values = values[0] + 1j * values[1] if dtype in "FD" else values[0] > 1 if dtype == "?" else values[0]
    return np.asarray(values).astype(dtype).transpose(np.argsort(order))[..., *(slice(None, None, x) for x in steps)]


def random_call(random, dtype):
    lengths = dict(zip("abcdeF", random.choice([1, 2, 3, 4, 5, 8, 9, 17], 6), strict=True))
    terms = [
        random.choice(list(lengths), random.integers(5), random.random() < 0.2) for _ in range(random.choice([2, 2, 3]))
    ]
    output = [label for label in random.permutation(np.unique(np.concatenate(terms))) if random.random() < 0.55]
    own_lengths = ({label: length if random.random() < 0.95 else 1 for label, length in lengths.items()} for _ in terms)
    operands = [scattered([own[x] for x in term], dtype, random) for term, own in zip(terms, own_lengths, strict=True)]
    if operands[0].ndim and random.random() < 0.2:
        operands[0] = np.broadcast_to(operands[0][:1], operands[0].shape)
    return ",".join(map("".join, terms)) + ("->" + "".join(output) if random.random() < 0.8 else ""), operands


def assert_same(result, expected):
    assert (type(result), result.dtype, result.shape) == (type(expected), expected.dtype, expected.shape)
    np.testing.assert_array_equal(result, expected)


def layout(array):
    return [stride for stride, length in zip(array.strides, array.shape, strict=True) if length > 1]


@pytest.mark.parametrize(("dtype", "calls"), [("d", 300), ("F", 15), ("b", 15)])
def test_random_contractions_give_numpys_values_and_layout(eager, dtype, calls):
    random, answered = np.random.default_rng(1), 0
    for _ in range(calls):
        subscripts, operands = random_call(random, dtype)
        order, optimize = random.choice(list("KKKCFA")), bool(random.integers(2))
        expected = np.einsum(subscripts, *operands, order=order)
        out = scattered(expected.shape, dtype, random) if random.random() < 0.3 else None
        result = try_einsum(subscripts, *operands, order=order, optimize=optimize, out=out)
        if result is not NotImplemented:
            answered += 1
            assert_same(result, expected if out is None else np.asarray(expected))
            assert result is out or layout(result) == layout(expected) or (optimize and order == "K"), subscripts
    assert answered > calls / 2


@pytest.mark.parametrize("dtype", "dFb")
@pytest.mark.parametrize(
    "subscripts",
    [
        *("ijn,jkn->ikn", "ijn,ijn->n"),  # The matrices are interleaved.
        *("nij,jk,nkl->nil", "ni,nij,nkj->jnk"),  # The chain runs slice by slice, and the last slice overlaps.
        *("inm,kmn->ki", "mni,nmj,jk->ik"),  # The sum is cut into parts.
    ],
)
def test_each_way_of_sharing_out_the_work(eager, subscripts, dtype):
    lengths = {"i": 3, "j": 5, "k": 4, "l": 2, "m": 50, "n": 203}
    terms = subscripts.partition("->")[0].split(",")
    operands = [scattered([lengths[x] for x in term], dtype).copy() for term in terms]
    for optimize in (False, True):
        assert_same(try_einsum(subscripts, *operands, optimize=optimize), np.einsum(subscripts, *operands))


A, B = scattered((6, 7, 8), "d"), scattered((8, 7, 5), "d")


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        (("...jk, kjl", A, B), {}),
        (("i...k,k...l->l...i", A, B), {}),
        (("...k,k...", A, B[:, 0, :1]), {}),
        ((A, [0, 27, 2], B, [2, 27, 26]), {}),
        ((A, [..., 1, 2], B, (2, 1, 3), [3, ...]), {}),
        (("ijk,,kjl", A, 2, B), {}),
        (("ijk,kjl", A.astype("b"), B.astype(">f8")[...].astype("f")), {"dtype": "d"}),
        (("ijk,kjl", A.astype(">f8"), B), {}),
        (("ijk,ijk,l->l", A > 0, A > 0, B[0, 0]), {}),
        (("ijk,kjl,mjl", A, B, B), {"optimize": ["einsum_path", (1, 2), (0, 1)]}),
        (("ijk,kjl,mjl", A, B, B), {"optimize": ["einsum_path", (1,), (0, 1, 2)]}),
        (("ijk,kjl,mjl", A, B, B), {"optimize": ("optimal", 10)}),
    ],
)
def test_every_form_of_call_is_ours(eager, arguments, keywords):
    assert_same(try_einsum(*arguments, **keywords), np.einsum(*arguments, **keywords))


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        (("ijk,jkl", A, B), {}),
        (("iik,kjl", A[:1], B), {}),
        (("ijk,kjl->m", A, B), {}),
        (("...k,kjl->l", A, B), {}),
        (("ijk,kjl", A), {}),
        ((A, [0, 1, -1], B, [-1, 1, 3]), {}),
        ((A, [0, 1, 52], B, [52, 1, 3]), {}),
        (("ijk,kjl", A, B), {"dtype": "f"}),
        (("ijk,kjl", A, B), {"out": np.empty((5, 6))}),
        (("ijk,kjl", A, B), {"out": np.broadcast_to(np.empty((6, 5)), (6, 5))}),
        (("ijk,kjl", A, B), {"order": "X"}),
        (("ijk,kjl", A, B), {"unknown": []}),
        (("ijk,kjl", A, B), {"optimize": 1}),
        ((), {}),
    ],
)
def test_mistakes_raise_numpys_errors(eager, arguments, keywords):
    with pytest.raises((TypeError, ValueError)) as expected:
        np.einsum(*arguments, **keywords)
    with pytest.raises(expected.type) as raised:
        tw.einsum(*arguments, **keywords)
    assert str(raised.value) == str(expected.value)


def test_views_empty_sums_and_other_libraries_stay_with_numpy(eager):
    class Foreign:
        def __array_function__(self, function, types, arguments, keywords):
            return function

    square = np.zeros((3, 3))
    tw.einsum("ii->i", square)[:] = 1
    tw.einsum("ij->ji", square)[0, 1] = 2
    assert square.tolist() == [[1, 0, 0], [2, 1, 0], [0, 0, 1]]
    assert not tw.einsum("ijk,kjl", A[:, :0], B[:, :0], out=np.full((6, 5), np.nan)).any()
    assert tw.einsum("ij,jk", square, Foreign()) is np.einsum


def test_out_may_be_an_operand(eager):
    a, b = scattered((20, 20, 20), "d"), scattered((20, 20), "d")
    expected = np.einsum("ijk,lj->kil", a, b)
    assert try_einsum("ijk,lj->kil", a, b, out=a) is a
    assert_same(a, expected)


def test_regrouping_does_not_lose_small_products(eager):
    large, small = np.full((9, 9), 1e200), np.full((9, 9), 1e-200)
    np.testing.assert_allclose(tw.einsum("ij,jk,k->i", large, small, small[0]), 81e-200)


def test_float16_is_rounded_once(eager):
    ones = np.ones((64, 2, 64), "e")
    assert try_einsum("ijk,kli->jl", ones, ones).tolist() == [[4096, 4096]] * 2


@pytest.mark.parametrize("special", [np.inf, np.nan, 1e308])
@pytest.mark.parametrize("subscripts", ["ij,jk,kl", "ij,jk,->i", "ij,jk,->ik"])
def test_results_that_are_not_finite_are_numpys_and_as_silent(eager, subscripts, special):
    a, b = np.full((4, 4), 2.0), np.array([[2.0, -1, 2, 2]] * 4)
    a[1, 2] = special
    operands = a, b, b.T if "l" in subscripts else 1.0
    with np.errstate(all="raise"):
        assert_same(tw.einsum(subscripts, *operands), np.einsum(subscripts, *operands))
        assert_same(tw.einsum("ij,jk", a, b), np.einsum("ij,jk", a, b))


@pytest.mark.parametrize("subscripts", ["ikac,kbcj->ijab", "ijkc,cbkj->ib"])
def test_threads_change_no_bit_and_nothing_is_copied_whole(subscripts):
    a, b = random.standard_normal((2, 30, 30, 30, 30))
    results = []
    for threads in (1, 2, 7):
        with tw.config(threads=threads):
            results.append(try_einsum(subscripts, a, b))
    assert len({result.tobytes() for result in results}) == 1
    np.testing.assert_allclose(results[0], np.einsum(subscripts, a, b, optimize=True), atol=1e-10)
    tracemalloc.start()
    try:
        try_einsum(subscripts, a, b)
        assert tracemalloc.get_traced_memory()[1] < results[0].nbytes + a.nbytes / 10
    finally:
        tracemalloc.stop()


def test_ctrl_c_stops_a_long_contraction():
    a = np.broadcast_to(random.standard_normal((30, 1, 30, 30)), (30, 10**9, 30, 30))
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        tw.einsum("ijkl,ljmi->km", a, a)
    assert_same(tw.einsum("ijk,kjl", A, B), np.einsum("ijk,kjl", A, B))
