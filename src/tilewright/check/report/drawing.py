"""Draw a chart as inline SVG whose colours come from the page's style sheet, so that it follows light and dark.

Titles and legends are left to the page: there they wrap on a phone, and host names never reach Matplotlib.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

SERIES = ("c0", "c1", "c2", "c3", "c4")
# Matplotlib draws in these stand-ins, and each then becomes the CSS variable of its name.
INK = {name: f"#0101{index:02x}" for index, name in enumerate((*SERIES, "muted", "rule", "failed"))}
_STYLE: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK["muted"]),
    **dict.fromkeys(("axes.edgecolor", "grid.color"), INK["rule"]),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "text.parse_math"), False),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
    "axes.grid": True,
    "axes.axisbelow": True,
    "font.size": 12,
    "lines.linewidth": 1.6,
    "lines.markersize": 5,
    "svg.fonttype": "none",
    "svg.hashsalt": "tilewright",
}


@dataclass
class Chart:
    title: str
    caption: str
    legend: list[tuple[str, str, str]] = field(default_factory=list)  # a colour, a symbol and what they stand for
    svg: Markup = field(default_factory=Markup)


@contextmanager
def drawing(chart: Chart, across: str, up: str, logarithmic: bool = False) -> Iterator[Axes]:
    """Axes, whose picture becomes the chart's. A linear chart starts from zero."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(5, 3.1))
        axes = figure.add_axes((0.19, 0.16, 0.77, 0.81), xlabel=across, ylabel=up)
        if logarithmic:
            axes.set(xscale="log", yscale="log")
        yield axes
        if not logarithmic:
            axes.set_ylim(0, 1.1 * axes.dataLim.y1 if 0 < axes.dataLim.y1 < 1e300 else 1)
        for axis in (axes.xaxis, axes.yaxis):
            if logarithmic:
                low, high = axis.get_view_interval()
                axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.7g}"))
            axis.set_minor_locator(NullLocator())
        text = io.StringIO()
        figure.savefig(text, format="svg", transparent=True)
    chart.svg = _inline(text.getvalue())


def _inline(svg: str) -> Markup:
    """Text cannot be taken for a tag here, since Matplotlib has escaped its angle brackets."""
    box = re.findall(r'viewBox="[^"]*"', svg)[0]
    body = re.sub(r'(?<=<g) id="[^"]*"', "", svg.partition("</metadata>")[2])
    body = re.sub(r"font(-family)?: [^;\"]*sans-serif;?", "", body)
    for name, colour in INK.items():
        body = body.replace(f": {colour}", f": var(--{name})")
    return Markup(f'<svg {box} role="img">{" ".join(body.split())}')
