"""How the commands print: as JSON, or as text with tables."""

import dataclasses
import json
import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from tilewright.measure.display import text_table, visible

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


def echo(text: str | bytes, err: bool = False) -> None:
    """A reader that has left, as `head` does, changes neither the work nor the exit status. Nor does a lost message."""
    try:
        typer.echo(text, err=err)
    except OSError as error:
        # Python would try again as it exits, and then exit with 120.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), (sys.stderr if err else sys.stdout).fileno())
        if not err and not isinstance(error, BrokenPipeError):
            raise


def print_json(data: Any) -> None:
    echo(json.dumps(data, indent=2, default=dataclasses.asdict))


def print_lines(*texts: str, err: bool = False) -> None:
    """Names and messages from elsewhere cannot steer the terminal."""
    echo("\n".join(visible(line) for text in texts for line in text.split("\n")), err=err)


def table(rows: Sequence[dict[str, str]]) -> str:
    """Figures under their keys, each of which may take two lines."""
    upper, _, lower = zip(*(heading.rpartition("\n") for heading in rows[0]), strict=True)
    lines = [*[upper] * any(upper), lower, *(list(row.values()) for row in rows)]
    return text_table(lines, right=range(len(lower)))
