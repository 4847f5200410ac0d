"""The guard and the split product on a NumPy model of tensor-core rounding, which the interpreter lacks."""

import families
import numpy as np
import pytest

from tilewright.backends.cuda import guard, plan

# (products summed by one step, bits kept below the largest addend's last place)
TENSOR_CORES = {(8, 0): (8, 1), (9, 0): (16, 2)}


def truncate(x, exponent, bits):
    return np.ldexp(np.trunc(np.ldexp(x, bits - exponent)), exponent - bits)


def tensor_core_dot(a, b, total, capability):
    """Each step aligns its exact products and the running total to the largest, truncates, adds and truncates."""
    group, extra = TENSOR_CORES[capability]
    for start in range(0, a.shape[1], group):
        products = a[:, None, start : start + group] * b.T[None, :, start : start + group]
        addends = np.dstack([products, total])
        total = truncate(addends, np.frexp(abs(addends).max(2, keepdims=True))[1], 24 + extra).sum(2)
        total = truncate(total, np.frexp(total)[1], 24)
    return total


def split(lines):
    exponents = np.frexp(abs(lines).max(1, keepdims=True) / guard.TOP_BINADE)[1] - 1
    x = np.ldexp(lines.astype(float), -exponents)
    high = x.astype(np.float16).astype(float)
    return high, ((x - high) * guard.LOW_SCALE).astype(np.float16).astype(float), exponents


def split_product(a, b, capability, kc=None):
    kc = kc or plan.TILINGS[capability].kc
    (a_high, a_low, a_exponents), (b_high, b_low, b_exponents) = split(a), split(b.T)
    high = low = zero = np.zeros((len(a), b.shape[1]))
    for start in range(0, a.shape[1], kc):
        block = np.s_[:, start : start + kc]
        low = tensor_core_dot(a_high[block], b_low[block].T, low, capability)
        low = tensor_core_dot(a_low[block], b_high[block].T, low, capability)
        high = (high + tensor_core_dot(a_high[block], b_high[block].T, zero, capability)).astype(np.float32)
    return np.ldexp((high + low / guard.LOW_SCALE).astype(np.float32), a_exponents + b_exponents.T)


def classical_product(a, b):
    """One fused multiply-add for each term, in order, as cuBLAS does it for large products."""
    c = np.zeros((len(a), b.shape[1]), np.float32)
    for column, row in zip(a.T.astype(float), b.astype(float), strict=True):
        c = (c + np.outer(column, row)).astype(np.float32)
    return c


def survey(lines):
    x = abs(lines[lines.any(1)])
    short = ~(x.view(np.int32) & guard.TAIL_BITS).any(1)
    x = x.astype(float)
    if short.any() or not guard.SMALLEST_LINE <= x.max(1).min() <= x.max() <= guard.LARGEST_LINE:
        return guard.Survey(np.inf, np.inf)
    return guard.Survey(max(x.max(1) / x.mean(1)), max(x.mean(1) / np.sqrt(x).mean(1) ** 2))


def admitted(a, b):
    return guard.admits(survey(a), survey(b.T), a.shape[1])


def assert_within_promise_and_bound(a, b, capability):
    ours, peer = families.largest_ratios(a, b, split_product(a, b, capability), classical_product(a, b))
    assert families.keeps_promise(ours, peer), (ours, peer)
    assert ours <= families.split_error_bound(a.shape[1])


@pytest.mark.parametrize("capability", plan.TILINGS)
@pytest.mark.parametrize("k", [plan.MIN_DEPTH, 2048])
def test_every_family_is_refused_or_keeps_the_promise(k, capability):
    pairs = {name: families.operands(name, np.float32, 12, 12, k) for name in families.FAMILIES}
    taken = {name for name, pair in pairs.items() if admitted(*pair)}
    assert taken >= {"normal", "uniform", "graded rows", "graded columns", "zero lines", "large mean"}
    assert not taken & {"identity", "whole numbers", "contrasts", "disjoint supports", "triangular", "near overflow"}
    for name in taken:
        assert_within_promise_and_bound(*pairs[name], capability)


@pytest.mark.parametrize("heavy", [np.s_[:1], np.s_[-1:], np.s_[-4:], np.s_[-16:], np.s_[-64:], np.s_[::64]], ids=str)
@pytest.mark.parametrize("name", ["uniform", "large mean", "normal"])
def test_data_just_inside_the_guard_keeps_the_promise(name, heavy):
    a, b = families.operands(name, np.float32, 24, 24, 1024)
    assert admitted(a, b)
    while admitted(a, b):
        inside = a.copy(), b.copy()
        a[:, heavy] *= 1.05
        b[heavy] *= 1.05
    assert_within_promise_and_bound(*inside, (9, 0))


def test_the_guard_proves_what_it_claims():
    rng, taken = np.random.default_rng(0), 0
    for _ in range(2000):
        k = int(rng.integers(4, 300))
        # Opposite orders give the smallest sum that two sets of magnitudes can have.
        a, b = (np.sort(rng.random(k) ** rng.uniform(0, 3) * (rng.random(k) < rng.uniform(0.5, 1.5))) for _ in "ab")
        a, b = a[None, :].astype(np.float32), b[::-1, None].astype(np.float32)
        if a.any() and b.any() and admitted(a, b):
            taken += 1
            assert a.dot(b).item() >= guard.TERMS * a.max() * b.max()
    assert taken > 500


def test_the_model_shows_the_bias_of_a_sum_kept_inside_the_tensor_cores():
    a, b = families.operands("uniform", np.float32, 8, 8, 4096)
    inside, peer = families.largest_ratios(a, b, split_product(a, b, (9, 0), kc=4096), classical_product(a, b))
    assert not families.keeps_promise(inside, peer)
