"""The kernels for CPUs and for GPUs against NumPy and SciPy."""

import numpy as np
import pytest
from device_sweeps import *  # noqa: F403
from device_sweeps import check_every_function

pytestmark = pytest.mark.usefixtures("tiny_tiles", "kind")


@pytest.fixture(params=range(6))
def seed(request):
    return request.param


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_function_is_numpys(dtype):
    check_every_function("opencl", dtype, ulps=16)  # OpenCL allows `pow` that many.
