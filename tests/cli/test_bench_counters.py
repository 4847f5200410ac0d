"""`tilewright bench --counters`, and its calibration."""

import json
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import tilewright as tw
from tilewright.backends.cpu.direct.tiling import Exact, general_kernel
from tilewright.backends.cpu.formats import FLOAT64
from tilewright.backends.cpu.tiles import Tile
from tilewright.bench import trials, with_counters
from tilewright.bench.with_counters import KNOWN_CASE, executed_operations, judge, known_plan
from tilewright.cli import app
from tilewright.machine.instruction_sets import INSTRUCTION_SETS
from tilewright.measure import timing
from tilewright.measure.counters import Counts


@pytest.fixture(autouse=True)
def brief_samples(monkeypatch):
    monkeypatch.setattr(timing, "_SAMPLE_SECONDS", 1e-4)
    monkeypatch.setattr(timing, "wait_for_quiet", lambda: None)
    monkeypatch.setattr(with_counters, "_SECONDS", 1e-3)


@pytest.fixture
def made_up_counters(monkeypatch):
    """Each call of a product adds the given counts. Other events cannot be counted."""

    def install(**each):
        calls = []

        @contextmanager
        def counters(*names):
            counts = Counts()
            calls.clear()
            yield counts
            counts._values = {name: int(each[name] * len(calls)) if name in each else None for name in names}
            counts.reasons = {name: "it is made up" for name in names if name not in each}
            counts.scaled = {"PAPI_TOT_INS": 0.5}

        monkeypatch.setattr(with_counters, "counters", counters)
        monkeypatch.setattr(trials, "matmul", lambda *operands: calls.append(tw.matmul(*operands)))

    return install


def run(arguments=""):
    command = ["bench", *f"60 50 40 --counters {arguments}".split()]
    return CliRunner().invoke(app, command, env={"COLUMNS": "300"}, catch_exceptions=False)


def executed():
    with tw.config(threads=1, arithmetic="classical"):
        return executed_operations(known_plan(hot=True))


@pytest.mark.parametrize(
    ("verdict", "counts"),
    [("trusted", (950, 1050)), ("fma counts once", (475, 525)), ("untrustworthy", (0, 474, 526, 949, 1051, 2000))],
)
def test_a_counter_must_come_within_five_percent_of_all_or_half(verdict, counts):
    assert {judge(counted, 1000) for counted in counts} == {verdict}


def test_the_calibration_reckons_with_the_plan_that_really_runs(plans, isa):
    calibration = with_counters.calibrate()
    with tw.config(threads=1, arithmetic="classical"):
        assert plans[-1] == known_plan(hot=True)
    assert calibration.executed == executed_operations(plans[-1])
    assert KNOWN_CASE.operations <= calibration.executed < 1.2 * KNOWN_CASE.operations


def test_padding_follows_the_kernels_tile_in_each_block():
    avx512, shape = INSTRUCTION_SETS["avx512"], SimpleNamespace(count=1, m=17, k=10, n=25)
    grid = SimpleNamespace(shape=shape, region_rows=24, region_columns=48, nc=48)
    general = general_kernel(FLOAT64, avx512)
    exact = replace(general, exact=Exact((4, 1), (16, 9), 10, 256, (80, 8), (200, 8), (200, 8), (1, 1)))
    for kernel, rows, columns in ((Tile(avx512, 8, 8, 24), 16 + 4, 24 + 8), (general, 20, 32), (exact, 17, 32)):
        plan = SimpleNamespace(grid=grid, kernel=kernel)
        assert executed_operations(plan) == 2 * 10 * rows * columns


@pytest.mark.parametrize(
    ("factor", "words", "shown"), [(1, "is trusted.", True), (0.5, "FMA counts as one", True), (0.8, "untrust", False)]
)
def test_operations_are_shown_only_from_a_counter_that_passed(made_up_counters, factor, words, shown):
    counted = int(factor * executed())
    made_up_counters(PAPI_FP_OPS=counted, PAPI_TOT_CYC=400_000, PAPI_TOT_INS=1_300_000)
    printed = run().stdout
    for expected in (words, f"counted {counted:,} operations and executed {executed():,}", "3.25", "up from 50%"):
        assert expected in printed
    assert (f"{counted / 400_000:.2f}" in printed.split("untrust")[-1].split("trusted")[-1]) == shown


def test_without_a_floating_point_event_it_shows_instructions(made_up_counters):
    made_up_counters(PAPI_TOT_CYC=400, PAPI_TOT_INS=1300)
    found = json.loads(run("--json --threads 1,2").stdout)["counters"]
    assert found["calibration"]["verdict"] == "no floating-point event"
    assert [(x["instructions"], x["instructions_per_cycle"], x["operations"]) for x in found["results"]] == [
        (1300, 3.25, None)
    ] * 2


def test_without_hardware_counters_it_says_so_and_still_times(made_up_counters):
    made_up_counters()
    done = run()
    assert done.exit_code == 0
    assert "GFLOP/s" in done.stdout
    assert "Nothing was counted, since it is made up." in done.stdout


def test_this_machines_floating_point_counter_passes(monkeypatch):
    monkeypatch.setattr(with_counters, "_SECONDS", 0.1)
    found = json.loads(run("--json").stdout)
    assert found["results"][0]["verified"]
    if reason := found["counters"]["calibration"]["reason"]:
        pytest.skip(reason)
    assert found["counters"]["calibration"]["verdict"] in ("trusted", "fma counts once")
    assert 0 < found["counters"]["results"][0]["operations_per_cycle"] <= 64


def test_stencils_are_refused():
    done = run("--stencil heat3d")
    assert (done.exit_code, "--counters measures products" in done.stderr) == (2, True)
