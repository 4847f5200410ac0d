import pytest

from tilewright.backends.cpu import tuning


@pytest.fixture(autouse=True)
def float_kernels(tuned):
    """These tests use whole numbers to get exact answers from the float kernels, so those must not be bypassed."""
    tuned(whole_side=tuning.NEVER)
