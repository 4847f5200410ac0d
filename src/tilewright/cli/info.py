"""`tilewright info`: describe the machine."""

import json
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table


def info(as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False) -> None:
    """Describe this machine, and point out settings that cost speed."""
    from tilewright.suite import system
    from tilewright.suite.system import prose

    machine = system.describe()
    if as_json:
        return typer.echo(json.dumps(machine, indent=2))
    table = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for title, lines in prose.lines(machine):
        table.add_row(title, "\n".join(lines))
    Console(markup=False, highlight=False, emoji=False).print(table)
