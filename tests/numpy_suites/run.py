"""Run NumPy's own product tests under `accelerate()`, and then ours, on the oldest and the newest NumPy we support.

Each gets an environment under build/. The oldest has the oldest llvmlite and threadpoolctl too.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
NEWEST_NEEDS_PYTHON = (3, 12)
MODULES = [
    *(
        f"_core.tests.test_{name}"
        for name in ("multiarray", "ufunc", "numeric", "regression", "einsum", "deprecations")
    ),
    *("linalg.tests.test_linalg", "ma.tests.test_core", "ma.tests.test_extras"),
    *(f"matrixlib.tests.test_{name}" for name in ("defmatrix", "interaction", "numeric")),
]
# The tests that are left out need up to 18 GB of memory, or, the last, seconds in which to search for paths.
SELECTION = (
    "(dot or einsum or matmul or matvec or vecmat or inner or power) and not (huge_vectordot or blas64 or big_stride)"
    " and not (TestEinsum and test_complex)"
)


def run(*command, **keywords):
    if status := subprocess.run(command, **keywords).returncode:
        sys.exit(status)


def requirements(oldest):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    needed = [line for line in declared if line.startswith(("numpy", "llvmlite", "threadpoolctl"))]
    return [re.sub(r">=([\d.]+).*", r"==\1", line) for line in needed] if oldest else needed


def recent_python():
    """A Python that the newest NumPy accepts: this one, one on the path or in pyenv, or one from conda-forge."""
    made = BUILD / "python/bin/python"
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    installed = [python for folder in os.get_exec_path() for python in Path(folder).glob("python3.[1-9][0-9]")]
    check = f"import ensurepip, sys; sys.exit(sys.version_info < {NEWEST_NEEDS_PYTHON})"
    for python in (Path(sys.executable), made, *installed, *pyenv.glob("versions/3.*/bin/python")):
        if python.exists() and subprocess.run([python, "-c", check], capture_output=True).returncode == 0:
            return python
    version = "{}.{}".format(*NEWEST_NEEDS_PYTHON)
    if not (conda := shutil.which("micromamba") or shutil.which("conda")):
        sys.exit(f"the newest NumPy needs Python {version} or later: install that, or micromamba")
    run(conda, "create", "-qy", "-p", BUILD / "python", "--override-channels", "-c", "conda-forge", f"python={version}")
    return made


def test(name, base_python):
    home = BUILD / f"numpy-{name}"
    python = home / "bin/python"
    if not (home / "bin/pip").exists():
        run(base_python(), "-m", "venv", home)
    packages = [*requirements(name == "oldest"), "pytest", "pytest-timeout", "hypothesis"]
    packages += ["numpy-quaddtype"] * (name == "newest")  # without which NumPy skips its tests of a foreign dtype
    run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--upgrade", *packages)
    run(python, "-c", f"import numpy; print('The {name} NumPy,', numpy.__version__)")

    path = os.pathsep.join(str(ROOT / folder) for folder in ("src", "tests", "tests/numpy_suites"))
    # The plug-in changes what some routines compile to, so they stay out of the user's cache.
    variables = os.environ | {"PYTHONPATH": path, "TILEWRIGHT_CACHE": str(home / "kernels")}
    pytest = (python, "-m", "pytest", "--quiet", "-p", "no:cacheprovider")
    theirs = (
        "-c",
        os.devnull,
        "--timeout=300",
        "--tb=short",
        "--disable-warnings",
        "-p",
        "accelerated",
        "-k",
        SELECTION,
        "--pyargs",
    )
    run(*pytest, *theirs, *(f"numpy.{module}" for module in MODULES), cwd=home, env=variables)
    run(*pytest, "tests/dropin", cwd=ROOT, env=variables)


if __name__ == "__main__":
    pythons = {"oldest": lambda: sys.executable, "newest": recent_python}
    for name in sys.argv[1:] or pythons:
        test(name, pythons[name])
