"""How the commands lay out their figures."""

from collections.abc import Sequence

from rich import box
from rich.table import Column, Table


def table(rows: Sequence[dict[str, str]]) -> Table:
    """Columns lie one space apart, so that the widest table fits in 80."""
    columns = (Column(heading, justify="right") for heading in rows[0])
    made = Table(*columns, box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    for row in rows:
        made.add_row(*row.values())
    return made
