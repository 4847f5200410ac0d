"""The manual's shell commands run, a page at a time and in order, in a folder that holds only the files they name.

As written they would take hours and a cluster, so `SMALLER` cuts their sizes, times and hosts down. All else runs as it
stands, and each command of tilewright's is also parsed as it was written.
"""

import gzip
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import jobs
import numpy as np
import pytest
import scipy.io
import typer.main
from fleets import store
from manual import ROOT, blocks, pages_with
from records import record, result
from slurm import ALIAS, HOST

from tilewright.check import suites
from tilewright.cli import app

SMALLER = {
    r"-n \d+": "-n 2",
    r"\b(\d{4}) \1 \1\b": "64 64 64",
    r"bench$": "bench 64 64 64",
    r"--stencil all": "--stencil heat2d 64 64",
    r"--solve \d+": "--solve 64",
    r"--threads 1,2,4": "--threads 1",
    r"tilewright (check|submit(?= --hosts))": r"\g<0> suite.toml",
    r"--duration \w+ --memory \S+": "--duration 0.1s --memory 1M",
    r"node\[01-16\]": HOST,
    r"node\[01-04\]": f"{HOST},{ALIAS}",
    r"-p gpu": "-p main",
    r"--reservation=": "--comment=",
    r"precompile( float32 float64)?": "precompile int64",
}
SUITE = """
workloads = ["product"]
devices = ["cpu"]
repeats = 1
run_seconds = 0.01
sizes = {product = [16], burn_in = 64}
"""
# These install, or take minutes to time peers that CI lacks.
IN_A_CLONE = re.compile(r"^(make|pip) |python benchmarks/")
# Other tests share the machine, and one run gives `compare` no interval. Nothing else may leave a verdict undecided.
UNDECIDED = re.compile(r"too busy|were busy|two verified runs|scatter so widely")


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE)
    return [re.sub(r"\s+# .*", "", line) for line in lines]


@pytest.fixture
def folder(tmp_path):
    """With what a reader would bring."""
    matrix = np.arange(9.0).reshape(3, 3) / 7
    np.save(tmp_path / "a.npy", matrix)
    np.save(tmp_path / "b.npy", matrix)
    np.savetxt(tmp_path / "b.csv", matrix, delimiter=",")
    scipy.io.savemat(tmp_path / "data.mat", {"A": matrix, "B": matrix})
    with gzip.open(tmp_path / "b.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, matrix)
    texts = {"table.csv": "town,x,y,z\nLeeds,1,2,3\n", "suite.toml": SUITE, "hosts.txt": ALIAS}
    texts |= dict.fromkeys(("script.py", "module.py", "heat.py"), "import numpy as np; np.eye(99) @ np.eye(99)")
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize("page", pages_with("sh", "console"))
def test_the_commands_of_a_page_run_in_order(page, folder, request):
    variables = jobs.environment(PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if page.name == "submit.md":
        variables |= request.getfixturevalue("slurm")
    if page.name == "report.md":
        for name in ("results", "rack1", "rack2"):
            store(folder / name, record(result("peak/float32"), host=name))
    for line in commands(page):
        if IN_A_CLONE.search(line):
            assert_that_the_clone_has_what_it_names(line)
            continue
        name, *arguments = shlex.split(line.partition("tilewright ")[2])
        typer.main.get_command(app).commands[name].make_context(name, arguments)
        for large, small in SMALLER.items():
            line = re.sub(large, small, line)
        done = subprocess.run(line, shell=True, cwd=folder, env=variables, input="", capture_output=True, text=True)
        is_excused = done.returncode == 3 and UNDECIDED.search(done.stdout)
        assert done.returncode == 0 or is_excused, f"{line}\n{done.stdout}{done.stderr}"


def assert_that_the_clone_has_what_it_names(line):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.findall(r"\.\[(\w+)\]", line)) <= set(extras)
    assert all(f"\n{target}:" in (ROOT / "Makefile").read_text() for target in re.findall(r"^make (\S+)", line))
    assert all((ROOT / path).exists() for path in re.findall(r"benchmarks/\S+", line))


def test_the_example_of_a_suite_is_accepted():
    (text,) = blocks(ROOT / "docs/check.md", "toml")
    assert suites.parse(tomllib.loads(text)).floors
