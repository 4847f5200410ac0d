"""`tilewright bench --stencil`."""

import json

import pytest
from typer.testing import CliRunner

from tilewright.backends.cpu.backend import CpuRunner
from tilewright.backends.cpu.stencils import launch
from tilewright.backends.cpu.stencils.replay import Replay
from tilewright.bench import of_stencils
from tilewright.cli import app

SHAPES = {"sweep": ["5000"], "heat2d": ["150", "130"], "heat3d": ["12", "9", "20"]}


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(of_stencils, "ROUNDS", 2)


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", "--stencil", *arguments], env={"COLUMNS": "80"})


@pytest.mark.parametrize("name", SHAPES)
def test_a_stencil_is_timed_and_verified(name):
    done = bench(name, *SHAPES[name], "--json")
    (result,) = json.loads(done.stdout)["results"]
    assert (done.exit_code, result["verified"], result["effective"]) == (0, True, name != "sweep")
    assert result["gbytes"] == pytest.approx(result["gpoints"] * (12 if name == "sweep" else 8))


def test_the_table_has_a_row_for_each_thread_count_and_fits_80_columns():
    table = bench("heat2d", "20", "20", "--threads", "1,2", "--dtype", "float64").stdout
    assert (table.count("yes"), "Gpoint/s" in table, "GB/s" in table, "…" in table) == (2, True, True, False)


@pytest.mark.parametrize("name", ["sweep", "heat2d"])
def test_a_wrong_result_fails(name, monkeypatch):
    monkeypatch.setattr(CpuRunner, "sweep", lambda *arguments: (0.0,))
    monkeypatch.setattr(launch.Evolution, "grids", lambda self: self._arrays[:1])
    monkeypatch.setattr(Replay, "suits", lambda values: False)
    done = bench(name, *SHAPES[name])
    assert (done.exit_code, "WRONG" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    "arguments", ["heat", "heat2d 9", "sweep 2", "sweep --arithmetic fast", "heat3d 9999 9999 9999"]
)
def test_bad_input_gets_one_line(arguments):
    done = bench(*arguments.split())
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
