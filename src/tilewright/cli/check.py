"""`tilewright check`: measure and verify a node, and keep the record."""

import statistics
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.cli.status import refusing_bad_input
from tilewright.machine import launch
from tilewright.measure.display import text_table

if TYPE_CHECKING:
    from tilewright.suite.results.record import Record, Result

_LISTED_CORES = 4  # Of more, only the slowest and the fastest are shown.


def check(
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
    as_json: Annotated[bool, typer.Option("--json", help="Print the record instead of a table.")] = False,
) -> None:
    """Measure and verify this node. Exits 0 if it passed, 1 if it failed, 3 if that is undecided.

    Under mpiexec, oshrun or srun, it checks every host, and then the links between them.
    """
    from tilewright.suite.check import session, suites
    from tilewright.suite.results import record, verdict
    from tilewright.suite.schedulers import hosts

    given = {"quick": quick, "devices": device, "duration": duration, "memory": memory, "reportable": reportable}
    options = {key: value for key, value in given.items() if value or value == ""}

    def show(done: session.Session) -> None:
        with suppress(OSError):  # The output may be on the disk that is full.
            typer.echo(record.encode(done.record) if as_json else _summary(done.record, done.path), nl=not as_json)

    with refusing_bad_input(quietly=bool(launch.ranks() and launch.rank())):
        host = hosts.own_name(hosts.expand(known_as))
        request = session.Request(suites.load(None), output, describe, inject_fault, host)
        if launch.ranks():
            from tilewright.suite.check import job

            raise typer.Exit(job.run(request, lambda: suites.load(suite, **options), _say, show).value)
        request.suite = suites.load(suite, **options)
        done = session.run(request, _say)
    show(done)
    raise typer.Exit(verdict.verdict(done.record).value)


def _say(text: str) -> None:
    with suppress(OSError):
        typer.echo(text, err=True)


def _summary(record: "Record", path: Path) -> str:
    from tilewright.suite.check.load import as_text
    from tilewright.suite.results import verdict

    cores = sorted((each for each in record.results if each.kind == "core"), key=lambda each: each.figure or 0)
    hidden = {each.name for each in cores[1:-1]} if len(cores) > _LISTED_CORES else set()
    rows = [_row(result) for result in record.results if result.name not in hidden]
    lines = [text_table(rows, ("result", "median", "", "range", "runs", "floor"), right=(1, 3, 4, 5)), ""]
    if hidden:
        lines.append(f"Of {len(cores)} cores, the slowest and the fastest are shown.")
    if unused := sorted(record.suite.get("floors", {}).keys() - {result.name for result in record.results}):
        more = f" and {len(unused) - 3} more" * (len(unused) > 3)
        lines.append(f"Floors for results that are not in this check: {', '.join(unused[:3])}{more}")
    if record.site:
        lines += [f"{record.site.file}: {text}" for text in record.site.disagreements]
    lines.append(f"Record: {as_text(str(path))}")
    if record.reportable:
        score = verdict.score(record)
        lines.append(f"Score: {score:.3g}" if score else "Score: none, since the check did not pass")
    lines += [f"{each.result}: {each.text}" if each.result else each.text for each in verdict.findings(record)]
    return "\n".join([*lines, f"{record.host}: {verdict.verdict(record).name}"])


def _row(result: "Result") -> list[str]:
    figures, floor = result.figures, f"{result.floor:.4g}" if result.floor else ""
    median = statistics.median(figures) if figures else None
    spread = f"{(max(figures) - min(figures)) / median:.0%}" if median and len(figures) > 1 else ""
    figure = "-" if median is None else f"{median:.0f}" if median >= 1000 else f"{median:.4g}"
    return [result.name, figure, result.unit, spread, f"{len(figures)}/{result.planned_runs}", floor]
