import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import triton


@pytest.mark.skipif(
    triton.__version__.startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0",
    reason="Triton 3.6's interpreter cannot loop to a run-time bound with NumPy 2.4",
)
@pytest.mark.parametrize("name", ["test_kernels.py", "test_explanations.py", "stencils/test_sweeps.py"])
def test_the_kernel_tests_pass_in_tritons_interpreter(name):
    # Triton chooses between compiling and interpreting when it is imported, hence the second process.
    tests = Path(__file__).parent / name
    # The interpreter computes in NumPy, which warns of the NaNs in lanes that the kernels discard.
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-W", "ignore::RuntimeWarning", tests]
    run = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout
