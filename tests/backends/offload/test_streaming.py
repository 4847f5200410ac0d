import weakref

import numpy as np
import pytest

from tilewright.backends.offload import streaming


class LazyDevice:
    """A device in host memory whose products happen only when it is waited for, so a missing wait shows."""

    def __init__(self):
        self.log, self.pending, self.held, self.most_held = [], None, 0, 0

    def empty(self, shape):
        buffer = np.full(shape, np.nan)
        self.held += buffer.size
        self.most_held = max(self.most_held, self.held)
        weakref.finalize(buffer, self._free, buffer.size)
        return buffer

    def _free(self, size):
        self.held -= size

    def upload(self, block):
        self.log.append(("upload", self.pending is not None))
        buffer = self.empty(block.shape)
        buffer[...] = block
        return buffer

    def download(self, buffer, block):
        self.log.append(("download", self.pending is not None))
        block[...] = buffer

    def start(self, a, b, c, alpha, beta):
        assert self.pending is None
        self.pending = [weakref.ref(x) for x in (a, b, c)], alpha, beta

    def wait(self):
        if self.pending:
            buffers, alpha, beta = self.pending
            a, b, c = (buffer() for buffer in buffers)
            c[...] = alpha * (a @ b) + (beta * c if beta else 0)
            self.pending = None


def whole(*shape):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(float)


def stream(a, b, c, alpha=1, beta=0, budget=400, device=None):
    device = device or LazyDevice()
    streaming.multiply(device, a, b, c, alpha, beta, streaming.plan_block(a.shape, b.shape, c.shape, budget))
    return device


@pytest.mark.parametrize("budget", [9, 100, 1000, 10**6])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((13, 17), (17, 11)),
        ((1, 90), (90, 1)),
        ((5, 4, 6), (6, 3)),
        ((4, 6), (5, 6, 3)),
        ((3, 1, 4, 5), (4, 5, 2)),
        ((4, 0), (0, 3)),
        ((0, 4), (4, 3)),
        ((0, 2, 4), (4, 3)),
    ],
)
@pytest.mark.parametrize(("alpha", "beta"), [(1, 0), (2, -3)])
def test_blocks_give_the_whole_product_within_the_budget(a_shape, b_shape, alpha, beta, budget):
    a, b = whole(*a_shape), whole(*b_shape)
    c = whole(*(a @ b).shape)
    expected = alpha * (a @ b) + beta * c
    device = stream(a, b, c, alpha, beta, budget)
    np.testing.assert_array_equal(c, expected)
    assert device.most_held <= budget * (streaming.COPIES - 1) / streaming.COPIES


def test_every_copy_but_the_first_and_last_overlaps_a_product():
    log = stream(whole(20, 20), whole(20, 20), np.empty((20, 20))).log
    assert log[:2] == [("upload", False)] * 2
    assert log[-1] == ("download", False)
    assert {*log[2:-1]} == {("upload", True), ("download", True)}


def test_a_shared_operand_is_sent_once():
    log = stream(whole(16, 3, 4), whole(4, 5), np.empty((16, 3, 5)), budget=250).log
    assert sum(kind == "upload" for kind, _ in log) == sum(kind == "download" for kind, _ in log) + 1 > 2


def test_what_is_multiplied_by_zero_is_not_read():
    nans, c = np.full((20, 20), np.nan), whole(20, 20)
    stream(nans, nans, c, alpha=0, beta=2)
    np.testing.assert_array_equal(c, 2 * whole(20, 20))
    stream(c, c, nans, beta=0)
    np.testing.assert_array_equal(nans, c @ c)


def test_the_output_may_be_an_operand():
    a = whole(20, 20)
    expected = a @ a.T
    stream(a, a.T, a)
    np.testing.assert_array_equal(a, expected)


def test_a_failed_copy_leaves_nothing_running():
    class Failing(LazyDevice):
        def download(self, buffer, block):
            raise KeyboardInterrupt

    device = Failing()
    with pytest.raises(KeyboardInterrupt):
        stream(whole(20, 20), whole(20, 20), np.empty((20, 20)), device=device)
    assert device.pending is None


def test_a_budget_too_small_for_any_block_is_refused():
    with pytest.raises(MemoryError, match="room for 8 elements"):
        streaming.plan_block((4, 4), (4, 4), (4, 4), 8)
