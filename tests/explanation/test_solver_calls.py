"""What `explain` and `profile` say of `tw.linalg`."""

import numpy as np
import pytest
from solver_cases import FUNCTIONS, operands

import tilewright as tw


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("shape", [(30_000, 3, 3), (200, 40, 40)])
def test_an_explanation_agrees_with_the_profile(function, shape):
    run, given = getattr(tw.linalg, function), operands(function, "d", *shape)
    with tw.config(threads=2):
        explained = tw.explain(run, *given)
        with tw.profile() as profile:
            run(*given)
    (site,) = profile.sites
    assert (site.operation, site.file, site.work) == (f"linalg.{function}", __file__, explained.bound.operations)
    assert site.launches == {f"{explained.tasks} tasks on {explained.threads} threads": 1}
    assert 0 < site.parts["kernel"] <= site.total
    assert ("one matrix to a lane" in explained.algorithm) == (shape[-1] == 3)


def test_casts_code_and_errors():
    explained = tw.explain(tw.linalg.solve, np.eye(3, dtype=int), np.ones(3))
    assert "NumPy casts a" in str(explained)
    assert "define" in explained.code("llvm")
    with pytest.raises(np.linalg.LinAlgError):
        tw.explain(tw.linalg.inv, np.ones(3))
