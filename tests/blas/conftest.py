import pytest

import tilewright as tw
from tilewright.dropin import blas_calls


@pytest.fixture
def served():
    """Accelerates the test, small calls included, and gives a function that counts our calls of a routine so far."""
    with tw.accelerate(), tw.profile() as profile:
        blas_calls.serve_small_calls(True)
        yield lambda name: sum(x.calls for x in profile.routines if x.is_served and x.name == name)
        blas_calls.serve_small_calls(False)
