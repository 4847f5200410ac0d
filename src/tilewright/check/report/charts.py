"""The charts of a group of like hosts. Each shows the typical host's figures, and is left out if it has none."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from tilewright.check.report.drawing import INK, SERIES, Chart, drawing
from tilewright.check.report.peers import Group, Workload
from tilewright.check.report.wording import number
from tilewright.measure.display import counted, visible

MOMENTS = 240  # in a curve: more than that are not seen
NAMED_CURVES = 4


class Roof(NamedTuple):
    """A device's measured limits."""

    peaks: dict[str, float]  # GFLOP/s, by dtype
    bandwidth: float | None  # GB/s

    def over(self, dtype: str, intensity: float) -> float | None:
        return min(self.peaks[dtype], self.bandwidth * intensity) if self.bandwidth and dtype in self.peaks else None


def roof(workloads: list[Workload], device: str) -> Roof:
    here = sorted((each for each in workloads if each.result.device == device), key=lambda each: each.typical.figure)
    peaks = {dtype_of(each): each.typical.figure for each in here if each.result.kind == "peak"}
    return Roof(peaks, max((each.typical.figure for each in here if each.result.kind == "bandwidth"), default=None))


def dtype_of(workload: Workload) -> str:
    return str(workload.result.parameters.get("dtype", ""))


def place(workload: Workload) -> tuple[float, float] | None:
    """Its intensity and its GFLOP/s, whatever its own unit."""
    result, operations = workload.result, workload.result.parameters.get("operations")
    if result.kind not in ("product", "stencil") or not isinstance(operations, int | float):
        return None
    rate = operations / 1e9 * workload.typical.figure / result.work
    return (result.intensity, rate) if result.intensity and min(result.intensity, rate) > 0 else None


def rooflines(group: Group) -> Iterator[Chart]:
    placed = defaultdict(list)
    for workload in group.workloads:
        if point := place(workload):
            placed[workload.result.device].append((workload, *point))
    for device, points in placed.items():
        limits = roof(group.workloads, device)
        if not limits.peaks:  # as on a GPU, whose peak the check does not measure
            continue
        caption = "The slope is the measured bandwidth, and the level the FMA peak."
        chart = Chart(f"Roofline, {device}", caption)
        dtypes = sorted({*limits.peaks, *(dtype_of(workload) for workload, _, _ in points)})
        colours = dict(zip(dtypes, cycle(SERIES)))
        ridges = {dtype: peak / limits.bandwidth for dtype, peak in limits.peaks.items() if limits.bandwidth}
        reach = [*ridges.values(), *(intensity for _, intensity, _ in points)]
        left, right = min(reach) / 3, max(reach) * 3
        with drawing(chart, "operations for each byte", "GFLOP/s", logarithmic=True) as axes:
            for dtype, colour in colours.items():
                peak = limits.peaks.get(dtype)
                chart.legend.append((colour, "━", f"{dtype}, peak {number(peak)} GFLOP/s" if peak else dtype))
                if peak:
                    corners = [left, ridges.get(dtype, left), right]
                    axes.plot(corners, [limits.over(dtype, x) or peak for x in corners], color=INK[colour])
            for workload, intensity, rate in points:
                marker = "o" if workload.result.kind == "product" else "^"
                axes.plot(intensity, rate, marker, color=INK[colours[dtype_of(workload)]], markersize=6, alpha=0.85)
            axes.set_xlim(left, right)
        kinds = {workload.result.kind for workload, _, _ in points}
        chart.legend += [("muted", sign, kind) for kind, sign in (("product", "●"), ("stencil", "▲")) if kind in kinds]
        yield chart


def scalings(group: Group) -> Iterator[Chart]:
    series = defaultdict(list)
    for workload in group.workloads:
        if workload.result.kind == "scaling" and (threads := workload.result.threads or 0) > 0:
            series[workload.result.unit, dtype_of(workload)].append((threads, workload.typical.figure))
    for (unit, dtype), points in series.items():
        counts, figures = np.array(sorted(points)).T
        ideal = figures[0] * counts / counts[0]
        caption = f"On {counted(int(counts[-1]), 'thread')}, {figures[-1] / ideal[-1]:.0%} of perfect scaling."
        chart = Chart("Thread scaling", caption, [("c0", "━", dtype or "measured"), ("muted", "╌", "perfect")])
        with drawing(chart, "threads", visible(unit)) as axes:
            axes.plot(counts, ideal, "--", color=INK["muted"], linewidth=1)
            axes.plot(counts, figures, "o-", color=INK["c0"])
            axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 4, 8], min_n_ticks=1))
        yield chart


def cores(group: Group) -> Iterator[Chart]:
    alone = [workload for workload in group.workloads if workload.result.core is not None]
    if not alone:
        return
    numbers, unit = [workload.result.core or 0 for workload in alone], alone[0].result.unit
    slowest = min(alone, key=lambda workload: workload.entries[0].speed)
    where = f"core {slowest.result.core} of {slowest.entries[0].host.name}"
    chart = Chart("Each core alone", f"The slowest is {where}, at {number(slowest.entries[0].figure)} {unit}.")
    with drawing(chart, "core", visible(unit)) as axes:
        size = 6 if len(alone) <= 32 else 2.5
        if len(group.hosts) > 1:
            axes.plot(numbers, [each.entries[0].figure for each in alone], "v", color=INK["c1"], markersize=size)
            chart.legend = [("c0", "●", "typical host"), ("c1", "▼", "slowest host")]
        axes.plot(numbers, [each.typical.figure for each in alone], "o", color=INK["c0"], markersize=size)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 4, 8], min_n_ticks=1))
    yield chart


def burn_ins(group: Group) -> Iterator[Chart]:
    """Hosts that went wrong are drawn too. They come first, then those whose rate ends lowest."""
    burns = defaultdict(list)
    for host in group.hosts:
        for measure in host.measures:
            if (readings := measure.readings) is not None:
                ending = measure.result.speed_over(readings[-1 - len(readings) // 4 :, 1].mean() or 1e-9, 1)
                rank = (measure.result.name not in host.wrong, ending)
                burns[measure.result.name, measure.result.unit].append((rank, host.name, readings))
    for (name, unit), ranked in burns.items():
        ranked.sort(key=lambda burn: burn[0])
        for column, (what, label) in enumerate(
            [("rate", visible(unit)), ("clock", "MHz"), ("temperature", "°C"), ("power", "W")], start=1
        ):
            curves = [(host, rows[np.isfinite(rows[:, column])][:, [0, column]]) for _, host, rows in ranked]
            if sensed := [(host, curve) for host, curve in curves if len(curve)]:
                yield _curves(Chart(f"{name}: {what}", ""), label, sensed)


def _curves(chart: Chart, unit: str, curves: list[tuple[str, np.ndarray]]) -> Chart:
    named, others = curves[:NAMED_CURVES], [curve for _, curve in curves[NAMED_CURVES:]]
    longest = max(curve[-1, 0] for _, curve in curves)
    scale, across = (60, "minutes") if longest > 600 else (1, "seconds")
    with drawing(chart, across, unit) as axes:
        if others:
            times = np.linspace(min(x[0, 0] for x in others), max(x[-1, 0] for x in others), MOMENTS)
            values = np.array([np.interp(times, x[:, 0], x[:, 1], left=np.nan, right=np.nan) for x in others])
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)
            axes.fill_between(times / scale, low, high, color=INK["muted"], alpha=0.25, linewidth=0)
        for (host, curve), colour in zip(named, SERIES, strict=False):
            times, values = _thinned(curve).T
            axes.plot(times / scale, values, ".-" if len(times) < 20 else "-", color=INK[colour], linewidth=1.2)
            chart.legend.append((colour, "━", host))
    if others:
        chart.legend.append(("muted", "▒", f"the range of {counted(len(others), 'other host')}"))
        chart.caption = "The named hosts went wrong, or ended with the lowest rates."
    elif len(named) == 1:
        values = named[0][1][:, 1]
        first, last, least, most = map(number, (values[0], values[-1], values.min(), values.max()))
        course = f"From {first} to {last} {unit}; lowest {least}, highest {most}."
        chart.caption = f"Steady at {first} {unit}." if least == most else course
    return chart


def _thinned(curve: np.ndarray) -> np.ndarray:
    """The lowest and the highest point of each stretch, so that no dip is lost."""
    stretches = np.array_split(curve, min(len(curve), MOMENTS))
    return np.concatenate([x[sorted({x[:, 1].argmin(), x[:, 1].argmax()})] for x in stretches])
