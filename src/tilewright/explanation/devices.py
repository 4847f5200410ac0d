"""Calls on OpenCL and CUDA devices, in words. Each is made once, and its back end announces what it launches."""

import inspect
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilewright import settings
from tilewright.backends.cuda import plan as cuda_plan
from tilewright.backends.offload.contract import dtype_name
from tilewright.explanation import cpu, forms, stand_ins
from tilewright.explanation.report import Bound, Copy, Explanation, Guard
from tilewright.measure.display import counted
from tilewright.measure.launches import Heard, listening
from tilewright.measure.shapes import Shape, spell
from tilewright.stencils.work import Iteration, Sweep

_GPU_BALANCE = cuda_plan.SGEMM_FLOPS / cuda_plan.SURVEY_BYTES_PER_SECOND  # an H100's stands for any GPU's
_OPENCL_KERNELS = {
    "Dots": ("dots", "too small or thin for tiles, or short of local memory: a work-item takes one element"),
    "Rows": ("rows", "the result is one row, so a work-item adds up rows of b as they lie in memory"),
    "Packed": ("packed", "the device is a CPU, so one work-item packs panels of b and passes strips of a over them"),
    "Shared": ("shared tiles", "the device is no CPU, so a work-group shares blocks of a and b in local memory"),
}


def product(kind: str, heard: Heard) -> Explanation:
    if not heard["kernel"]:
        return Explanation("", kind, "nothing to compute", "the product has no terms")
    found = _PRODUCTS[kind](heard) if kind in _PRODUCTS else _in_general(kind, heard)
    notes = [f"the host's arrays go in blocks of {spell(block)} (stack, m, n, k)" for block in heard["block"]]
    return _with_traffic(replace(found, notes=[*found.notes, *notes]), heard)


def stencil(kind: str, work: Sweep | Iteration) -> Explanation:
    """One step shows the plan of all."""
    runner = work.runner
    with listening() as heard:
        if isinstance(work, Sweep):
            shape = work.inputs[0].shape if work.inputs else work.outputs[0].shape
            runner.sweep(work.form, work.inputs, list(map(_stand_in, work.outputs)), work.scalars, work.step)
        else:
            shape, evolution = work.grids[0].shape, runner.evolve(work.form, work.grids, work.fixed, work.scalars)
            evolution.advance(work.schedule.first_step, 1)
            evolution.grids()
    if kind not in _STENCILS:
        return _with_traffic(_in_general(kind, heard), heard)
    launch, device = heard["kernel"][0]
    found = _STENCILS[kind](launch, device, work, tuple(shape))
    names = [work.names[number] for number in (*work.traced.inputs, *work.traced.outputs)]
    notes = [f"the grids do not fit, so each sweep goes in {count} slabs" for count in heard["slabs"] if count > 1]
    if isinstance(work, Iteration):
        notes.append(f"each step is one sweep, and the copies are made {'in each' if notes else 'once'}")
    advice = list(forms.advice_on_strides(names, launch.plan.dense))
    plans = [each.plan for each, _ in heard["kernel"]]
    return _with_traffic(replace(found, notes=[*found.notes, *notes], advice=advice, plans=plans), heard)


def _in_general(kind: str, heard: Heard) -> Explanation:
    return Explanation("", kind, "the back end's own", "its plans have no description", plans=heard["kernel"])


def _stand_in(grid: Any) -> Any:
    if hasattr(grid, "backwards"):  # CUDA's view
        return type(grid)(stand_ins.moved(grid.memory)[0], grid.backwards)
    return stand_ins.moved(grid)[0]


def _with_traffic(found: Explanation, heard: Heard) -> Explanation:
    copies, advice, notes = list(_copies(heard)), list(found.advice), list(found.notes)
    if heard["upload"] or heard["download"]:
        advice.append("keep the arrays on the device between calls")
    if len(heard["kernel"]) > 1:
        notes.append(f"this is the first of {len(heard['kernel']):,} launches")
    return replace(found, copies=[*copies, *found.copies], notes=notes, advice=advice)


def _copies(heard: Heard) -> Iterator[Copy]:
    if sizes := heard["upload"]:
        yield Copy("upload", f"{counted(len(sizes), 'block')} to the device", sum(sizes))
    if sizes := heard["download"]:
        yield Copy("download", f"{counted(len(sizes), 'block')} back to the host", sum(sizes))
    for shape, source, target in heard["copy"]:
        what, size = f"{spell(tuple(shape))} {dtype_name(source)}", math.prod(shape) * target.itemsize
        if source == target:
            yield Copy("overlap", f"{what} goes through a buffer, for the output's overlap or strides", size)
        else:
            yield Copy("cast", f"{what} is cast to {dtype_name(target)} on the device", size)


def _cost(count: int, m: int, n: int, k: int, itemsize: int) -> tuple[int, int]:
    return 2 * count * m * n * k, count * (m * k + k * n + m * n) * itemsize


def _on_opencl(device: Any, cost: tuple[int, int], per_lane: int, lanes: int) -> tuple[str, Bound]:
    from tilewright.backends.opencl import runtime

    is_cpu = runtime.limits(device).is_cpu
    return f"opencl ({device.name})", cpu.bound(*cost, per_lane, lanes) if is_cpu else Bound(*cost, _GPU_BALANCE)


def _opencl_product(heard: Heard) -> Explanation:
    from tilewright.backends.opencl import kernels
    from tilewright.backends.opencl.plan import Dots, Rows

    plan, problem, device = heard["kernel"][0]
    tile = plan.tile
    name, bound = _on_opencl(device, _cost(*problem[:5]), 2, tile.lanes)
    found = Explanation(
        "",
        name,
        *_OPENCL_KERNELS[type(tile).__name__],
        lanes=tile.lanes,
        grid=(plan.groups, tile.group),
        bound=bound,
        notes=["it runs transposed, as b.T @ a.T"] * plan.transposed,
        plans=[each[0] for each in heard["kernel"]],
        sources={"opencl": partial(kernels.product, np.dtype(f"f{problem.itemsize}").name, tile)},
    )
    if isinstance(tile, Dots | Rows):
        return found
    copies = [Copy("packing", "blocks of the operands pass through local memory")]
    blocks = {"a group's part of the result": plan.block, "kc": tile.kc}
    return replace(found, tile=(tile.mr, tile.vectors * tile.lanes), blocks=blocks, copies=copies)


def _opencl_stencil(launch: Any, device: Any, work: Sweep | Iteration, shape: Shape) -> Explanation:
    plan = launch.plan
    name, bound = _on_opencl(device, forms.cost(work.form, shape), 1, plan.lanes)
    staged = [(work.names[work.traced.inputs[stage.input]], stage.bytes) for stage in plan.stages]
    return Explanation(
        "",
        name,
        "fused sweep",
        "the work-items of a group share a tile" if plan.items > 1 else "one work-item runs along a tile's rows",
        lanes=plan.lanes,
        tile=_by_axis(plan.tile, plan.axes),
        grid=(launch.groups, plan.items),
        copies=[Copy("staging", f"each tile of {x} goes to local memory with its halo", size) for x, size in staged],
        bound=bound,
        sources={"opencl": lambda: launch.source},
    )


def _cuda_product(heard: Heard) -> Explanation:
    plan, (*stack, m, n, k), dtype, device = heard["kernel"][0]
    bound = Bound(*_cost(math.prod(stack), m, n, k, dtype.itemsize), _GPU_BALANCE)
    found = Explanation(
        "", str(device), "cuBLAS", plan.reason, bound=bound, plans=[each[0] for each in heard["kernel"]]
    )
    if not (tiling := plan.tiling):
        is_classical = settings.current().arithmetic == "classical" and dtype_name(dtype) == "float32"
        return replace(found, advice=['arithmetic="guarded" may use the tensor cores'] * is_classical)
    refused = Counter(_refusal(a, b) for admitted, a, b in heard["verdict"] if not admitted)
    guard = Guard("matrices", len(heard["verdict"]) - refused.total(), dict(refused))
    if not guard.passed:
        why = "the guard refused the data" if refused else "the packed copies do not fit, or a graph is being recorded"
        return replace(found, why=why, guard=guard)
    from tilewright.backends.cuda import kernels

    return replace(
        found,
        algorithm="split into float16 halves",
        tile=(tiling.width, tiling.width),
        blocks={"kc": tiling.kc, "stages": tiling.stages, "band": tiling.band},
        grid=(math.ceil(m / tiling.width) * math.ceil(n / tiling.width), 32 * tiling.warps),
        copies=[Copy("packing", "a and b are surveyed, and packed as two float16 halves each")],
        guard=guard,
        sources={"triton": partial(inspect.getsource, kernels)},
    )


def _refusal(*surveys: Any) -> str:
    unusable = " and ".join(name for name, survey in zip("ab", surveys, strict=True) if not math.isfinite(survey.peak))
    if unusable:
        return f"whole numbers, short mantissas, or values that are not finite or near the range's ends in {unusable}"
    return "zeros or spread magnitudes let a few terms dominate their sum"


def _cuda_stencil(launch: Any, device: Any, work: Sweep | Iteration, shape: Shape) -> Explanation:
    from tilewright.backends.cuda.stencils.source import source

    plan = launch.plan
    return Explanation(
        "",
        str(device),
        "fused sweep",
        f"each thread updates {counted(math.prod(plan.tile.points), 'point')} of its program's tile",
        tile=_by_axis(plan.tile.shape, plan.axes),
        grid=(launch.programs, plan.tile.lanes),
        bound=Bound(*forms.cost(work.form, shape), _GPU_BALANCE),
        notes=["indices need 64 bits"] * plan.wide,
        sources={"triton": partial(source, work.form, plan)},
    )


def _by_axis(tile: Shape, axes: Shape) -> Shape:
    return tuple(side for _, side in sorted(zip(axes, tile, strict=True)))


# By the back end's name. One that is not listed still has its copies and its launches explained.
_PRODUCTS = {"cuda": _cuda_product, "opencl": _opencl_product}
_STENCILS = {"cuda": _cuda_stencil, "opencl": _opencl_stencil}
