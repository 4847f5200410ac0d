"""A job, its script, and the ledger in which a folder of records keeps its jobs."""

import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tilewright.check.schedulers.base import Node, Scheduler, program, quoted
from tilewright.check.schedulers.choice import SCHEDULERS
from tilewright.check.schema import Suite
from tilewright.machine import storage

LOGS = "jobs"  # in the folder of records
_LEDGER = "ledger.jsonl"
_RUNS_IN_A_ROUND = 100  # on a host with eight GPUs


@dataclass(frozen=True)
class JobSpec:
    """All that a retry needs to ask again."""

    scheduler: str
    arguments: tuple[str, ...]  # of `tilewright check`
    directory: str  # against which they are read
    minutes: int
    options: tuple[str, ...] = ()  # the scheduler's
    across: bool = False
    launcher: tuple[str, ...] = ()

    @property
    def system(self) -> Scheduler:
        return SCHEDULERS[self.scheduler]


@dataclass(eq=False)
class Job:
    hosts: list[str]
    order: JobSpec
    id: str | None = None
    problem: str = ""  # why it was not submitted, or was given up


def minutes_for(suite: Suite) -> int:
    """A time limit with room for slow hosts, and for workloads that hang until their own timeout."""
    timed = _RUNS_IN_A_ROUND * (suite.run_seconds or 0) * (suite.repeats or 1)
    return 15 + math.ceil((suite.burn_seconds + timed + 5 * suite.timeout) / 60) + 2 * (suite.repeats or 0)


def script(order: JobSpec, nodes: Sequence[Node], folder: Path) -> str:
    names = ",".join(node.name for node in nodes)
    check = [program("tilewright"), "check", f"--output={folder.absolute()}", f"--known-as={names}", *order.arguments]
    launcher = f"{quoted(*order.launcher) or order.system.launcher(len(nodes))} " if order.across else ""
    lines = [
        "#!/bin/sh",
        *order.system.directives(nodes, order.minutes),
        f"cd {quoted(order.directory)} || exit 2",
    ]
    return "\n".join([*lines, launcher + quoted(*check), ""])


def note(folder: Path, jobs: Iterable[Job]) -> None:
    """The ledger only grows, so that a kill loses no job that it already holds."""
    path = folder / LOGS / _LEDGER
    with storage.naming(path), path.open("a", encoding="ascii") as file:
        file.write("".join(f"{json.dumps(dataclasses.asdict(job))}\n" for job in jobs))


def latest(folder: Path) -> dict[str, Job]:
    """By host."""
    path = folder / LOGS / _LEDGER
    found: dict[str, Job] = {}
    with storage.naming(path):
        for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else [], 1):
            try:
                job = msgspec.convert(json.loads(line), Job)
                if job.order.scheduler not in SCHEDULERS:
                    raise ValueError(f"unknown scheduler {job.order.scheduler!r}")
            except (ValueError, RecursionError) as error:
                raise ValueError(f"line {number} is damaged, so remove it ({error})") from error
            found |= dict.fromkeys(job.hosts, job)
    return found


def unfinished(jobs: Iterable[Job]) -> dict[Job, bool]:
    """Those that have not ended, and whether each has started."""
    submitted = [(job, job.id) for job in dict.fromkeys(jobs) if job.id]
    found: dict[Job, bool] = {}
    for system in {job.order.system for job, _ in submitted}:
        its = {identifier: job for job, identifier in submitted if job.order.system is system}
        found |= {its[identifier]: started for identifier, started in system.unfinished(list(its)).items()}
    return found
