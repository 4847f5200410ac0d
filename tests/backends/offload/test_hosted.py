"""The order in which slabs pass through a device, and how much of them it holds."""

import weakref
from contextlib import nullcontext

import numpy as np
import pytest

import tilewright as tw
from tilewright.backends import registry
from tilewright.backends.offload.stencils.hosted import CopyingRunner
from tilewright.bench.of_stencils import _Interior, sweep, sweep_is_right


class LazySweeper:
    """A device in host memory whose sweeps happen only when it is waited for, so a missing wait shows."""

    placed = nullcontext

    def __init__(self, points):
        self.points, self.log, self.running, self.held, self.most_held = (
            points,
            [],
            None,
            weakref.WeakValueDictionary(),
            0,
        )

    def points_that_fit(self, itemsizes):
        return self.points

    def empty(self, shape, like):
        grid = np.full(shape, np.nan)
        self.held[id(grid)] = grid
        self.most_held = max(self.most_held, sum(each.size for each in self.held.values()))
        return grid

    def upload(self, array):
        self.log.append(self.running is not None)
        grid = self.empty(array.shape, array)
        grid[...] = array
        return grid

    def download(self, grid, index, array):
        self.log.append(self.running is not None)
        array[...] = grid[index]

    def start(self, form, grids, scalars, step, slab):
        assert self.running is None
        self.running = list(map(weakref.ref, grids)), (totals := [])
        return lambda: (totals[0],)

    def wait(self):
        if self.running:
            (grids, totals), self.running = self.running, None
            x, y, new = (grid() for grid in grids)
            new[...] = x
            totals.append(sweep(_Interior(new), _Interior(y)).sum())


def stream(monkeypatch, device):
    monkeypatch.setattr(registry, "stencil_runner", lambda arrays: CopyingRunner(device))
    assert sweep_is_right(tw.stencil(sweep), *np.random.default_rng(0).random((2, 100)))
    return device


@pytest.mark.parametrize("points", [3, 5, 6, 21, 99, 100])
def test_slabs_give_the_whole_sweep_within_the_budget(monkeypatch, points):
    assert stream(monkeypatch, LazySweeper(points)).most_held <= 3 * points


def test_every_copy_but_the_first_and_last_overlaps_a_sweep(monkeypatch):
    log = stream(monkeypatch, LazySweeper(20)).log
    assert log == [False, False, *[True] * 36, False]


def test_a_failed_copy_leaves_nothing_running(monkeypatch):
    class Failing(LazySweeper):
        def download(self, grid, index, array):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stream(monkeypatch, device := Failing(20))
    assert device.running is None
