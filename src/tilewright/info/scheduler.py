"""The batch job that this process is part of, from the variables that its scheduler sets."""

import os
from pathlib import Path
from typing import Any

from tilewright.machine.cgroups import read

# The variables that hold the job's number and its queue.
_SCHEDULERS = {
    "Slurm": ("SLURM_JOB_ID", "SLURM_JOB_PARTITION"),
    "PBS": ("PBS_JOBID", "PBS_QUEUE"),
    "LSF": ("LSB_JOBID", "LSB_QUEUE"),
}


def job() -> dict[str, Any] | None:
    for name, (number, queue) in _SCHEDULERS.items():
        if number in os.environ:
            return {"name": name, "job": os.environ[number], "queue": os.environ.get(queue), "nodes": _nodes(name)}
    return None


def _nodes(scheduler: str) -> str | None:
    if scheduler == "Slurm":
        return os.environ.get("SLURM_JOB_NODELIST")
    listed = read(Path(os.environ.get("PBS_NODEFILE", ""))) if scheduler == "PBS" else os.environ.get("LSB_HOSTS", "")
    return ",".join(dict.fromkeys(listed.split())) or None  # a host is listed once for each slot
