import json

import pytest
from typer.testing import CliRunner

from tilewright.backends.cuda import cublas, measuring
from tilewright.cli import app


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", *arguments])


def test_a_missing_gpu_is_one_line_and_bad_input():
    run = bench("8", "8", "8", "--device", "cuda:99")
    assert run.exit_code == 2
    assert run.stderr.startswith("tilewright: device cuda:99 ")
    assert run.stderr.count("\n") == 1


@pytest.mark.parametrize("right", [True, False])
def test_the_table_follows_from_the_phases(monkeypatch, right):
    def time_phases(a, b, c, settings):
        c[...] = a.dot(b) + (not right)
        return {"copy_in": 5e-6, "kernel": 2e-6, "copy_out": 1e-6, "cublas": 6e-6}, "split"

    monkeypatch.setattr(measuring, "time_phases", time_phases)
    monkeypatch.setattr(measuring, "summary", lambda settings: {"gpu": "A GPU", "cuda": "13", "torch": "2"})
    run = bench("100", "100", "100", "--device", "cuda")
    assert run.exit_code == (0 if right else 1)
    assert " ".join(run.stdout.split()).endswith(f"5 us 2 us 1 us 1000 250 333 3.00x {'yes' if right else 'WRONG'}")


@pytest.mark.gpu
@pytest.mark.parametrize(("arithmetic", "path"), [("guarded", "split"), ("classical", "cuBLAS")])
def test_each_phase_is_timed_and_the_result_verified(verdicts, arithmetic, path):
    run = bench("300", "200", "2048", "--dtype", "float32", "--device", "cuda", "--arithmetic", arithmetic, "--json")
    (result,) = json.loads(run.stdout)["results"]
    assert (run.exit_code, result["verified"], result["path"]) == (0, True, path)
    assert min(result[f"{phase}_seconds"] for phase in ("copy_in", "kernel", "copy_out")) > 0
    assert result["gflops_with_copies"] < result["gflops"]


@pytest.mark.gpu
def test_a_wrong_kernel_fails_the_run(monkeypatch):
    monkeypatch.setattr(cublas, "multiply", lambda a, b, c, alpha, beta: c.zero_())
    run = bench("30", "20", "10", "--device", "cuda")
    assert run.exit_code == 1
    assert "WRONG" in run.stdout
