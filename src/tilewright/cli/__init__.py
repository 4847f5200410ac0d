"""The `tilewright` command: one module for each subcommand, which only parses and prints."""

import io
import sys
from importlib import metadata
from typing import Annotated

import typer

from tilewright.cli import bench, check, compare, info, link, multiply, precompile, report, run, submit
from tilewright.cli.output import print_lines
from tilewright.cli.status import refusing_bad_input

app = typer.Typer(
    help="Fast, verified matrix multiplication.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(bench.bench)
app.command()(check.check)
app.command()(compare.compare)
app.command()(info.info)
app.command()(link.link)
app.command()(multiply.multiply)
app.command()(precompile.precompile)
app.command()(report.report)
app.command(context_settings=run.CONTEXT)(run.run)
app.command(context_settings=submit.CONTEXT)(submit.submit)


def _show_version(asked: bool) -> None:
    if asked:
        print_lines(f"tilewright {metadata.version('tilewright')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """The options that come before a subcommand."""


def main(become_python: run.BecomePython) -> None:
    """The launcher calls this, and lends `run` its way of starting a program."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the locale cannot spell is no reason to fail.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with refusing_bad_input():  # such as a full disk under standard output
            app(obj=become_python)
    except typer.Exit as refusal:
        sys.exit(refusal.exit_code)
