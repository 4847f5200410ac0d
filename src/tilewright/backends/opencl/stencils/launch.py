"""Run a form's kernel on PyOpenCL's arrays, after their events, and add it to those."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from tilewright.backends.expression import Form
from tilewright.backends.offload.stencils import reductions
from tilewright.backends.offload.stencils.layout import Shape
from tilewright.backends.offload.streaming import Slab
from tilewright.backends.opencl import runtime
from tilewright.backends.opencl.launch import Chain, enqueue
from tilewright.backends.opencl.limits import Limits
from tilewright.backends.opencl.stencils import formula
from tilewright.backends.opencl.stencils.plan import OpenclStencilPlan, plan
from tilewright.backends.opencl.stencils.source import source
from tilewright.backends.opencl.views import View
from tilewright.measure.events import phase
from tilewright.measure.launches import announce


class _Launch(NamedTuple):
    plan: OpenclStencilPlan
    source: str
    groups: int
    geometry: list[int]


@functools.lru_cache(maxsize=1024)
@phase("compile")
def _prepare(
    form: Form, shape: Shape, strides: tuple[Shape, ...], region: tuple[range, ...], limits: Limits
) -> _Launch:
    planned = plan(form, shape, strides, limits)
    tiles = [-(-region[axis].stop // length) for axis, length in zip(planned.axes, planned.tile, strict=True)]
    geometry: list[int] = []
    for axis, count in zip(planned.axes, tiles, strict=True):
        geometry += [shape[axis], region[axis].start, region[axis].stop, count, *(each[axis] for each in strides)]
    return _Launch(planned, source(form, planned), math.prod(tiles), geometry)


def start(
    queue: cl.CommandQueue,
    form: Form,
    grids: Sequence[Array],
    scalars: Sequence[float],
    step: int,
    slab: Slab | None = None,
) -> reductions.Pending:
    """Begin a sweep of the inputs and then the outputs, which are whole grids or hold one `slab` of each."""
    shape, limits = grids[0].shape, runtime.limits(queue.device)
    region = (slab.updated, *form.region(shape)[1:]) if slab else form.region(shape)
    if not all(region):
        return lambda: reductions.finish(form, [()] * len(form.reductions))
    while True:
        launch = _prepare(form, shape, tuple(map(_strides, grids)), region, limits)
        kernel = runtime.kernel(queue, launch.source, "sweep")
        # A kernel that needs many registers allows fewer work-items than its device does.
        allowed = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, queue.device)
        if launch.plan.items <= allowed:
            break
        limits = replace(limits, work_group=allowed)

    announce("kernel", (launch, queue.device))
    totals = launch.plan.totals
    parts = [total.empty(launch.groups) for total in totals]
    buffers = [cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, part.nbytes) for part in parts]
    offsets = (x.offset // x.dtype.itemsize for x in grids)
    geometry = np.array([*offsets, slab.held.start if slab else 0, *launch.geometry], np.int64)
    arguments = [*(x.base_data for x in grids), *buffers, *formula.of(form).arguments(scalars, step), geometry]
    event = enqueue(queue, kernel, launch.groups, launch.plan.items, arguments, [e for x in grids for e in x.events])
    _note(event, grids)

    def finish() -> tuple[float, ...]:
        for part, buffer in zip(parts, buffers, strict=True):
            cl.enqueue_copy(queue, part, buffer, wait_for=[event])
        return reductions.finish(form, [total.read(part) for total, part in zip(totals, parts, strict=True)])

    return finish if totals else tuple


def copy(queue: cl.CommandQueue, x: Array) -> Array:
    """A contiguous copy. PyOpenCL's own takes only contiguous arrays."""
    result = Array(queue, x.shape, x.dtype, "C" if x.flags.c_contiguous or not x.flags.f_contiguous else "F")
    if not x.size:
        return result
    if x.flags.forc and isinstance(x.base_data, cl.MemoryObjectHolder):
        to, start = cast(cl.Buffer, result.base_data), cast(cl.Buffer, x.base_data)
        event = cl.enqueue_copy(queue, to, start, src_offset=x.offset, byte_count=x.nbytes, wait_for=x.events)
        queue.flush()
        _note(event, [x, result])
        return result
    chain, bits = Chain(queue, x.events), np.dtype(f"u{x.dtype.itemsize}")  # which need no float64
    views = (View.of(y if result.flags.c_contiguous else y.T) for y in (x, result))
    chain.copy(*(replace(view, dtype=bits, shape=(1, *view.shape), strides=(0, *view.strides)) for view in views))
    _note(chain.events[-1], [x, result])
    return result


def _strides(x: Array) -> Shape:
    return tuple([step // x.dtype.itemsize for step in x.strides])


def _note(event: cl.Event, arrays: Sequence[Array]) -> None:
    """Arrays that are only read get the event too, so that a later write on another queue waits for it."""
    for x in {id(x.events): x for x in arrays}.values():
        x.add_event(event)
