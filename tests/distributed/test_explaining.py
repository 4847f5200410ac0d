import numpy as np
import planning
import pytest
from layouts import whole

import tilewright as tw
from tilewright import distributed
from tilewright.distributed.stencils import rounds


def heat(new, old):
    new[0, 0] = 0.25 * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1])


def spread(*shape):
    return distributed.scatter(whole(*shape) if distributed.rank == 0 else None)


def explain_products():
    for shapes in (((90, 70), (70, 80)), ((90, 70), (70,)), ((900,), (900,))):
        (a, b), sent = (spread(*shape) for shape in shapes), []
        send = a.group.send
        planning.forget()
        found = tw.explain(a, b)
        with planning.watching() as plans, pytest.MonkeyPatch.context() as patch:
            patch.setattr(a.group, "send", lambda x, to, sent=sent, send=send: sent.append(x) or send(x, to))
            a @ b
        assert found.local.plans == plans[:1]
        if a.ndim == b.ndim == 2:
            assert sum(copy.bytes for copy in found.copies) == sum(x.nbytes for x in sent if x.dtype == a.dtype) > 0
    with pytest.raises(TypeError, match="scatter it first"):
        tw.explain(a, whole(900))
    return str(found)


def explain_stencils():
    stencil, x, y, taken, real = tw.stencil(heat), spread(60, 50), spread(60, 50), [], rounds._round
    before, once, many = x.local.copy(), tw.explain(stencil, x, y), tw.explain(stencil, y, steps=100)
    np.testing.assert_array_equal(x.local, before)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "_round", lambda *arguments: taken.append(arguments[3]) or real(*arguments))
        stencil.iterate(y, steps=100)
    assert many.blocks["steps a round"] == taken[0] > 1
    assert "update_box" in many.code()
    return once.grid, once.blocks["halo"], once.local.call


def test_a_product_names_its_traffic_and_each_ranks_own_plan(jobs):
    reports = jobs("mpi", 2).run(explain_products)
    assert all(f"rank {rank}: 450 float64 @ 450 float64" in text for rank, text in enumerate(reports))


def test_a_stencil_names_its_halos_and_rounds(jobs):
    expected = [((2, 1), (1, 0), f"rank {rank}: one sweep of 30x50 float64") for rank in range(2)]
    assert jobs("mpi", 2).run(explain_stencils) == expected
