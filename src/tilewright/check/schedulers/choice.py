"""The schedulers, by name."""

from tilewright.check.schedulers.base import Scheduler
from tilewright.check.schedulers.pbs import PbsPro, Torque
from tilewright.check.schedulers.slurm import Slurm

SCHEDULERS: dict[str, Scheduler] = {"slurm": Slurm(), "pbs": PbsPro(), "torque": Torque()}


def choose(name: str | None) -> str:
    """The name, checked, or else that of the first whose commands are installed."""
    name = name or next((each for each, scheduler in SCHEDULERS.items() if scheduler.is_installed()), None)
    if name not in SCHEDULERS:
        cause = f"unknown scheduler {name!r}" if name else "no scheduler's commands are on the path"
        raise ValueError(f"{cause}: --scheduler takes {', '.join(SCHEDULERS)}")
    return name
