"""Wait for jobs to end, but not for those that never will."""

import time
from collections.abc import Callable

from tilewright.check.results import folders
from tilewright.check.schedulers import jobs
from tilewright.check.schedulers.base import Node, ask
from tilewright.check.schedulers.jobs import Job
from tilewright.check.schedulers.submission import Submission

GRACE_SECONDS = 60.0  # for a node that only missed a ping
OUTAGE_SECONDS = 300.0  # for a scheduler that is being restarted
_LONGEST_PAUSE = 15  # Polls grow rarer, to spare the scheduler.


def wait(plan: Submission, seconds: float, say: Callable[[str], object]) -> None:
    """Until each job has ended or been given up. Of the latter, only the plan's own are cancelled."""
    waiting = [job for job in (*plan.scripts, *plan.standing) if job.id]
    began = answered = time.monotonic()
    troubled_since: dict[Job, float] = {}
    count = 0
    while waiting:
        if count != (count := len(waiting)):
            say(f"waiting for {count} job{'s' * (count > 1)}")
        time.sleep(max(0, min(0.25 + (elapsed := time.monotonic() - began) / 10, _LONGEST_PAUSE, seconds - elapsed)))
        now = time.monotonic()
        try:
            unfinished = jobs.unfinished(waiting)
            nodes = {system: system.nodes() for system in {job.order.system for job in unfinished}}
        except OSError as error:
            if now - answered < OUTAGE_SECONDS and now - began < seconds:
                continue
            say(f"the scheduler does not answer, so its jobs are left as they are: {error}")
            break
        answered, waiting = now, []
        for job, started in unfinished.items():
            if not (trouble := _trouble(job, started, nodes[job.order.system])):
                troubled_since.pop(job, None)
            if trouble and now - troubled_since.setdefault(job, now) >= GRACE_SECONDS:
                _give_up(plan, job, trouble)
            elif now - began >= seconds:
                _give_up(plan, job, f"still {'running' if started else 'queued'} after {seconds:g} s")
            else:
                waiting.append(job)
    # A write to the folder makes an NFS client drop its old listing, which may lack the last records.
    folders.expect(plan.folder, [])


def _trouble(job: Job, started: bool, nodes: dict[str, Node]) -> str:
    """A draining node finishes what it has started."""
    for name in job.hosts:
        node = nodes.get(name) or Node(name, "unknown to the scheduler", is_dead=True)
        if node.is_dead or (node.trouble and not started):
            return f"{name} is {node.trouble}"
    return ""


def _give_up(plan: Submission, job: Job, cause: str) -> None:
    job.problem = f"left in the queue: {cause}"
    if job in plan.scripts:
        try:
            ask(job.order.system.canceller, str(job.id))
            job.problem = f"cancelled: {cause}"
        except OSError as error:
            job.problem += f" ({error})"
        jobs.note(plan.folder, [job])
