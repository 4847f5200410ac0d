import numpy as np
import pytest
from layouts import ORDERS, whole

import tilewright as tw
from tilewright.backends.cpu.stencils.launch import Launch


def heat(new, old):
    new[0, 0] = 0.25 * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1])
    return tw.max(abs(new[0, 0] - old[0, 0]))


def test_the_plan_is_the_one_that_is_launched(monkeypatch):
    launches, real, rng = [], Launch.__call__, np.random.default_rng(8)
    monkeypatch.setattr(Launch, "__call__", lambda self, *rest: launches.append(self) or real(self, *rest))
    for _ in range(25):
        stencil, shape = tw.stencil(heat), tuple(map(int, rng.choice([5, 40, 300], 2)))
        old = ORDERS[rng.choice(["rows", "scattered"])](whole(*shape))
        schedule = [{}, {"steps": 1}, {"steps": 30}, {"steps": 7, "tol": 0, "check_every": 4}][rng.integers(4)]
        arguments = (old,) if schedule else (np.zeros(shape), old)
        with tw.config(threads=int(rng.integers(1, 4))):
            launches.clear()
            found = tw.explain(stencil, *arguments, **schedule)
            assert not launches
            (stencil.iterate if schedule else stencil)(*arguments, **schedule)
        assert found.plans == [launch.plan for launch in launches]
        assert found.blocks["steps a pass"] in {launch.plan.depth for launch in launches}
        assert any(found.sources["assembly"].args == (launch.kernel,) for launch in launches)
    assert "update_box" in found.code()


def test_an_overlap_is_reported_and_nothing_is_written():
    x, stencil = whole(200, 200), tw.stencil(heat)
    found = tw.explain(stencil, x, old=x)
    assert [(copy.kind, copy.bytes) for copy in found.copies] == [("overlap", x.nbytes)]
    assert found.bound.limit == "memory"
    assert not tw.explain(stencil, x.copy(), x).copies
    assert "old cannot be reached in whole vectors" in tw.explain(stencil, x, x.T.copy().T).advice[0]
    np.testing.assert_array_equal(x, whole(200, 200))


def test_a_stencil_that_has_been_recorded_is_not_replayed():
    x, y, stencil = np.zeros((9, 9)), whole(9, 9), tw.stencil(heat)
    for _ in range(4):
        stencil(x, y)
    x[:] = 0
    with tw.profile():
        assert tw.explain(stencil, x, y).algorithm == "fused sweep"
        assert tw.explain(tw.stencil(heat), y, steps=3).algorithm == "temporal blocking"
    assert not x.any()


def test_steps_may_be_a_parameter_and_the_grid_may_be_too_small():
    @tw.stencil
    def scale(x, y, steps):
        x[0] = y[1] * steps

    assert "one sweep" in tw.explain(scale, np.ones(9), np.ones(9), steps=3).call
    assert tw.explain(scale, np.ones(1), np.ones(1), 3).algorithm == "nothing to compute"


def test_a_name_stays_text_in_a_notebook():
    stencil = tw.stencil(heat)
    stencil.__name__ = "<b>"
    page = tw.explain(stencil, np.zeros((9, 9)), whole(9, 9))._repr_html_()
    assert "&lt;b&gt;" in page
    assert "fused sweep" in page


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ((np.ones((4, 4)),), {}),
        ((np.ones((4, 4)), np.ones((4, 5))), {}),
        ((np.ones((4, 4)), [1]), {}),
        ((1, 2), {}),
        ((np.broadcast_to(1.0, (4, 4)), np.ones((4, 4))), {}),
        ((np.ones((4, 4)),), {"steps": -1}),
        ((np.ones((4, 4)), np.ones((4, 4))), {"steps": 2}),
    ],
)
def test_bad_arguments_raise_what_the_call_does(arguments, keywords):
    stencil = tw.stencil(heat)
    with pytest.raises((TypeError, ValueError)) as real:
        (stencil.iterate if keywords else stencil)(*arguments, **keywords)
    with pytest.raises(real.type) as ours:
        tw.explain(stencil, *arguments, **keywords)
    assert str(ours.value) == str(real.value)


def test_a_plain_function_is_refused():
    with pytest.raises(TypeError, match=r"@tw\.stencil"):
        tw.explain(heat, np.ones((4, 4)), np.ones((4, 4)))
