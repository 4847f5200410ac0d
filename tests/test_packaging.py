"""What a user gets by installing the package."""

import json
import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent


def test_a_built_wheel_works_outside_the_checkout_with_no_compiler(tmp_path):
    def run(*command, **variables):
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    pip, site = (sys.executable, "-m", "pip", "--disable-pip-version-check"), tmp_path / "site"
    run(*pip, "wheel", "--no-deps", CHECKOUT)
    (wheel,) = tmp_path.glob("tilewright-*-py3-none-any.whl")
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel)

    alone = {"PYTHONPATH": str(site), "PATH": ""}
    assert run(sys.executable, "-c", "import tilewright; print(tilewright.__file__)", **alone).startswith(str(site))
    report = json.loads(run(site / "bin/tilewright", "bench", "40", "30", "20", "--threads", "1", "--json", **alone))
    assert report["results"][0]["verified"]
    assert (site / "tilewright/py.typed").exists()
    assert list(site.glob("tilewright-*.dist-info/licenses/LICENSE"))


def test_importing_and_multiplying_load_only_three_libraries(python):
    script = """
        import sys
        tw.matmul(np.eye(2), np.eye(2))
        print(*{name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names)
    """
    loaded = {name for name in python(script).split() if not name.startswith("_")}
    assert loaded - {"sitecustomize", "cython_runtime"} == {"tilewright", "numpy", "llvmlite", "threadpoolctl"}


def test_products_load_no_stencil_code_and_no_other_back_end(python):
    script = """
        import sys
        x = np.eye(2)
        tw.matmul([[1.0]], [[1.0]]), tw.gemm(x, x), tw.accelerate(), x @ x
        print(*(name for name in sys.modules if name.startswith("tilewright.")))
    """
    parts = {part for name in python(script).split() for part in name.split(".")}
    assert not parts & {"stencils", "expression", "offload", "cuda", "opencl", "verification"}


def test_a_stencil_on_the_cpu_loads_no_other_back_end(python):
    script = """
        import sys
        assert not tw.stencil(lambda x: x[0])(np.zeros(3))
        print(*(name.split(".")[2] for name in sys.modules if name.startswith("tilewright.backends.")))
    """
    assert not {*python(script).split()} & {"offload", "cuda", "opencl"}


def test_names_that_load_on_first_use_are_listed_imported_and_pickled(python):
    python("""
        import pickle
        assert set(tw.__all__) <= set(dir(tw))
        assert tw.stencils.Stencil
        from tilewright import *
        assert pickle.loads(pickle.dumps((verify, stencil, max))) == (tw.verify, tw.stencil, tw.max)
    """)
