"""The promise of guarded arithmetic, beside cuBLAS on a real GPU."""

import families
import numpy as np
import pytest
import torch

from tilewright.backends.cuda import guard, launch, plan, products
from tilewright.settings import Settings

pytestmark = pytest.mark.gpu


def both_products(a, b):
    a, b = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
    return products.matmul(a, b, None, Settings()).cpu().numpy(), (a @ b).cpu().numpy()


def assert_within_promise_and_bound(a, b, ours, peer):
    ours, peer = families.largest_ratios(a, b, ours, peer)
    assert families.keeps_promise(ours, peer), (ours, peer)
    assert ours <= families.split_error_bound(a.shape[1])


@pytest.mark.parametrize("k", [plan.MIN_DEPTH, 4100])
@pytest.mark.parametrize("name", families.FAMILIES)
def test_every_family_keeps_the_promise_or_has_cublass_bits(verdicts, name, k):
    a, b = families.operands(name, np.float32, 1100, 1200, k)
    ours, peer = both_products(a, b)
    if verdicts == [True]:
        assert_within_promise_and_bound(a, b, ours, peer)
    else:
        assert name not in ("normal", "uniform", "large mean", "graded rows", "graded columns", "zero lines")
        np.testing.assert_array_equal(ours, peer)


@pytest.mark.parametrize("heavy", [np.s_[:1], np.s_[-1:], np.s_[-4:], np.s_[-16:], np.s_[-64:], np.s_[::64]], ids=str)
@pytest.mark.parametrize("name", ["uniform", "large mean", "normal"])
def test_data_just_inside_the_guard_keeps_the_promise(verdicts, name, heavy):
    a, b = (torch.from_numpy(x).cuda() for x in families.operands(name, np.float32, 1100, 1200, 1024))
    while guard.admits(*launch.survey(launch.lines_of(a, 0), launch.lines_of(b, 1)).read(), 1024):
        inside = a.cpu().numpy(), b.cpu().numpy()
        a[:, heavy] *= 1.05
        b[heavy] *= 1.05
    assert_within_promise_and_bound(*inside, *both_products(*inside))
    assert verdicts == [True]


@pytest.mark.parametrize("capability", plan.TILINGS)
def test_the_longest_positive_sum_is_within_the_bound(capability):
    if capability > torch.cuda.get_device_capability():
        pytest.skip("the tiling needs a later GPU")
    a, b = families.operands("uniform", np.float32, 64, 64, guard.MAX_DEPTH)
    c = torch.empty(64, 64, device="cuda")
    assert launch.multiply(
        torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda(), c, 1.0, 0.0, plan.TILINGS[capability]
    )
    # Rounding to nearest grows like the root of the number of blocks; a bias would grow like the number itself.
    assert families.largest_ratios(a, b, c.cpu().numpy())[0] < np.sqrt(guard.MAX_DEPTH / plan.TILINGS[capability].kc)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_infinities_and_nans_spread_as_in_cublas(verdicts, value):
    a, b = families.operands("normal", np.float32, 300, 200, 2048)
    a[7, 9], b[9, 3] = value, 0
    ours, peer = both_products(a, b)
    np.testing.assert_array_equal(ours, peer)
    assert np.isnan(ours[7, 3])


def test_the_identity_copies_bit_for_bit(verdicts):
    eye, b = families.operands("identity", np.float32, 2048, 300, 2048)
    np.testing.assert_array_equal(both_products(eye, b)[0], b)


def test_the_same_operands_give_the_same_bits(verdicts):
    a, b = families.operands("normal", np.float32, 3000, 3000, 2048)
    np.testing.assert_array_equal(both_products(a, b)[0], both_products(a, b)[0])
    assert verdicts == [True, True]
