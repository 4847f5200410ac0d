"""`tilewright precompile`, and the cache in `tilewright info`."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.machine.processor import this_processor

COMMAND = Path(sys.executable).with_name("tilewright")


def run(folder, *arguments):
    variables = os.environ | {"TILEWRIGHT_CACHE": str(folder)}
    return subprocess.run([COMMAND, *arguments], env=variables, capture_output=True, text=True)


def test_afterwards_ordinary_programs_compile_nothing(python, tmp_path):
    assert f"compiled float32 for {this_processor().core}" in run(tmp_path, "precompile", "float32").stdout
    script = """
        from tilewright.jit import compiler
        compiler.translate = None
        tw.accelerate()
        for m, k, n in ((600, 600, 600), (3, 3, 3), (40, 50, 60), (1000, 1000, 1), (20000, 30, 30), (9, 90000, 9)):
            a, b = np.ones((m, k), "f"), np.ones((k, n), "f")
            assert (a @ b == k).all() and (np.dot(b.T, a.T) == k).all() and (tw.gemm(a, b, alpha=2) == 2 * k).all()
            assert np.allclose((a / 3) @ b, k / 3, rtol=1e-4)
        for n in (3, 9, 40):
            assert tw.linalg.det(np.eye(n, dtype="f")) == 1
    """
    python(script, TILEWRIGHT_CACHE=str(tmp_path))
    shown = json.loads(run(tmp_path, "info", "--json").stdout)["kernel_cache"]
    assert (shown["folder"], shown["entries"]) == (str(tmp_path), len(list(tmp_path.iterdir())))
    assert f"folder:{tmp_path}" in "".join(run(tmp_path, "info").stdout.split())


def test_a_named_cpu_gets_its_own_kernels(python, tmp_path):
    name = "znver5" if platform.machine() == "x86_64" else "neoverse-v2"
    folder = shutil.copytree(
        os.environ["TILEWRIGHT_CACHE"], tmp_path / "cache", ignore=shutil.ignore_patterns("*.kernel.*")
    )
    assert run(folder, "precompile", "float64", "--cpu", name).returncode == 0
    script = f"""
        from planning import planned
        from tilewright.backends.cpu.formats import FLOAT64
        from tilewright.jit import compiler
        from tilewright.machine.processor import named
        compiler.translate = None
        chosen = planned(FLOAT64, 999, 999, 999, arithmetic="guarded", **named({name!r})._asdict())
        print(chosen.kernel.isa.name, chosen.is_paired)
    """
    assert python(script, TILEWRIGHT_CACHE=str(folder)) == ("avx512 True" if name == "znver5" else "neon False")


@pytest.mark.parametrize(
    ("folder", "arguments", "cause"),
    [
        (".", ["--cpu", "pentium"], "CPU called pentium; the names are"),
        (".", ["float128"], "no kernels for float128"),
        ("off", [], "TILEWRIGHT_CACHE is off"),
        ("/proc/tilewright", [], "/proc/tilewright"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, folder, arguments, cause):
    done = run(tmp_path if folder == "." else folder, "precompile", *arguments)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
