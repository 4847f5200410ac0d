"""`tilewright submit`: check many hosts through a batch scheduler."""

import dataclasses
import json
import math
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.cli.check import load_suite
from tilewright.cli.output import AsJson, echo, print_json, print_lines
from tilewright.cli.status import refusing_bad_input

if TYPE_CHECKING:
    from tilewright.check.schedulers.submission import Submission

# What it does not know is `check`'s.
CONTEXT = {"ignore_unknown_options": True}


def submit(
    context: typer.Context,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[SUITE.toml] [CHECK'S OPTIONS]", help="As for `tilewright check`.")
    ] = None,
    hosts: Annotated[list[str] | None, typer.Option(metavar="LIST", help="Such as 'node[01-16],gpu1'.")] = None,
    hostfile: Annotated[Path | None, typer.Option(metavar="FILE", help="A file of such lists.")] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="A folder that all the hosts share.")
    ] = Path("tilewright-results"),
    scheduler: Annotated[str | None, typer.Option(help="slurm, pbs or torque. By default, the one installed.")] = None,
    option: Annotated[
        list[str] | None, typer.Option("--option", "-O", help="For sbatch or qsub, such as '-p gpu'; may be repeated.")
    ] = None,
    across: Annotated[bool, typer.Option("--across", help="One job across the hosts, to check links too.")] = False,
    launcher: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Starts the ranks of --across, in place of srun or mpiexec.")
    ] = None,
    retry: Annotated[bool, typer.Option("--retry", help="Ask again where DIR has no complete result or job.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the scripts, and change nothing.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the jobs, and end as `report` would.")] = False,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Wait at most so long, then cancel this command's jobs.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run `tilewright check` on many hosts under Slurm, PBS Pro or Torque, as one job for each."""
    from tilewright.check.results.verdict import Verdict
    from tilewright.check.schedulers import choice, submission, waiting
    from tilewright.check.schedulers import hosts as host_lists
    from tilewright.check.schedulers.jobs import JobSpec

    with refusing_bad_input():
        if timeout is not None and not timeout > 0:
            raise ValueError("--timeout must be a positive number of seconds")
        names = host_lists.expand(" ".join(hosts or [])) + (host_lists.read(hostfile) if hostfile else [])
        if not names and (hosts or not retry):
            raise ValueError("name the hosts, with --hosts or --hostfile")
        # A retry keeps whatever is not given again.
        given: dict[str, Any] = _checking(context, arguments or []) if arguments or not retry else {}
        if option:
            given["options"] = _words("--option", *option)
        if across or launcher:
            given |= {"across": True, "launcher": _words("--launcher", launcher or "")}
        if retry:
            plan = submission.retry(output, names, lambda order: dataclasses.replace(order, **given))
        else:
            plan = submission.fresh(output, names, JobSpec(choice.choose(scheduler), **given), dry_run)
        if dry_run:
            if plan.unanswered:
                print_lines(f"The scheduler gave no list of nodes, so these are unchecked: {plan.unanswered}", err=True)
            return print_json(_as_data(plan)) if as_json else echo(os.fsencode(_scripts(plan)))
        submission.submit(plan)
        print_lines(_as_text(plan), err=as_json)
        if plan.scripts and not any(job.id for job in plan.scripts) and not plan.is_retry:
            raise ValueError("the scheduler took no job")
        if wait or timeout:
            waiting.wait(plan, timeout or math.inf, lambda text: echo(text, err=True))
            raise typer.Exit(_report(plan, as_json))
    if as_json:
        print_json(_as_data(plan))
    raise typer.Exit(Verdict.UNDECIDED.value if any(job.problem for job in plan.jobs) else 0)


def _checking(context: typer.Context, arguments: list[str]) -> dict[str, Any]:
    """What `check` would refuse is refused here, once, and not on each host after the queue."""
    from tilewright.check import site
    from tilewright.check.schedulers.jobs import minutes_for

    root: Any = context.find_root()
    asked = root.command.get_command(root, "check").make_context("check", list(arguments), root).params
    if asked["known_as"]:
        raise ValueError("submit gives --known-as itself")
    suite = load_suite(asked)
    if asked["describe"]:
        site.describe(Path(asked["describe"]), {})
    return {"arguments": tuple(arguments), "directory": str(Path.cwd()), "minutes": minutes_for(suite)}


def _words(name: str, *texts: str) -> tuple[str, ...]:
    try:
        return tuple(word for text in texts for word in shlex.split(text))
    except ValueError as error:
        raise ValueError(f"{name} is split as a shell would split it: {error}") from None


def _scripts(plan: "Submission") -> str:
    scripts = [f"{script}# For: {json.dumps(plan.command(job))}\n" for job, script in plan.scripts.items()]
    notes = [f"# {job.hosts[0]}: {job.problem}" for job in plan.skipped]
    return "\n".join(scripts + notes) or "# There is nothing to submit."


def _as_text(plan: "Submission") -> str:
    lines = [f"{','.join(job.hosts)}: {job.problem or f'job {job.id}'}" for job in plan.jobs]
    lines += [f"{','.join(job.hosts)}: job {job.id} is still queued or running" for job in plan.standing]
    return "\n".join(lines) or "There is nothing to retry."


def _as_data(plan: "Submission") -> dict[str, Any]:
    jobs = [
        {"hosts": job.hosts, "id": job.id, "problem": job.problem or None, "earlier": earlier}
        | {"command": plan.command(job), "script": plan.scripts.get(job)}
        for earlier, these in ((False, plan.jobs), (True, plan.standing))
        for job in these
    ]
    return {"folder": str(plan.folder), "jobs": jobs}


def _report(plan: "Submission", as_json: bool) -> int:
    from tilewright.check.report import exports
    from tilewright.check.report.assessment import assess
    from tilewright.check.schedulers.jobs import LOGS

    assessment = assess([plan.folder])
    if as_json:
        print_json(_as_data(plan) | {"report": exports.as_data(assessment)})
        return assessment.verdict.value
    for job in (*plan.scripts, *plan.standing):
        if job.id and job.problem:
            print_lines(f"job {job.id}: {job.problem}")
    print_lines(f"The jobs' output is in {plan.folder / LOGS}", exports.as_text(assessment))
    return assessment.verdict.value
