import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from fleets import store
from records import record, result
from typer.testing import CliRunner

from tilewright.check import suites
from tilewright.check.results import anomalies, folders
from tilewright.check.results.record import Load, Run
from tilewright.cli import app


def report(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)


def test_a_real_check_gives_a_page_a_table_and_floors_for_the_next(tmp_path, monkeypatch):
    suite = 'workloads = ["peak", "product"]\nrepeats = 1\nrun_seconds = 0.01\nsizes.product = [64]\n'
    (tmp_path / "suite.toml").write_text(suite)
    command = [Path(sys.executable).with_name("tilewright"), "check", "suite.toml", "-o", "real"]
    subprocess.run(command, cwd=tmp_path, capture_output=True)
    (checked,) = folders.gather([tmp_path / "real"]).records
    # Other tests may be running, and may slow any run.
    checked.load = Load(0)
    monkeypatch.setattr(anomalies, "find", lambda record: [])
    for each in checked.results:
        for run in each.runs:
            run.other_cores = None
    folder, floors = store(tmp_path / "calm", checked), tmp_path / "floors.toml"
    done = report(folder, "--json", "--csv", tmp_path / "all.csv", "--write-floors", floors)
    assert (done.exit_code, json.loads(done.stdout)["verdict"]) == (0, "passed")
    assert "Roofline" in (folder / "report.html").read_text()
    assert "product/float64/64" in (tmp_path / "all.csv").read_text()
    assert list(suites.load(floors).floors) == [each.name for each in checked.results]


@pytest.mark.parametrize(
    ("records", "status", "first"),
    [
        ([record(result())], 0, "PASSED: node1 passed"),
        ([record(result(runs=[Run("wrong")]))], 1, "FAILED: node1 failed"),
        ([], 3, "UNDECIDED: 1 folder empty"),
    ],
)
def test_the_status_is_the_verdicts_with_or_without_floors(tmp_path, records, status, first):
    done = report(store(tmp_path, *records), "--write-floors", tmp_path / "floors.toml")
    assert (done.exit_code, done.stdout.splitlines()[0]) == (status, first)
    assert (tmp_path / "report.html").exists()
    assert (tmp_path / "floors.toml").exists() == ("not healthy" not in done.stderr) == (status == 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere"], "nowhere: No such file"),
        (["no\x1b[2Jwhere"], r"no\x1b[2Jwhere: No such file"),
        (["-o", "nowhere/page.html"], "there is no folder"),
        (["-o", "x.check.json"], "name another file"),
        (["-o", "same", "--csv", "same"], "name another file"),
        ([], "tilewright did not write this file"),
    ],
)
def test_bad_input_is_named_and_nothing_is_lost(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(store(tmp_path, record(result())))
    Path("report.html").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = report(".", *arguments)
    assert done.exit_code == 2
    assert cause in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def report_to(output, folder, **variables):
    """In a process whose output is buffered, as a user's is."""
    command = [Path(sys.executable).with_name("tilewright"), "report", store(folder, record(result(), host="\u65e5"))]
    variables = os.environ | {"PYTHONUNBUFFERED": ""} | variables
    with open(output, "w") as file:
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True, env=variables)
    return done.returncode, done.stderr


def test_a_full_disk_under_standard_output_is_one_line(tmp_path):
    assert report_to("/dev/full", tmp_path) == (2, "tilewright: [Errno 28] No space left on device\n")


def test_neither_a_closed_pipe_nor_a_narrow_locale_changes_the_verdict_or_loses_the_page(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    assert report_to(writer, tmp_path, PYTHONIOENCODING="latin-1") == (0, "")
    assert (tmp_path / "report.html").exists()
