"""`tilewright multiply`, from files to files."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat
from typer.testing import CliRunner

import tilewright as tw
from tilewright import files, settings
from tilewright.cli import app
from tilewright.machine import memory_budget


@pytest.fixture(autouse=True)
def in_a_folder_with_two_matrices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("1,2\n3,4\n")
    Path("b.csv").write_text("0.5\n2\n")


def run(arguments):
    return CliRunner().invoke(app, ["multiply", *arguments.split()], catch_exceptions=False)


def product(a, b, options=""):
    np.save("a.npy", a)
    np.save("b.npy", b)
    result = run(f"a.npy b.npy -o c.npy {options}")
    assert result.exit_code == 0, result.output
    return np.load("c.npy")


def refusal(arguments):
    result = run(f"{arguments} -o c.npy")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert not Path("c.npy").exists()
    return result.stderr


def test_the_verdict_is_shown_and_the_product_written():
    result = run("a.csv b.csv -o c.csv")
    assert result.exit_code == 0
    assert result.stdout.startswith("2x2 @ 2x1 = 2x1 float64")
    assert result.stdout.endswith("verified, written to c.csv\n")
    assert Path("c.csv").read_text() == "4.5\n9.5\n"


def test_any_two_formats_multiply():
    rng = np.random.default_rng(0)
    for left, right in itertools.product([".npy", ".mtx", ".mat", ".csv"], repeat=2):
        m, k, n = rng.integers(1, 12, 3)
        a, b = rng.normal(size=(m, k)), rng.normal(size=(k, n))
        files.write(Path(f"a{left}"), a)
        files.write(Path(f"b{right}"), b)
        assert run(f"a{left} b{right} -o c.npy").exit_code == 0
        np.testing.assert_allclose(np.load("c.npy"), a @ b, atol=1e-13)


@pytest.mark.parametrize(
    ("a", "b"), [((3,), (3,)), ((3,), (3, 2)), ((2, 3), (3,)), ((4, 1, 2, 3), (5, 3, 2)), ((2, 0), (0, 3))]
)
@pytest.mark.parametrize("dtype", ["int64", "float32", ">f8"])
def test_vectors_and_stacks_follow_numpy(a, b, dtype):
    a, b = (np.random.default_rng(0).integers(-9, 9, shape).astype(dtype) for shape in (a, b))
    np.testing.assert_array_equal(product(a, b), a @ b, strict=True)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.full((1, 2), 100, np.int8), np.full((2, 1), 100, np.int8), 20000),
        (np.ones((1, 256), bool), np.ones((256, 1), bool), 256),
        ([[2**53 + 1]], [[1]], 2**53 + 1),
        (np.array([[2**62, 1]], np.uint64), [[1], [2**61 + 1]], 2**62 + 2**61 + 1),
    ],
)
def test_whole_numbers_multiply_exactly(a, b, expected):
    assert product(a, b).tolist() == [[expected]]


@pytest.mark.parametrize(("a", "b"), [(2**32, 2**31), (2**63, 1), (2**53 + 1, 1.0)])
def test_whole_numbers_are_rounded_only_on_request(a, b):
    np.save("a.npy", [[a]])
    np.save("b.npy", [[b]])
    assert "--dtype float64" in refusal("a.npy b.npy")
    assert product([[a]], [[b]], "--dtype float64").tolist() == [[float(a * b)]]


def test_a_chosen_precision_keeps_imaginary_parts():
    savemat("z.mat", {"x": [[1 + 2j]], "y": [[3.0]]})
    assert run("z.mat:x z.mat:y -o c.npy --dtype float32").exit_code == 0
    np.testing.assert_array_equal(np.load("c.npy"), np.array([[3 + 6j]], np.complex64), strict=True)


def test_an_overflow_is_pointed_out():
    np.save("a.npy", [[1e200]])
    assert "infinities" in run("a.npy a.npy -o c.npy").stdout


def test_the_output_may_be_an_input():
    np.save("a.npy", [[1.0, 2], [3, 4]])
    assert run("a.npy a.npy -o a.npy").exit_code == 0
    assert np.load("a.npy").tolist() == [[7, 10], [15, 22]]


@pytest.mark.parametrize(
    ("name", "save", "arguments", "lost"),
    [
        ("d.mat", lambda name: savemat(name, {"A": [[2.0]], "B": [[3.0]]}), "d.mat:A d.mat:B", "A, B"),
        ("d.mat", lambda name: savemat(name, {"C": [[2.0]], "notes": "text"}), "a.csv b.csv", "notes"),
        ("d.npz", lambda name: np.savez(name, A=[[2.0]], C=[[3.0]]), "d.npz:A d.npz:C", "A"),
        ("d.csv", lambda name: Path(name).write_text("Title\n1,2\n"), "d.csv:A2 b.csv", "the rows and columns before"),
    ],
)
def test_the_output_never_destroys_other_data_in_its_file(name, save, arguments, lost):
    save(name)
    before = Path(name).read_bytes()
    result = run(f"{arguments} -o {name}")
    assert (result.exit_code, Path(name).read_bytes()) == (2, before)
    assert f"would destroy {lost}" in result.stderr


@pytest.mark.parametrize("name", ["c.mat", "c.npz"])
def test_an_empty_file_or_an_earlier_product_is_replaced(name):
    Path(name).touch()
    assert [run(f"a.csv {right} -o {name}").exit_code for right in ("b.csv", name)] == [0, 0]
    assert files.inspect(name).load().tolist() == [[23.5], [51.5]]


def test_a_wrong_product_exits_1_and_writes_nothing(monkeypatch):
    monkeypatch.setattr(tw, "matmul", lambda a, b: a @ b + 1)
    result = run("a.csv b.csv -o c.csv --json")
    outcome = json.loads(result.stdout)
    assert (result.exit_code, outcome["verified"], outcome["output"]) == (1, False, None)
    assert "FAILED" in run("a.csv a.csv -o c.csv").stdout
    assert not Path("c.csv").exists()


def test_settings_reach_the_product(monkeypatch):
    seen = []
    monkeypatch.setattr(tw, "matmul", lambda a, b: seen.append(settings.current()) or a @ b)
    run("a.csv b.csv -o c.csv --threads 3 --arithmetic classical")
    assert [(each.threads, each.arithmetic) for each in seen] == [(3, "classical")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.npy b.csv", "absent.npy: No such file"),
        (". b.csv", "not a regular file"),
        ("b.csv a.csv", "2x1 and 2x2 cannot be multiplied"),
        ("a.csv b.csv --threads 0", "threads must be"),
        ("a.csv b.csv --device abacus", "device must be"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause):
    assert cause in refusal(arguments)


@pytest.mark.parametrize("n", [10**7, 10**200])
def test_a_size_that_cannot_fit_is_refused_from_the_header(n):
    Path("a.mtx").write_text(f"%%MatrixMarket matrix coordinate real general\n{n} {n} 1\nnever parsed\n")
    assert "GiB of memory" in refusal("a.mtx a.mtx")


def test_the_result_counts_against_memory_and_mapped_inputs_do_not(monkeypatch):
    monkeypatch.setattr(memory_budget, "available_memory", lambda: memory_budget.OVERHEAD + 1000)
    np.save("row.npy", np.ones((1, 1000)))
    np.save("column.npy", np.ones((1000, 1)))
    assert "GiB of memory" in refusal("column.npy row.npy")
    assert run("row.npy column.npy -o c.npy").exit_code == 0


def test_a_writers_copy_counts_against_memory(monkeypatch):
    monkeypatch.setattr(memory_budget, "available_memory", lambda: memory_budget.OVERHEAD + 1000)
    np.save("a.npy", np.eye(10))
    assert [run(f"a.npy a.npy -o {name}").exit_code for name in ("c.npy", "c.mat")] == [0, 2]


PEAK_MEMORY = """
import re, sys
from tilewright.cli import app
from tilewright.machine import memory_budget
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
assert not app(standalone_mode=False)
used = peak() - before
memory_budget.available_memory = lambda: used
sys.exit(app(standalone_mode=False))
"""


@pytest.mark.parametrize("command", ["multiply a.npy b.npy -o c.npy", "bench 8 1000000 1"])
def test_a_wide_product_asks_for_more_memory_than_it_uses(command):
    np.save("a.npy", np.ones((8, 8)))
    np.save("b.npy", np.ones((8, 500000)))
    done = subprocess.run([sys.executable, "-c", PEAK_MEMORY, *command.split()], capture_output=True, text=True)
    assert (done.returncode, "GiB of memory" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(("limit", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_ulimit_counts_against_memory(limit, used):
    script = f"""
import resource, psutil
from tilewright.cli import app
resource.setrlimit(resource.{limit}, (psutil.Process().memory_info().{used} + 2**26,) * 2)
app(["multiply", "a.csv", "b.csv", "-o", "c.npy"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "GiB of memory" in done.stderr) == (2, True), done.stderr


def test_a_device_that_runs_out_of_memory_exits_2(monkeypatch):
    class OutOfMemoryError(RuntimeError):
        """As PyTorch defines it."""

    def matmul(a, b):
        raise OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(tw, "matmul", matmul)
    assert "out of memory" in refusal("a.csv b.csv")


def test_scipy_is_not_imported_for_formats_that_do_not_need_it():
    script = "import sys; from tilewright.cli import app; app(standalone_mode=False); sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "multiply", "a.csv", "b.csv", "-o", "c.npy"], check=True)
    assert np.load("c.npy").tolist() == [[4.5], [9.5]]
