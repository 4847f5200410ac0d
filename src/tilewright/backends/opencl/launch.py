"""Enqueue products and copies of views: fold the stacks, cut a deep k into parts, and follow the plan."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from tilewright.backends.offload.contract import dtype_name
from tilewright.backends.opencl import kernels, plan, runtime
from tilewright.backends.opencl.limits import Limits
from tilewright.backends.opencl.views import View
from tilewright.machine.devices import DeviceError
from tilewright.measure.events import launched
from tilewright.measure.launches import announce
from tilewright.measure.shapes import Shape, spell


class Chain:
    """Kernels on one queue, each waiting for the last, so that the queue may be out of order."""

    def __init__(self, queue: cl.CommandQueue, after: Sequence[cl.Event] = ()) -> None:
        self.queue, self.after, self.limits = queue, list(after), runtime.limits(queue.device)
        self.events: list[cl.Event] = []
        self.plans: list[plan.OpenclProductPlan] = []

    def check(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        """Refuse an array that the device cannot hold."""
        device, limit = self.queue.device, self.limits.allocation_bytes
        if dtype == np.float64 and not self.limits.float64:
            raise DeviceError(f"the OpenCL device {device.name} has no float64: use float32, or another device")
        if math.prod(shape) * dtype.itemsize > limit:
            raise MemoryError(f"{spell(shape)} {dtype} exceeds the largest allocation on {device.name}, {limit} bytes")

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> View:
        self.check(shape, dtype)
        return View.empty(self.queue.context, shape, dtype)

    def copy(self, source: View, target: View) -> View:
        """Convert the elements of one view into another of its shape, which is returned."""
        if 0 not in target.shape:
            announce("copy", (target.shape, source.dtype, target.dtype))
            kernel = runtime.kernel(self.queue, kernels.conversion(source.dtype.name, target.dtype.name), "convert")
            group = min(plan.DOTS_GROUP, self.limits.work_items[0], self._group_limit(kernel, self.limits))
            for x, y in _stacks(source, target):
                self._run(kernel, -(-math.prod(y.shape) // group), group, (x, y), y.shape)
        return target

    def multiply(self, a: View, b: View, c: View, alpha: float, beta: float) -> None:
        """c = alpha * a @ b + beta * c for stacks that broadcast to c's. They have one dtype, and c overlaps none."""
        if 0 in c.shape:
            return
        a, b = a.broadcast(c.shape[:-2]), b.broadcast(c.shape[:-2])
        if alpha == 0 or a.shape[-1] == 0:
            alpha, a, b = 0, _part(a, 0, 0), _part(b.transposed, 0, 0).transposed
        k = a.shape[-1]
        if (depth := plan.part_depth(k, math.prod(c.shape) * c.dtype.itemsize, self.limits)) < k:
            return self._multiply_in_parts(a, b, c, alpha, beta, depth)
        for x, y, z in _stacks(a, b, c):
            self._multiply_stack(*_one_tall_matrix(x, y, z), alpha, beta)

    def _multiply_in_parts(self, a: View, b: View, c: View, alpha: float, beta: float, depth: int) -> None:
        """The parts of k become one more axis of the stack. Adding them up is a product too, with a row of ones."""
        whole, rest = divmod(a.shape[-1], depth)
        parts = self.empty((whole + min(rest, 1), *c.shape), c.dtype)
        for first, count, length in ((0, whole, depth), (whole, min(rest, 1), rest)):
            x, y = (_part(x, first * depth, length) for x in (a, b.transposed))
            x, y = (v.with_axes((count, *v.shape), (depth * v.strides[-1], *v.strides)) for v in (x, y))
            target = parts.with_axes((count, *c.shape), parts.strides, first * parts.strides[0])
            self.multiply(x, y.transposed, target, 1, 0)
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        one = cl.Buffer(self.queue.context, flags, hostbuf=np.ones(1, c.dtype))
        (count, *rows, n), (step, *row_steps, _) = parts.shape, parts.strides
        self.multiply(
            View(one, c.dtype, (1, count), (0, 0)),
            parts.with_axes((*rows, count, n), (*row_steps, step, 1)),
            c.with_axes((*rows, 1, n), (*c.strides[:-1], 0, c.strides[-1])),
            alpha,
            beta,
        )

    def _multiply_stack(self, a: View, b: View, c: View, alpha: float, beta: float) -> None:
        (count, m, n), k, limits = c.shape, a.shape[-1], self.limits
        problem = plan.Problem(count, m, n, k, c.dtype.itemsize, *map(_by_columns, (a, b, c)))
        while True:  # A built kernel may allow a smaller group than the device does.
            chosen = plan.plan(problem, limits)
            kernel = runtime.kernel(self.queue, kernels.product(dtype_name(c.dtype), chosen.tile), "product")
            if (allowed := self._group_limit(kernel, limits)) >= chosen.tile.group:
                break
            limits = dataclasses.replace(limits, work_group=allowed)
        self.plans.append(chosen)
        announce("kernel", (chosen, problem, self.queue.device))
        if chosen.transposed:
            a, b, c = b.transposed, a.transposed, c.transposed
        sizes, factors = (*c.shape, k, *chosen.block), np.array((alpha, beta), c.dtype)
        self._run(kernel, chosen.groups, chosen.tile.group, (a, b, c), sizes, factors)

    def _group_limit(self, kernel: cl.Kernel, limits: Limits) -> int:
        own: int = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.queue.device)
        return min(own, limits.work_group)

    def _run(
        self, kernel: cl.Kernel, groups: int, group: int, stacks: Sequence[View], sizes: Shape, *rest: Any
    ) -> None:
        geometry = np.array([*(n for x in stacks for n in (x.offset, *x.strides)), *sizes], np.int64)
        arguments = (*(x.memory for x in stacks), geometry, *rest)
        self.after = [enqueue(self.queue, kernel, groups, group, arguments, self.after)]
        self.events += self.after


def enqueue(
    queue: cl.CommandQueue, kernel: cl.Kernel, groups: int, group: int, arguments: Sequence[Any], after: list[cl.Event]
) -> cl.Event:
    for index, value in enumerate(arguments):
        kernel.set_arg(index, value)
    event = cl.enqueue_nd_range_kernel(queue, kernel, (groups * group,), (group,), None, after)
    queue.flush()  # Without this, another queue that waits for the event may wait for ever.
    launched(groups, group)
    return event


def _by_columns(x: View) -> bool:
    rows, columns = x.shape[-2:]
    return columns == 1 or (rows > 1 and abs(x.strides[-2]) < abs(x.strides[-1]))


def _part(x: View, start: int, length: int) -> View:
    """Some of the columns."""
    return x.with_axes((*x.shape[:-1], length), x.strides, start * x.strides[-1])


def _stacks(*views: View) -> Iterator[list[View]]:
    """Views with one stack of any axes, as few stacks of one axis. Axes that step evenly in every view merge."""
    axes = [(1, (0,) * len(views))]
    for axis, length in enumerate(views[0].shape[:-2]):
        steps = tuple(x.strides[axis] for x in views)
        if axes[-1][1] == tuple(length * step for step in steps):
            length *= axes.pop()[0]
        if length > 1 or not axes:
            axes.append((length, steps))
    *outer, (count, steps) = sorted(axes)
    for index in itertools.product(*(range(length) for length, _ in outer)):
        skips = [sum(i * axis[1][n] for i, axis in zip(index, outer, strict=True)) for n in range(len(views))]
        yield [
            x.with_axes((count, *x.shape[-2:]), (step, *x.strides[-2:]), skip)
            for x, step, skip in zip(views, steps, skips, strict=True)
        ]


def _one_tall_matrix(a: View, b: View, c: View) -> tuple[View, View, View]:
    """If the stack shares one b, and the rows of a and c run on evenly from matrix to matrix, it is one product."""
    count, m, _ = c.shape
    if count > 1 and b.strides[0] == 0 and (m == 1 or all(x.strides[0] == m * x.strides[1] for x in (a, c))):
        a, c = (x.with_axes((1, count * m, x.shape[2]), (0, x.strides[0] // m, x.strides[2])) for x in (a, c))
        b = b.with_axes((1, *b.shape[1:]), b.strides)
    return a, b, c
