"""Operations and instructions a cycle in a product, from counters that are first tried on a known one."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from tilewright import settings
from tilewright.backends.cpu import contexts
from tilewright.backends.cpu.counting import round_up
from tilewright.backends.cpu.direct.tiling import DirectKernel
from tilewright.backends.cpu.formats import FLOAT64
from tilewright.backends.cpu.planning.summary import PlanSummary, dense_outline, plan_only
from tilewright.backends.cpu.tiles import Tile
from tilewright.bench.trials import Case, Trial
from tilewright.measure import timing
from tilewright.measure.counters import Counts, counters

KNOWN_CASE, TOLERANCE = Case(175, 150, 225, "float64"), 0.05
OPERATIONS, INSTRUCTIONS, CYCLES = "PAPI_FP_OPS", "PAPI_TOT_INS", "PAPI_TOT_CYC"
_SECONDS = 0.1  # in which events that share a counter each get many turns

Verdict = Literal["trusted", "fma counts once", "untrustworthy", "no floating-point event", "no hardware counters"]


@dataclass(frozen=True)
class Calibration:
    verdict: Verdict
    executed: int  # operations in one known product, with its padding
    counted: int | None
    reason: str | None  # why nothing was counted

    @property
    def trusted(self) -> bool:
        return self.verdict in ("trusted", "fma counts once")


@dataclass(frozen=True)
class Rates:
    """Counts are for one call, summed over the threads."""

    operations: int | None
    instructions: int | None
    cycles: int | None
    operations_per_cycle: float | None
    instructions_per_cycle: float | None
    scaled: dict[str, float]
    reasons: dict[str, str]


def executed_operations(chosen: PlanSummary) -> int:
    """2mnk for a real classical plan, with m and n padded as its kernel pads the edge of each block."""

    def cut(total: int, size: int) -> list[int]:
        return [min(size, total - start) for start in range(0, total, size)]

    def entries(rows: int, columns: int) -> Any:
        if isinstance(kernel, Tile):
            parts = (kernel.covering(i, j) for i in cut(rows, kernel.mr) for j in cut(columns, kernel.nr))
            return sum(part.mr * part.nr for part in parts)
        assert isinstance(kernel, DirectKernel)
        if kernel.exact:  # whose tiles at the edges have no spare rows or vectors
            return rows * round_up(columns, 1 if kernel.dots else kernel.elements)
        return round_up(rows, kernel.rows) * round_up(columns, kernel.columns)

    grid, problem, kernel = chosen.grid, chosen.grid.shape, chosen.kernel
    widths = [width for region in cut(problem.n, grid.region_columns) for width in cut(region, grid.nc)]
    padded = sum(entries(rows, width) for rows in cut(problem.m, grid.region_rows) for width in widths)
    return int(2 * problem.count * problem.k * padded)


def known_plan(hot: bool) -> PlanSummary:
    """The plan for the known product under the current settings."""
    outline = dense_outline(FLOAT64, 1, KNOWN_CASE.m, KNOWN_CASE.k, KNOWN_CASE.n)
    return plan_only(contexts.for_python(settings.current()), FLOAT64, outline, hot)


def judge(counted: int, executed: int) -> Verdict:
    if abs(counted - executed) <= TOLERANCE * executed:
        return "trusted"
    return "fma counts once" if abs(2 * counted - executed) <= TOLERANCE * executed else "untrustworthy"


def calibrate() -> Calibration:
    run = Trial.of(*KNOWN_CASE.operands()).run
    with settings.config(threads=1, arithmetic="classical"):
        executed = executed_operations(known_plan(hot=True))
        for _ in range(
            known_plan(hot=False).calls_until_specialised + 2
        ):  # until the exact kernel has replaced the general one
            run()
        counts, calls = _count(run, OPERATIONS, INSTRUCTIONS)
    if (counted := _each(counts[OPERATIONS], calls)) is not None:
        return Calibration(judge(counted, executed), executed, counted, None)
    if counts[INSTRUCTIONS] is None:
        return Calibration("no hardware counters", executed, None, counts.reasons[INSTRUCTIONS])
    return Calibration("no floating-point event", executed, None, counts.reasons[OPERATIONS])


def measure(case: Case, calibration: Calibration) -> Rates | None:
    """Count the case under the current settings, apart from its timing and from NumPy's turns."""
    if calibration.verdict == "no hardware counters":
        return None
    run = Trial.of(*case.operands()).run
    _repeat(run)  # compiles what is not yet compiled
    counts, calls = _count(run, CYCLES, INSTRUCTIONS, *[OPERATIONS] * calibration.trusted)
    operations, instructions, cycles = (counts.get(name) for name in (OPERATIONS, INSTRUCTIONS, CYCLES))
    return Rates(
        operations=_each(operations, calls),
        instructions=_each(instructions, calls),
        cycles=_each(cycles, calls),
        operations_per_cycle=operations / cycles if operations is not None and cycles else None,
        instructions_per_cycle=instructions / cycles if instructions is not None and cycles else None,
        scaled=counts.scaled,
        reasons=counts.reasons,
    )


def _repeat(run: Callable[[], object]) -> int:
    calls, deadline = 0, time.perf_counter() + _SECONDS
    while not calls or time.perf_counter() < deadline:
        run()
        calls += 1
    return calls


def _count(run: Callable[[], object], *names: str) -> tuple[Counts, int]:
    timing.wait_for_quiet()  # every thread is counted, NumPy's spinning ones too
    with counters(*names) as counts:
        calls = _repeat(run)
    return counts, calls


def _each(total: int | None, calls: int) -> int | None:
    return None if total is None else round(total / calls)
