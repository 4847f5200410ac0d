"""A pytest plug-in for other projects' tests. It sends every call of BLAS, LAPACK and `numpy.linalg` that we serve to
our code, however small, and fails the run unless the routines that `--must-reach` names were among them."""

import pytest

import tilewright as tw
from tilewright.dropin import blas_calls, solver_loops

_profile = tw.profile()


def pytest_addoption(parser):
    parser.addoption("--must-reach", help="names such as dgemm or linalg.solve, with spaces between")


def pytest_configure():
    tw.accelerate()
    blas_calls.serve_small_calls(True)
    solver_loops.serve_small_calls(True)
    _profile.__enter__()


def pytest_sessionfinish(session):
    _profile.__exit__()
    served = {routine.name for routine in _profile.routines if routine.is_served}
    served |= {site.operation for site in _profile.sites}
    if missed := set(session.config.getoption("--must-reach").split()) - served:
        print("\nFAILED: these never ran on tilewright:", *sorted(missed))
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
