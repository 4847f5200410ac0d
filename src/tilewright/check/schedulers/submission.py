"""Plan the jobs for a list of hosts, or for those of a folder that still owe a result, and submit them."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from tilewright.check.results import folders, record
from tilewright.check.results.folders import EARLIER
from tilewright.check.results.verdict import Verdict, verdict
from tilewright.check.schedulers import hosts, jobs
from tilewright.check.schedulers.base import Node, ask
from tilewright.check.schedulers.jobs import Job, JobSpec
from tilewright.machine import storage


@dataclass
class Submission:
    folder: Path
    is_retry: bool = False
    scripts: dict[Job, str] = field(default_factory=dict)
    skipped: list[Job] = field(default_factory=list)  # for hosts that can take no job
    standing: list[Job] = field(default_factory=list)  # from an earlier command, and still queued or running
    unanswered: str = ""  # why a dry run could not ask the scheduler

    @property
    def jobs(self) -> list[Job]:
        return [*self.scripts, *self.skipped]

    def command(self, job: Job) -> list[str]:
        log = self.folder.absolute() / jobs.LOGS / f"{job.hosts[0]}.log"
        return [*job.order.system.submitter(log), *job.order.options]

    def add(self, order: JobSpec, nodes: Sequence[Node]) -> None:
        order.system.refuse_options(order.options)
        self.skipped += [Job([n.name], order, problem=f"not submitted: {n.trouble}") for n in nodes if n.trouble]
        ready = [node for node in nodes if not node.trouble]
        if order.across and len(ready) == 1:  # Alone, it would pass with no link measured.
            self.skipped.append(Job([ready.pop().name], order, problem="not submitted: --across needs a second host"))
        for group in [ready] if order.across and ready else [[node] for node in ready]:
            self.scripts[Job([node.name for node in group], order)] = jobs.script(order, group, self.folder)


def fresh(folder: Path, names: Sequence[str], order: JobSpec, is_dry: bool) -> Submission:
    """A dry run works where the scheduler is not installed or does not answer, but then knows nothing of the nodes."""
    plan, earlier = Submission(folder), jobs.latest(folder)
    try:
        nodes = order.system.nodes()
    except OSError as error:
        if not is_dry:
            raise
        nodes, earlier, plan.unanswered = {name: Node(name) for name in names}, {}, str(error)
    chosen, match = {}, hosts.matcher(nodes)
    for name in names:
        if not (known := match(name)):
            raise ValueError(f"the scheduler has no node that is plainly {name}; it has {_some(list(nodes))}")
        chosen[known] = nodes[known]
    if busy := jobs.unfinished(earlier[name] for name in chosen if name in earlier):
        raise ValueError(
            f"jobs for {_some([name for job in busy for name in job.hosts])} will still write to {folder}: "
            f"use --retry or another folder, or cancel {_some([str(job.id) for job in busy])}"
        )
    plan.add(order, list(chosen.values()))
    return plan


def retry(folder: Path, names: Sequence[str], amend: Callable[[JobSpec], JobSpec]) -> Submission:
    """For each host, or each one named, that has no job and has neither passed nor failed. A link needs a partner."""
    if not (earlier := jobs.latest(folder)):
        raise ValueError(f"nothing has been submitted with -o {folder}, so there is nothing to retry")
    match = hosts.matcher(earlier)
    if stranger := next((name for name in names if not match(name)), None):
        raise ValueError(f"{stranger} has not been submitted with -o {folder}")
    wanted = set(map(match, names)) or set(earlier)
    # The queue is read first: a job that ends in between has then left its record.
    standing = jobs.unfinished(job for name, job in earlier.items() if name in wanted)
    histories = folders.gather_as([folder], _outcome).histories
    verdicts = {name: history[-1].verdict for name, history in histories.items()}
    owing = defaultdict(list)
    for name, job in earlier.items():
        if name in wanted and verdicts.get(name) in (None, Verdict.UNDECIDED) and job not in standing:
            owing[job.order].append(name)
    plan = Submission(folder, is_retry=True, standing=list(standing))
    for order, group in owing.items():
        nodes = order.system.nodes()
        chosen = [nodes.get(name) or Node(name, "unknown to the scheduler") for name in group]
        if amend(order).across and sum(not node.trouble for node in chosen) == 1:
            passed = (name for name in earlier if verdicts.get(name) is Verdict.PASSED)
            chosen += [nodes[name] for name in passed if name in nodes and not nodes[name].trouble][:1]
        plan.add(amend(order), chosen)
    return plan


@dataclass
class _Outcome:
    started: datetime
    job_hosts: list[str]
    verdict: Verdict


def _outcome(found: record.Record, file: Path) -> _Outcome:
    return _Outcome(found.started, found.job_hosts, verdict(found))


def submit(plan: Submission) -> None:
    """Every host is expected, and can be retried, before the first job goes in. One refusal stops no other job."""
    logs, names = plan.folder / jobs.LOGS, {name for job in plan.jobs for name in job.hosts}
    with storage.naming(logs):
        logs.mkdir(parents=True, exist_ok=True)
    folders.expect(plan.folder, names)
    if not plan.is_retry:
        _set_aside(plan.folder, names)
    jobs.note(plan.folder, plan.jobs)
    for job, script in plan.scripts.items():
        with storage.naming(path := logs / f"{job.hosts[0]}.sh"):
            path.write_bytes(os.fsencode(script))
        try:
            printed = ask(*plan.command(job), script=os.fsencode(script), folder=logs)
            if not (identifier := re.search(r"^(\d+(?:\.[\w.@-]+)?)(?:;.*)?$", printed, re.MULTILINE)):
                raise OSError(f"the scheduler named no job: {printed.strip()!r}")
            job.id = identifier[1]
        except OSError as error:
            job.problem = f"not submitted: {error}"
        jobs.note(plan.folder, [job])


def _set_aside(folder: Path, names: set[str]) -> None:
    """Left in place, an old record would speak for a host that now sends nothing. Clocks cannot tell them apart.

    One with a wrong result stays, since it can only stand in the way of a pass.
    """
    match = hosts.matcher(names)
    for path in sorted(folder.glob(f"*{folders.SUFFIX}")):
        try:
            found = record.read(path)
        except (OSError, ValueError):
            continue  # `report` names it, and does not pass.
        if match(found.host) and not found.miscalculated:
            with storage.naming(folder / EARLIER):
                (folder / EARLIER).mkdir(exist_ok=True)
                target = folder / EARLIER / path.name
                while target.exists():
                    target = target.with_name(f"_{target.name}")
                path.rename(target)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "") or "none"
