"""`tilewright report`: the verdict on folders of records, and a page that shows why."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.cli.output import AsJson, print_json, print_lines
from tilewright.cli.status import BAD_INPUT, refusing_bad_input

if TYPE_CHECKING:
    from tilewright.check.report.outputs import Outputs


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of records, or single records.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The page to write.", show_default="report.html in DIR")
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="Also write every host's figures to this CSV file.")] = None,
    write_floors: Annotated[
        Path | None, typer.Option(help="Write the hosts' suite to this file, with floors that they all clear.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Judge the records of `tilewright check`, and write an HTML page.

    The exit status is 0 if every host passed, 1 if one failed, and 3 if evidence is lacking or a host is an outlier.
    """
    from tilewright.check.report.outputs import Outputs

    # A fleet is millions of small objects without cycles, which the collector would search over and over.
    gc.disable()
    try:
        with refusing_bad_input():
            files = Outputs(output, csv, write_floors, folders)
        status = _report(files, as_json)
    finally:
        gc.enable()
    raise typer.Exit(status)


def _report(files: "Outputs", as_json: bool) -> int:
    from tilewright.check.report import exports
    from tilewright.check.report.assessment import assess

    with refusing_bad_input():
        assessment = assess(files.sources)
    if as_json:
        print_json(exports.as_data(assessment))
    else:
        print_lines(exports.as_text(assessment))
    written = True
    for line, succeeded in files.write(assessment):
        print_lines(line if succeeded else f"tilewright: {line}", err=as_json or not succeeded)
        written &= succeeded
    return assessment.verdict.value or (0 if written else BAD_INPUT)
