"""`tilewright bench` on the CPU."""

import json
import statistics

import pytest
import threadpoolctl
from typer.testing import CliRunner

import tilewright as tw
from tilewright.bench import on_cpu, trials
from tilewright.cli import app
from tilewright.machine.instruction_sets import INSTRUCTION_SETS, available
from tilewright.measure import timing


@pytest.fixture(autouse=True)
def brief_samples(monkeypatch):
    monkeypatch.setattr(timing, "_SAMPLE_SECONDS", 1e-4)
    monkeypatch.setattr(timing, "wait_for_quiet", lambda: None)


def run(arguments, **variables):
    return CliRunner().invoke(app, ["bench", *arguments.split()], env=variables, catch_exceptions=False)


def test_json_holds_figures_that_agree_with_each_other():
    done = run("60 50 40 --dtype float32 --threads 1 --arithmetic classical --json")
    (result,) = json.loads(done.stdout)["results"]
    assert (done.exit_code, done.stderr) == (0, "")
    assert result["case"] == {"m": 60, "n": 50, "k": 40, "dtype": "float32"}
    assert (result["verified"], result["effective"], result["threads"], result["numpy_threads"]) == (True, False, 1, 1)
    assert result["seconds"] == statistics.median(result["samples"])
    assert result["spread"] == timing.Timing(tuple(result["samples"])).spread
    assert result["gflops"] == pytest.approx(2 * 60 * 50 * 40 / result["seconds"] / 1e9)
    assert result["share_of_peak"] == pytest.approx(result["gflops"] / result["peak_gflops"])
    assert result["ratio_to_numpy"] == pytest.approx(result["gflops"] / result["numpy_gflops"])


def test_a_solve_is_timed_and_verified(monkeypatch):
    (result,) = json.loads(run("--solve 50 --threads 1 --json").stdout)["results"]
    assert (result["case"], result["verified"]) == ({"side": 50, "dtype": "float64"}, True)
    assert result["ratio_to_numpy"] == pytest.approx(result["gflops"] / result["numpy_gflops"])
    assert [run(bad).exit_code for bad in ("--solve 0", "--solve 9 1 2 3", "--solve 9999999")] == [2, 2, 2]
    monkeypatch.setattr(tw.linalg, "solve", lambda a, b: b)
    done = run("--solve 50")
    assert (done.exit_code, "WRONG" in done.stdout) == (1, True)


def test_the_table_names_numpys_kernel_and_calls_a_guarded_rate_effective():
    done = run("60 50 40")
    kernels = {info.get("architecture") or "unknown" for info in threadpoolctl.threadpool_info()}
    assert done.exit_code == 0
    assert any(f"kernel {kernel}" in done.stdout for kernel in kernels - {"unknown"} or kernels)
    for words in ("60x40 @ 40x50 float64", "median", "spread", "effective", "GFLOP/s", "peak", "times", "yes"):
        assert words in done.stdout
    assert "speed-up" not in done.stdout


def test_a_list_of_thread_counts_gives_a_scaling_table():
    done = run("60 50 40 --threads 1,2,3", COLUMNS="80")
    rows = [line.split() for line in done.stdout.splitlines()[-3:]]
    assert "speed-up" in done.stdout
    assert max(map(len, done.stdout.splitlines()[-5:])) <= 80
    assert [(row[0], row[-1]) for row in rows] == [("1", "yes"), ("2", "yes"), ("3", "yes")]
    assert rows[0][-2] == "1.00x"


def test_no_shape_runs_the_standard_products_behind_a_progress_bar(monkeypatch):
    asked, measure = [], on_cpu.measure

    def measure_a_small_one(case, after_round):
        asked.append(str(case))
        return measure(trials.Case(8, 8, 8, case.dtype), after_round)

    monkeypatch.setattr(on_cpu, "measure", measure_a_small_one)
    done = run("", FORCE_COLOR="1", TTY_COMPATIBLE="1", TERM="xterm")
    assert asked == ["175x225 @ 225x150 float64", "2048x2048 @ 2048x2048 float64", "8192x8192 @ 8192x8192 float32"]
    assert "100%" in done.stderr


def off_by_one(a, b, out):
    tw.matmul(a, b, out)[-1, -1] += 1


@pytest.mark.parametrize("multiply", [off_by_one, lambda a, b, out: None], ids=["off by one", "unwritten"])
@pytest.mark.parametrize(("option", "verdict"), [("", "WRONG"), ("--json", '"verified": false')])
def test_a_wrong_result_exits_1(monkeypatch, multiply, option, verdict):
    monkeypatch.setattr(trials, "matmul", multiply)
    done = run(f"60 50 40 {option}")
    assert done.exit_code == 1
    assert verdict in done.stdout


def refusal(arguments):
    done = run(arguments)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    return done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("8 8", "three positive numbers"),
        ("8 0 8", "three positive numbers"),
        ("8 8 8 --dtype decimal", "--dtype must be"),
        ("8 8 8 --threads 1,,2", "threads must be"),
        ("8 8 8 --threads 0", "threads must be"),
        ("8 8 8 --arithmetic sloppy", "arithmetic must be"),
        ("9999999 9999999 9999999", "GiB of memory"),
        pytest.param(f"{10**200} 8 {10**200}", "GiB of memory", id="beyond floats"),
    ],
)
def test_bad_input_exits_2_with_one_line(arguments, cause):
    assert cause in refusal(arguments)


def test_an_instruction_set_that_the_cpu_lacks_is_bad_input():
    with tw.config(isa=next(name for name in INSTRUCTION_SETS if name not in [isa.name for isa in available()])):
        assert "lacks the instruction set" in refusal("8 8 8")
