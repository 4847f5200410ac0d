"""`tilewright run` behaves as `python` does, but for the products."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tilewright.machine.cores import usable_cores

RUN = [str(Path(sys.executable).with_name("tilewright")), "run"]
PROBE = '''
def probe(_=None):
    """Whether a product here runs on our kernels, and on how many threads."""
    import numpy as np
    from tilewright.backends.cpu.packed.tile_counts import counting_paths
    from tilewright.machine.cores import default_threads
    with counting_paths() as shares:
        np.ones((300, 300)) @ np.ones((300, 300))
    return sum(shares.values()) > 0, default_threads()
'''


@pytest.fixture
def start(tmp_path):
    """Writes `script` to tools/program.py, and starts a command in the folder above."""

    def popen(script, *command, **variables):
        (tmp_path / "tools").mkdir(exist_ok=True)
        (tmp_path / "tools/program.py").write_text(textwrap.dedent(script))
        inherited = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(command, cwd=tmp_path, env=inherited | variables, text=True, **pipes)

    return popen


def finish(process, given=""):
    return *process.communicate(given, timeout=60), process.returncode


@pytest.mark.parametrize(
    "arguments",
    [
        ["tools/program.py", "--help", "-m", "--", "two words"],
        ["-m", "tools.program", "--help"],
        ["-c", "import tools.program", "-x"],
        ["missing.py"],
        ["-m", "missing"],
    ],
    ids=" ".join,
)
def test_the_program_sees_what_python_would_show_it(start, arguments):
    script = """
        import sys, numpy
        print(sys.argv, sys.path, __name__, __file__, __package__, sys.executable, input(), sorted(globals()))
        print(sys.modules["__main__"].__dict__ is globals(), vars(numpy.__loader__).keys(), len(sys.meta_path))
        sys.exit(7)
    """
    assert finish(start(script, *RUN, *arguments), "in\n") == finish(start(script, sys.executable, *arguments), "in\n")


@pytest.mark.parametrize("ending", ["a @ a[1:]", "np.dot(a, a[1:])", "raise SystemExit('why')", "def (", "a *= 1e999"])
def test_errors_read_as_they_do_in_python(start, ending):
    script = f"import numpy as np\na = np.eye(300)\n{ending}"
    ours, theirs = (finish(start(script, *command, "tools/program.py")) for command in (RUN, [sys.executable]))
    assert ours == theirs
    assert ours[1]


def test_ctrl_c_stops_a_long_product(start):
    script = """
        import numpy as np, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        a = np.broadcast_to(1.0, (300, 10**10))
        print(flush=True)
        a @ a.T[:, 1:]
    """
    process = start(script, *RUN, "tools/program.py")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    _, errors, status = finish(process)
    assert (errors.splitlines()[-1], status) == ("KeyboardInterrupt", -signal.SIGINT)


@pytest.mark.parametrize("first", ["numpy", "numpy.linalg", "tilewright.backends.cpu.loops"])
def test_products_are_ours_whatever_is_imported_first(start, first):
    script = f"import {first}\n{PROBE}\nprint(*probe())"
    assert finish(start(script, *RUN, "tools/program.py")) == (f"True {usable_cores()}\n", "", 0)


def test_nothing_loads_before_numpy_so_the_program_may_set_variables(start):
    script = f"""{PROBE}
import os, sys
print(*{{"numpy", "llvmlite"}} & set(sys.modules))
os.environ["OMP_NUM_THREADS"] = "1"
print(*probe(), *{{"scipy", "rich", "typer", "psutil"}} & set(sys.modules))
"""
    assert finish(start(script, *RUN, "tools/program.py")) == ("\nTrue 1\n", "", 0)


@pytest.mark.parametrize(
    ("results", "workers"),
    [
        *[
            (f"multiprocessing.get_context('{how}').Pool(2).map(probe, 'ab')", 2)
            for how in ("fork", "spawn", "forkserver")
        ],
        ("multiprocessing.get_context('spawn').Pool(1).map(probe, 'ab')", 1),
        ("joblib.Parallel(2)(joblib.delayed(probe)() for _ in 'ab')", 2),
    ],
    ids=["fork", "spawn", "forkserver", "a lone worker", "joblib"],
)
def test_workers_are_accelerated_and_share_the_cores(start, results, workers):
    script = f"""import multiprocessing, joblib\n{PROBE}
probe()
if __name__ == "__main__":
    print(*set({results}))
"""
    output, errors, _ = finish(start(script, *RUN, "tools/program.py"))
    assert output == f"(True, {max(1, usable_cores() // workers)})\n", errors


def test_the_users_own_sitecustomize_still_runs(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.owner = 'mine'")
    script = "import sys; print(sys.owner, sys.modules['sitecustomize'].__file__)"
    output, *_ = finish(start(script, *RUN, "tools/program.py", PYTHONPATH=str(tmp_path)))
    assert output.split() == ["mine", str(tmp_path / "sitecustomize.py")]


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["-I", "tools/program.py"], {}, "not -I"),
        ([], {}, "Missing argument"),
        (["tools/program.py"], {"TILEWRIGHT_DEVICE": "cuda"}, "tilewright: the device is cuda"),
        (["tools/program.py"], {"TILEWRIGHT_THREADS": "many"}, "tilewright: TILEWRIGHT_THREADS must be"),
    ],
)
def test_what_cannot_be_honoured_is_refused(start, arguments, variables, cause):
    output, errors, status = finish(start("import numpy; print('ran')", *RUN, *arguments, **variables))
    assert (output, status) == ("", 2)
    assert cause in errors


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("sys.stderr.close(); sys.exit(7)", 7), ("1 / 0", 1)])
def test_profile_ends_with_the_share_and_leaves_status_and_output_alone(start, ending, status):
    script = f"""
        import sys, numpy as np
        for _ in range(3):
            print((np.ones((2, 2)) @ np.ones(2))[0], *sys.argv[1:])
        {ending}
    """
    out, err, code = finish(start(script, *RUN, "--profile", "tools/program.py", "--profile"))
    assert (out, code) == ("2.0 --profile\n" * 3, status)
    assert re.search(r"^tools/program.py:4 +3 ", err, re.MULTILINE)
    assert re.search(r"\ntilewright took .* of the program's .*: \d+\.\d%\n\Z", err)


@pytest.mark.parametrize("imports", ["os, subprocess, sys", "numpy, os, subprocess, sys"])
def test_profile_reports_once_whatever_children_the_program_has(start, imports):
    script = f"import {imports}; subprocess.run([sys.executable, '-c', 'import numpy']); os.fork() and os.wait()"
    out, err, code = finish(start("", *RUN, "--profile", "-c", script))
    assert (out, code, err.count("tilewright took")) == ("", 0, 1)
    assert err.endswith(": 0.0%\n")
