"""Run the tests of SciPy, scikit-learn and numpy.linalg under `accelerate()`. Each run fails unless it reached us."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tilewright.backends.cpu.blas.catalogue import BY_NAME, ROUTINES

LEVEL_3 = [name for name, (number, _) in BY_NAME.items() if ROUTINES[number].has_cblas_form]
LAPACK = ["getrf", "getrs", "getri", "potrf", "potrs", "potri", "trtrs", "geqrf", "orgqr", "ormqr"]
SCIPY = "blas cython_blas lapack decomp_lu decomp_cholesky decomp::TestQR".split()

# The tests, which of them are taken, and the routines that they must reach.
SUITES = (
    ([f"scipy.linalg.tests.test_{name}" for name in SCIPY], "", [*LEVEL_3, *(f"d{name}" for name in LAPACK)]),
    (
        ["numpy.linalg.tests.test_linalg"],
        "",
        [f"linalg.{name}" for name in ("solve", "inv", "det", "slogdet", "cholesky", "qr")],
    ),
    (
        ["sklearn.cluster.tests.test_k_means"],
        "kmeans_results or lloyd or k_means_function or all_init",
        ["sgemm", "dgemm"],
    ),
    (["sklearn.neighbors.tests.test_neighbors"], "brute and euclidean or test_kneighbors_classifier", ["dgemm"]),
)

with tempfile.TemporaryDirectory() as folder:
    cache = os.environ.get("KERNELS_FOR_TESTS", folder)
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent), "TILEWRIGHT_CACHE": cache}
    options = "-q -p no:cacheprovider -p redirected --timeout=300 --tb=short --disable-warnings".split()
    for tests, selection, routines in SUITES:
        choice = ["-m", "not slow", "-k", selection, "--must-reach", " ".join(routines), "--pyargs", *tests]
        command = [sys.executable, "-m", "pytest", "-c", os.devnull, *options, *choice]
        if status := subprocess.run(command, cwd=folder, env=variables).returncode:
            sys.exit(status)
