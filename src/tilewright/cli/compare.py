"""`tilewright compare OLD NEW`: is it faster or slower than before?"""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.cli.output import AsJson, print_json, print_lines
from tilewright.cli.status import refusing_bad_input
from tilewright.measure.display import text_table, visible

if TYPE_CHECKING:
    from tilewright.check.comparison import Comparison

_VERDICTS = {"PASSED": "No regression was found.", "FAILED": "REGRESSION", "UNDECIDED": "UNDECIDED"}


def compare(
    old: Annotated[Path, typer.Argument(help="A folder that `check` wrote, or one record in it.")],
    new: Annotated[Path, typer.Argument(help="The same, from later.")],
    tolerance: Annotated[float | None, typer.Option(help="The drift to allow for. The default is 0.05.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare two checks. Exits 1 on a regression, and 3 if one is not ruled out."""
    from tilewright.check import comparison
    from tilewright.check.results import folders

    with refusing_bad_input():
        least = comparison.TOLERANCE if tolerance is None else tolerance
        before, after = (folders.gather_as([x], lambda record, _: comparison.condense(record)) for x in (old, new))
        found = comparison.compare(before, after, least)
    if as_json:
        print_json({"verdict": found.verdict.name.lower(), **dataclasses.asdict(found)})
    else:
        _print(found)
    raise typer.Exit(found.verdict.value)


def _print(found: "Comparison") -> None:
    rows = [
        [
            *(change.label, change.unit, f"{change.old:.4g}", f"{change.new:.4g}", f"{change.ratio:.3f}"),
            *("" if change.low is None else f"{change.low:.3g} to {change.high:.3g}", change.call),
        ]
        for change in found.changes
    ]
    headings = ["workload", "unit", "old", "new", "ratio", "95% interval", ""]
    lines = [*text_table(rows, headings, right=range(2, 6)).split("\n"), ""] if rows else []
    if found.overall is not None:
        lines.append(f"Geometric mean of the ratios: {found.overall:.3f}")
    lists = {"Changed in the machine": found.machine or ["nothing"], "Now wrong or failing": found.broken}
    for title, entries in (lists | {"In doubt": found.doubts}).items():
        lines += [f"{title}:", *(f"  {entry}" for entry in entries)] if entries else []
    print_lines(*map(visible, lines), _VERDICTS[found.verdict.name])
