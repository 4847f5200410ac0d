"""`tilewright info`: describe the machine."""

import shutil
import textwrap

from tilewright.cli.output import AsJson, print_json, print_lines
from tilewright.jit import cache
from tilewright.measure.display import text_table


def info(as_json: AsJson = False) -> None:
    """Describe this machine, and point out settings that cost speed."""
    from tilewright import info as machine_info
    from tilewright.info import prose

    machine = machine_info.describe()
    # The cache is the user's and not the machine's, so a check's record leaves it out. The advice stays last.
    machine.update(kernel_cache=cache.describe(), advice=machine.pop("advice"))
    if as_json:
        return print_json(machine)
    sections = dict(prose.lines(machine))
    width = max(shutil.get_terminal_size().columns - max(map(len, sections)) - 2, 20)
    rows = []
    for title, lines in sections.items():
        pieces = [piece for line in lines for piece in textwrap.wrap(line, width, break_on_hyphens=False)]
        rows += [("" if number else title, piece) for number, piece in enumerate(pieces)]
    print_lines(text_table(rows))
