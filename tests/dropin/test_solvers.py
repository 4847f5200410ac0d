"""`numpy.linalg` under `accelerate()`."""

import numpy as np
import pytest
from solver_cases import FUNCTIONS, assert_close, normal, operands

import tilewright as tw
from tilewright.dropin import solver_loops, ufuncs
from tilewright.jit.gufunc import loops_of
from tilewright.measure.originals import originals


def served(function, *arguments):
    """The result, and whether our loops made it."""
    with tw.profile() as profile:
        result = getattr(np.linalg, function)(*arguments)
    return result, f"linalg.{function}" in {site.operation for site in profile.sites}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_stacks_and_large_matrices_are_served(function):
    for dtype, *shape in (("f", 70, 3, 3), ("D", 50, 3, 3), ("d", 50, 50)):
        given = [np.asfortranarray(x) for x in operands(function, dtype, *shape)]
        theirs, was_served = served(function, *given)
        with tw.accelerate():
            ours, is_served = served(function, *given)
        assert (was_served, is_served) == (False, True)
        assert_close(ours, theirs)


@pytest.mark.parametrize("mode", ["reduced", "complete", "r", "raw"])
def test_qr_of_any_shape(mode):
    for shape in ((90, 5, 2), (90, 2, 5), (90, 30), (2, 30, 90)):
        for a in (normal("d", *shape), np.asfortranarray(normal("d", *shape))):
            with tw.accelerate():
                ours = np.linalg.qr(a, mode)
            assert_close(ours, np.linalg.qr(a, mode))


def test_numpy_keeps_small_calls_and_those_that_want_the_originals():
    with tw.accelerate():
        assert not served("inv", np.eye(3))[1]
        with originals():
            assert not served("inv", np.eye(50))[1]
        try:
            solver_loops.serve_small_calls(True)
            assert served("inv", np.eye(3))[1]
        finally:
            solver_loops.serve_small_calls(False)


def test_failures_are_reported_as_numpy_reports_them():
    for shape in ((99, 3, 3), (2, 50, 50)):
        (a,) = operands("cholesky", "d", *shape)
        a[1] = 0
        with tw.accelerate():
            for function in (np.linalg.inv, np.linalg.cholesky):
                with pytest.raises(np.linalg.LinAlgError):
                    function(a)
            assert np.isinf(np.linalg.cond(a, 1)).nonzero()[0].tolist() == [1]  # It looks for NaNs in the inverse.


def test_the_loops_are_put_back():
    gufuncs = [getattr(np.linalg._umath_linalg, name) for name in ufuncs.SOLVERS]
    before = list(map(loops_of, gufuncs))
    with tw.accelerate():
        np.linalg.slogdet(np.eye(3))
        assert list(map(loops_of, gufuncs)) != before
    assert list(map(loops_of, gufuncs)) == before


def test_nothing_is_loaded_early_and_a_failed_trial_leaves_numpy_alone(python):
    script = """
        import sys
        tw.accelerate()
        tw.dropin.blas_calls.serve_small_calls(True)  # The trial holds the compiler's lock, so it must avoid those.
        print("tilewright.backends.cpu.linalg.loops" in sys.modules)
        np.linalg.inv(np.eye(3))
        tw.dropin.blas_calls.serve_small_calls(False)
        print("tilewright.backends.cpu.linalg.lanes" in sys.modules)
        from tilewright.dropin import solver_loops
        solver_loops.trial = lambda name, trial=solver_loops.trial: (trial(name)[0], [2, 4], [])
        print(np.linalg.det(np.ones((999, 1, 1))).sum(), "tilewright.backends.cpu.linalg.lanes" in sys.modules)
    """
    assert python(script).split() == ["False", "False", "999.0", "False"]
