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
