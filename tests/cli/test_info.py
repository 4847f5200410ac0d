import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from tilewright.info import scheduler

COMMAND = [Path(sys.executable).with_name("tilewright"), "info"]


def test_json_describes_this_machine_and_its_job_but_not_the_environment(slurm):
    core = min(os.sched_getaffinity(0))
    command = ["srun", "taskset", "-c", str(core), *COMMAND, "--json"]
    printed = subprocess.check_output(command, env=os.environ | slurm | {"MY_TOKEN": "hunter2"}, text=True)
    machine = json.loads(printed)
    assert "hunter2" not in printed
    assert not [name for name, section in machine.items() if "error" in (section or ())]
    assert machine["libraries"]["numpy"] == np.__version__
    assert machine["blas"]["library"].startswith("openblas")
    assert machine["cores"]["usable"] == 1
    assert machine["mpi"]["library"].startswith("MPICH")
    assert "Portable Computing Language" in [device["platform"] for device in machine["opencl"]]
    assert (machine["scheduler"]["name"], machine["scheduler"]["queue"]) == ("Slurm", "main")
    assert machine["host"]["name"].startswith(machine["scheduler"]["nodes"])


def test_a_broken_component_is_a_line_not_a_crash(tmp_path):
    (tmp_path / "pyopencl.py").write_text("import ctypes; ctypes.string_at(0)")
    (tmp_path / "mpi4py.py").write_text("raise OSError('no [bold]libmpi[/bold]')")
    variables = {"PYTHONPATH": str(tmp_path), "TILEWRIGHT_ARITHMETIC": "sloppy", "COLUMNS": "200"}
    printed = subprocess.check_output(COMMAND, env=os.environ | variables, text=True)
    for words in ("crashed: Segmentation fault", "no [bold]libmpi[/bold]", "TILEWRIGHT_ARITHMETIC must be", "kernel: "):
        assert words in printed


def test_a_pbs_job_lists_each_of_its_hosts_once(tmp_path, monkeypatch):
    (tmp_path / "nodes").write_text("n1\nn1\nn2\n")
    for name, value in {"PBS_JOBID": "7.head", "PBS_QUEUE": "q", "PBS_NODEFILE": tmp_path / "nodes"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert scheduler.job() == {"name": "PBS", "job": "7.head", "queue": "q", "nodes": "n1,n2"}
