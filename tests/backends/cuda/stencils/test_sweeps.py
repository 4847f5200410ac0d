"""The generated kernels against NumPy and SciPy, on a GPU or in Triton's interpreter."""

import numpy as np
import pytest
from device_sweeps import *  # noqa: F403
from device_sweeps import assert_same, normal

import tilewright as tw
from tilewright.backends import dlpack
from tilewright.backends.cuda.stencils import launch
from tilewright.backends.cuda.stencils.grids import Grid
from tilewright.backends.expression import Constant, Form, Load

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("tiny_tiles")]


@pytest.fixture
def device():
    return "cuda"


@pytest.fixture(params=range(9))
def seed(request, replanned):
    if request.param >= 6:
        replanned(MAX_NARROW_LENGTH=0)
    return request.param


def test_negative_strides(place):
    form = Form((Load(0, (1, -2), "float32"),), ("float32",), (0,), (), 0, ("wrap",) * 2, Constant("0.0", "float64"))
    values = normal(5, 40)
    old, new = Grid(place(values), [0, 1]), Grid(place(np.zeros_like(values)), [1])
    launch.sweep(form, [old, new], new, [], 0)
    assert_same(new.copy().memory, np.roll(values[::-1, ::-1], (-1, 2), (0, 1)))
    np.testing.assert_equal(old.footprint().strides, values[::-1, ::-1].strides)


def test_tensors_that_cannot_be_swept_are_refused(place):
    @tw.stencil
    def assign(new, old):
        new[0] = old[0]

    x = place(normal(150))
    with pytest.raises(ValueError, match="share memory"):
        assign(x[:1].expand(150), x)
    with pytest.raises(TypeError, match="bfloat16"):
        assign(x, x.bfloat16())


def test_explain_shows_the_kernels_code_and_leaves_the_output(place, monkeypatch):
    @tw.stencil
    def shift(x, y):
        x[0, 0] = y[0, 1]

    x, y, texts, real = place(np.zeros((9, 9))), place(np.ones((9, 9))), [], launch.source
    monkeypatch.setattr(dlpack, "gpu_index", lambda x: 0)
    monkeypatch.setattr(launch, "source", lambda *arguments: texts.append(real(*arguments)) or texts[-1])
    launch._prepare.cache_clear(), launch.kernel.cache_clear()
    assert [tw.explain(shift, x, y).code()] == texts
    assert not x.any()
