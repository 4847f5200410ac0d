"""A pytest plug-in that runs every test under `accelerate()`, and fails the run unless they reached our loops."""

import collections

import loop_calls
import pytest

import tilewright as tw
from tilewright.dropin import dots, einsums, ufuncs
from tilewright.products.contractions import recipes

# The fewest tests that must reach each loop: a little under the number that do on the oldest NumPy.
LEAST_TESTS = {"matmul": 200, "dot": 60, "contraction": 45, "matvec": 6, "vecmat": 3, "vecdot": 3}
_tests = collections.Counter()


def pytest_configure():
    patch = pytest.MonkeyPatch()
    loop_calls.install(patch)
    # Most of NumPy's tests use arrays so small that `dot` and `einsum` would be left to NumPy.
    patch.setattr(dots, "_LEAST_WORK_FOR_BLAS", 1)
    patch.setattr(dots, "_LEAST_WORK_FOR_LOOPS", 1)
    patch.setattr(einsums, "_LEAST_TERMS", 1)
    patch.setattr(einsums, "_LEAST_ELEMENTS", 1)
    patch.setattr(recipes, "IS_EAGER", True)
    tw.accelerate()


@pytest.fixture(autouse=True)
def _count_the_test():
    before = loop_calls.totals()
    yield
    _tests.update(iter(loop_calls.totals() - before))


def pytest_sessionfinish(session):
    reached = {name: _tests[name] for name in (*ufuncs.NAMES, "dot", "contraction")}
    print("\ntests that ran tilewright's loops:", reached)
    if any(count < LEAST_TESTS[name] for name, count in reached.items()):
        print("FAILED: there should be at least", LEAST_TESTS)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
