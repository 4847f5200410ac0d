"""Compile a form's kernel once, and run it on the current GPU and stream."""

import functools
import hashlib
import inspect
import linecache
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from tilewright.backends.cuda import profiling
from tilewright.backends.cuda.stencils.grids import Grid
from tilewright.backends.cuda.stencils.plan import CudaStencilPlan, Shape, plan
from tilewright.backends.cuda.stencils.source import source
from tilewright.backends.expression import IDENTITIES, Form
from tilewright.backends.offload.streaming import Slab
from tilewright.measure.events import launched, phase
from tilewright.measure.launches import announce

# Each operation rounds once and keeps subnormals, as in NumPy. So the bits do not depend on the tile.
OPTIONS = {"enable_fp_fusion": False, "enable_reflect_ftz": False}
# PyTorch's reductions propagate NaN, and take the parts in the same order in every run.
_FINISH: dict[str, Any] = {"sum": torch.sum, "max": torch.amax, "min": torch.amin}


@functools.lru_cache(maxsize=256)
def kernel(form: Form, planned: CudaStencilPlan) -> Any:
    """Triton compiles it at the first launch, and never again: no argument's value is specialised on."""
    text = source(form, planned)
    filename = f"<tilewright stencil {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)  # Triton reads the source.
    module: dict[str, Any] = {"__name__": __name__}
    exec(compile(text, filename, "exec"), module)
    made = triton.jit(module["sweep"], do_not_specialize=list(inspect.signature(module["sweep"]).parameters))
    profiling.mark_compiles(made)
    return made


class _Launch(NamedTuple):
    kernel: Any
    programs: int
    warps: int
    geometry: tuple[int, ...]
    plan: CudaStencilPlan


@functools.lru_cache(maxsize=1024)
@phase("compile")
def _prepare(form: Form, shape: Shape, strides: tuple[Shape, ...], rows: range | None) -> _Launch | None:
    """All that depends on the layout alone, or None if there is no point to update."""
    region = form.region(shape) if rows is None else (rows, *form.region(shape)[1:])
    if not all(region):
        return None
    planned = plan(form, shape, strides)
    tiles = [-(-region[axis].stop // length) for axis, length in zip(planned.axes, planned.tile.shape, strict=True)]
    geometry: list[int] = []
    for axis, count in zip(planned.axes, tiles, strict=True):
        geometry += [shape[axis], region[axis].start, region[axis].stop, count, *(each[axis] for each in strides)]
    return _Launch(kernel(form, planned), math.prod(tiles), planned.tile.warps, tuple(geometry), planned)


def sweep(form: Form, grids: Sequence[Grid], like: Grid, scalars: Sequence[float], step: int) -> tuple[float, ...]:
    """Only a form with reductions waits for the kernel."""
    return finish(form, start(form, grids, like, scalars, step, None))


def start(
    form: Form, grids: Sequence[Grid], like: Grid, scalars: Sequence[float], step: int, slab: Slab | None
) -> Tensor | None:
    """Begin a sweep of `grids`, the inputs and then the outputs, which have the shape and the GPU of `like`.

    They are whole grids, or hold one `slab` of each. Returns the parts of the reductions, for `finish`.
    """
    launch = _prepare(form, like.shape, tuple([grid.strides for grid in grids]), slab.updated if slab else None)
    if launch is None:
        return None
    announce("kernel", (launch, like.memory.device))
    count = len(form.reductions)
    parts = like.memory.new_empty((count, launch.programs), dtype=torch.float64) if count else None
    launched(launch.programs, 32 * launch.warps)
    launch.kernel[(launch.programs,)](
        *[grid.address for grid in grids],
        0 if parts is None else parts.data_ptr(),
        *struct.unpack(f"{len(scalars)}q", struct.pack(f"{len(scalars)}d", *scalars)),
        step,
        slab.held.start if slab else 0,
        *launch.geometry,
        num_warps=launch.warps,
        **OPTIONS,
    )
    return parts


def finish(form: Form, parts: Tensor | None) -> tuple[float, ...]:
    """The reductions, from a row of parts for each, or from none."""
    if parts is None:
        return tuple([IDENTITIES[kind] for kind, _ in form.reductions])
    totals = [_FINISH[kind](row) for (kind, _), row in zip(form.reductions, parts, strict=True)]
    return tuple([total.item() for total in totals])
