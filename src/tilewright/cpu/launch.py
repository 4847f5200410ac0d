"""Turn a plan into the record that generated code runs, compiling the kernels that it needs and no others."""

import ctypes
from typing import Any

from tilewright.cpu import findings, guard, strassen
from tilewright.cpu.classical import multiply_panels
from tilewright.cpu.driver import multiply_region
from tilewright.cpu.packing import pack
from tilewright.cpu.plan import Plan, Steps
from tilewright.cpu.records import Packing, Program
from tilewright.cpu.tiles import Panel
from tilewright.cpu.update import update
from tilewright.jit.system import CACHE_LINE


def _whole_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def _packing(plan: Plan, panel: Panel, lines: Steps) -> Any:
    order, header = lines.order(panel.size), findings.header_bytes(panel) if plan.form else CACHE_LINE
    return Packing.layout(
        copy=pack.address(panel, order, False),
        add=pack.address(panel, order, True) if plan.levels else None,
        panel_step=header + _whole_lines(plan.kc * panel.width * panel.size),
        header=header,
    )


def _kernel(plan: Plan, rows: int, columns: int) -> int:
    tile, part = plan.tile, plan.tile.covering(rows, columns)
    if not plan.form:
        return multiply_panels.address(tile, part)
    if part == tile:
        return guard.multiply_guarded.address(tile, plan.form)
    return guard.multiply_unpaired.address(tile, part)  # half a tile is too few accumulators to pair


def program(plan: Plan) -> Any:
    """A `Program.layout` for the plan."""
    problem, tile = plan.problem, plan.tile
    a, b = _packing(plan, tile.a, problem.a), _packing(plan, tile.b, problem.b.transposed)
    heights = min(problem.m, tile.mr), problem.m % tile.mr or tile.mr
    widths = min(problem.n, tile.nr), problem.n % tile.nr or tile.nr
    b_offset = tile.bytes
    a_offset = b_offset + plan.nc // tile.nr * b.panel_step
    packed_rows = plan.region_rows if plan.region_columns > plan.nc else plan.rows_at_once
    schedule, order = strassen.schedule(plan.levels), problem.c.order(tile.size)
    return Program.layout(
        shape=(problem.count, problem.m, problem.k, problem.n, problem.a, problem.b, problem.c),
        swapped=plan.swapped,
        accumulates=plan.accumulates,
        task=multiply_region.address(tile, order),
        tasks=plan.tasks,
        threads=plan.threads,
        batch=plan.batch,
        region_rows=plan.region_rows,
        region_columns=plan.region_columns,
        kc=plan.kc,
        nc=plan.nc,
        rows_at_once=plan.rows_at_once,
        schedule=ctypes.addressof(schedule),
        steps=len(schedule),
        a=a,
        b=b,
        kernels=tuple(_kernel(plan, rows, columns) for rows in heights for columns in widths),
        update_tile=update.address(tile, order, plan.levels > 0),
        b_offset=b_offset,
        a_offset=a_offset,
        workspace=a_offset + packed_rows // tile.mr * a.panel_step,
    )
