"""`tilewright check`: measure and verify a node, and keep the record."""

import os
import statistics
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.cli.output import AsJson, echo, print_lines
from tilewright.cli.status import refusing_bad_input
from tilewright.machine import launch
from tilewright.measure.display import text_table

if TYPE_CHECKING:
    from tilewright.check.results.record import Record, Result
    from tilewright.check.schema import Suite

_LISTED_CORES = 4  # Of more, only the slowest and the fastest are shown.


def check(
    context: typer.Context,
    suite: Annotated[
        Path | None, typer.Argument(metavar="[SUITE.toml]", help="Workloads, devices, repeats and floors.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the record.")] = Path(
        "tilewright-results"
    ),
    quick: Annotated[bool, typer.Option("--quick", help="Take under 20 s, instead of under 3 minutes.")] = False,
    device: Annotated[
        list[str] | None, typer.Option(help="cpu, cuda[:N] or opencl[:N]; may be repeated. By default, all there are.")
    ] = None,
    duration: Annotated[str | None, typer.Option(metavar="TIME", help="Burn in for so long: 90s, 10m, 2h.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="Burn in so much memory: 16G, 80%.")] = None,
    reportable: Annotated[bool, typer.Option("--reportable", help="Keep to fixed rules, and give a score.")] = False,
    describe: Annotated[
        Path | None, typer.Option(metavar="SITE.cfg", help="Record what a SPEC config file says of the machine.")
    ] = None,
    inject_fault: Annotated[
        bool, typer.Option("--inject-fault", help="Corrupt one result, to prove that the check can fail.")
    ] = False,
    known_as: Annotated[
        str, typer.Option(metavar="LIST", help="The scheduler's names for the job's hosts, to record them under.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Measure and verify this node. Exits 0 if it passed, 1 if it failed, 3 if that is undecided.

    Under mpiexec, oshrun or srun, it checks every host, and then the links between them.
    """
    from tilewright.check import session, suites
    from tilewright.check.results import record, verdict
    from tilewright.check.schedulers import hosts

    def show(done: session.Session) -> None:
        with suppress(OSError):  # The output may be on the disk that is full.
            if as_json:
                echo(record.encode(done.record).rstrip())
            else:
                print_lines(*_summary(done.record, done.path))

    if launch.size_is_hidden():
        with refusing_bad_input():
            import tilewright.distributed  # noqa: F401  Only joining the job tells how many ranks it has.
    with refusing_bad_input(quietly=bool(launch.ranks() and launch.rank())):
        if len(names := hosts.expand(known_as)) > 1 and not launch.ranks():
            raise ValueError(f"the job has {len(names)} hosts, but no launcher that tilewright knows has joined them")
        request = session.Request(suites.load(None), output, describe, inject_fault, hosts.own_name(names))
        if launch.ranks():
            from tilewright.check import job

            raise typer.Exit(job.run(request, lambda: load_suite(context.params), _say, show).value)
        request.suite = load_suite(context.params)
        done = session.run(request, _say)
    show(done)
    raise typer.Exit(verdict.verdict(done.record).value)


def load_suite(given: dict[str, Any]) -> "Suite":
    """From the parameters of the command, as they were parsed."""
    from tilewright.check import suites

    keys = {key: given[key] for key in ("quick", "duration", "memory", "reportable")}
    keys["devices"] = list(given["device"] or ())
    options = {key: value for key, value in keys.items() if value or value == ""}
    return suites.load(given["suite"] and Path(given["suite"]), **options)


def _say(text: str) -> None:
    print_lines(text, err=True)


def _summary(record: "Record", path: Path) -> list[str]:
    from tilewright.check.results import verdict

    cores = sorted((each for each in record.results if each.kind == "core"), key=lambda each: each.figure or 0)
    hidden = {each.name for each in cores[1:-1]} if len(cores) > _LISTED_CORES else set()
    rows = [_row(result) for result in record.results if result.name not in hidden]
    lines = [text_table(rows, ("result", "median", "", "range", "runs", "floor"), right=(1, 3, 4, 5)), ""]
    if hidden:
        lines.append(f"Of {len(cores)} cores, the slowest and the fastest are shown.")
    if unused := sorted(record.suite.get("floors", {}).keys() - {result.name for result in record.results}):
        more = f" and {len(unused) - 3} more" * (len(unused) > 3)
        lines.append(f"Floors for results that are not in this check: {', '.join(unused[:3])}{more}")
    if (online := os.cpu_count() or 0) > record.cores:
        lines.append(f"The check could use only {record.cores} of the host's {online} hardware threads.")
    if record.site:
        lines += [f"{record.site.file}: {text}" for text in record.site.disagreements]
    lines.append(f"Record: {path}")
    if record.reportable:
        score = verdict.score(record)
        lines.append(f"Score: {score:.3g} ({record.tuning})" if score else "Score: none, since the check did not pass")
    lines += [f"{each.result}: {each.text}" if each.result else each.text for each in verdict.findings(record)]
    return [*lines, f"{record.host}: {verdict.verdict(record).name}"]


def _row(result: "Result") -> list[str]:
    figures, floor = result.figures, f"{result.floor:.4g}" if result.floor else ""
    median = statistics.median(figures) if figures else None
    spread = f"{(max(figures) - min(figures)) / median:.0%}" if median and len(figures) > 1 else ""
    figure = "-" if median is None else f"{median:.0f}" if median >= 1000 else f"{median:.4g}"
    return [result.name, figure, result.unit, spread, f"{len(figures)}/{result.planned_runs}", floor]
