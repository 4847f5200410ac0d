from dataclasses import replace

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.backends.cuda.stencils import launch, plan
from tilewright.backends.expression import Constant, Form, Load
from tilewright.machine.devices import DeviceError

SHIFT = Form((Load(0, (0, 3), "float32"),), ("float32",), (0,), (), 0, ("wrap",) * 2, Constant("0.0", "float64"))


def planned(shape, strides, form=SHIFT):
    return plan.plan(form, shape, [strides, strides])


def test_threads_lie_along_memory_unless_that_axis_is_short():
    assert planned((500, 500), (500, 1)).axes == (0, 1)
    assert planned((500, 500), (1, -500)).axes == (1, 0)
    assert planned((500, 3), (3, 1)).axes == (1, 0)
    assert plan.plan(SHIFT, (500, 500), [(1, 500), (0, 0)]).axes == (1, 0)


def test_indices_widen_before_they_could_overflow():
    assert not planned((2**15, 2**15), (2**15, 1)).wide
    assert planned((2**16, 2**15), (2**15, 1)).wide
    assert planned((2, 8), (-(2**31), 1)).wide
    assert planned((1, 2**30), (0, 0)).wide


def test_tiles_shrink_for_small_grids_and_long_formulas():
    assert planned((1, 20), (20, 1)).tile == plan.Tile(1, (1, 1))
    assert planned((4096, 4096), (4096, 1), replace(SHIFT, nodes=SHIFT.nodes * 1000)).tile.points == (1, 1)


def test_large_grids_of_any_size_share_one_kernel():
    plans = [planned((n, n + 1), (n + 3, 1)) for n in (1000, 4096, 9999)]
    assert len({id(launch.kernel(SHIFT, each)) for each in plans}) == 1


def test_a_missing_gpu_is_an_error():
    @tw.stencil
    def double(x):
        x[0] *= 2

    with tw.config(device=f"cuda:{torch.cuda.device_count()}"), pytest.raises(DeviceError, match="device cuda:"):
        double(np.ones(4))


def test_a_missing_library_is_an_error_that_names_the_extra(python):
    script = """
        import sys
        sys.modules["torch"] = None
        try:
            tw.stencil(lambda x: x[0])(np.ones(4))
        except ValueError as error:
            print(error)
    """
    assert "tilewright[cuda]" in python(script, TILEWRIGHT_DEVICE="cuda")
