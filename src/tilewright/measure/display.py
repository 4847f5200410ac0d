"""Rows of text as a table: plain for a terminal, and as HTML for a notebook."""

import html
from collections.abc import Collection, Sequence

Rows = Sequence[Sequence[str]]


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("s", 1), ("ms", 1e-3)) if seconds >= 0.9995 * pair[1]), ("us", 1e-6))
    return f"{seconds / size:.3g} {unit}" if seconds < 999 else f"{seconds:.0f} s"


def amount(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def visible(text: str) -> str:
    """Spells out the characters that would steer a terminal or reorder a line."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def text_table(rows: Rows, headings: Sequence[str] = (), right: Collection[int] = ()) -> str:
    """Columns two spaces apart. Those whose numbers are in `right` line up on their right."""
    lines = [headings, *rows] if headings else rows
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = [str.rjust if number in right else str.ljust for number in range(len(widths))]
    cells = ((align(cell, width) for align, cell, width in zip(aligned, line, widths, strict=True)) for line in lines)
    return "\n".join("  ".join(line).rstrip() for line in cells)


def html_table(rows: Rows, headings: Sequence[str] = (), right: Collection[int] = (), caption: str = "") -> str:
    """The same table for `_repr_html_`. Every cell stays text, whatever it holds, and keeps its line breaks."""

    def line(tag: str, cells: Sequence[str]) -> str:
        styles = (f"text-align:{'right' if n in right else 'left'};white-space:pre-wrap" for n in range(len(cells)))
        pairs = zip(styles, cells, strict=True)
        return "<tr>" + "".join(f'<{tag} style="{style}">{_escape(cell)}</{tag}>' for style, cell in pairs) + "</tr>"

    title = f'<caption style="text-align:left">{_escape(caption)}</caption>' if caption else ""
    head = f"<thead>{line('th', headings)}</thead>" if headings else ""
    body = "".join(line("td", row) for row in rows)
    # These classes keep a notebook from typesetting whatever lies between two dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">{title}{head}<tbody>{body}</tbody></table>'


def _escape(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which no page can carry."""
    return html.escape(text.encode(errors="backslashreplace").decode())
