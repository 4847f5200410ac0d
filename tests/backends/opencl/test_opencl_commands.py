"""`tilewright bench` and `tilewright multiply` with `--device opencl`."""

import json

import numpy as np
import pytest
from layouts import assert_same, whole
from typer.testing import CliRunner

from tilewright.backends.opencl import host
from tilewright.cli import app


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--device", "opencl"])


def test_each_phase_is_timed_and_the_result_verified():
    outcome = run("bench", 90, 80, 70, "--json")
    (result,) = json.loads(outcome.stdout)["results"]
    assert (outcome.exit_code, result["verified"], result["effective"]) == (0, True, False)
    seconds = [result[f"{phase}_seconds"] for phase in ("copy_in", "kernel", "copy_out")]
    assert min(seconds) > 1e-9
    assert result["gflops_with_copies"] == pytest.approx(2e-9 * 90 * 80 * 70 / sum(seconds))
    assert result["ratio_to_numpy"] == pytest.approx(result["gflops"] / result["numpy_gflops"])


def test_a_wrong_kernel_fails_the_run(monkeypatch):
    start = host.Streamer.start
    monkeypatch.setattr(host.Streamer, "start", lambda self, a, b, c, alpha, beta: start(self, a, b, c, 2, beta))
    outcome = run("bench", 90, 80, 70)
    assert outcome.exit_code == 1
    assert "NumPy" in outcome.stdout
    assert "WRONG" in outcome.stdout


@pytest.mark.parametrize(
    ("limit", "arguments", "cause"),
    [
        ({"memory_bytes": 1000}, (), "needs the arrays"),
        ({"allocation_bytes": 1000}, (), "largest allocation"),
        ({"float64": False}, (), "no float64"),
        ({}, ("--threads", 2), "--threads"),
    ],
)
def test_what_cannot_be_timed_is_bad_input(limited, limit, arguments, cause):
    limited(**limit)
    outcome = run("bench", 90, 80, 70, *arguments)
    assert outcome.exit_code == 2
    assert cause in outcome.stderr


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_files_are_multiplied(tmp_path, dtype):
    a = whole(40, 40, dtype=dtype)
    np.save(tmp_path / "a.npy", a)
    assert run("multiply", tmp_path / "a.npy", tmp_path / "a.npy", "-o", tmp_path / "c.npy").exit_code == 0
    assert_same(np.load(tmp_path / "c.npy"), a @ a)


def test_a_dtype_that_the_device_lacks_is_bad_input(tmp_path):
    np.save(tmp_path / "a.npy", whole(4, 4, dtype=complex))
    outcome = run("multiply", tmp_path / "a.npy", tmp_path / "a.npy", "-o", tmp_path / "c.npy")
    assert outcome.exit_code == 2
    assert "not complex128" in outcome.stderr
    assert not (tmp_path / "c.npy").exists()
