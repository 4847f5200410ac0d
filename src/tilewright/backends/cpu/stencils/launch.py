"""Choose the kernel and the plan for some arrays, and enter the generated code."""

import ctypes
import functools
import itertools
import math
import operator
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright import settings
from tilewright.backends.cpu.stencils import memory, plan
from tilewright.backends.cpu.stencils.access import Spacing
from tilewright.backends.cpu.stencils.driver import Axis, Program, take_steps
from tilewright.backends.cpu.stencils.kernel import LOOPS, Kernel, update_box
from tilewright.backends.expression import IDENTITIES, Form
from tilewright.machine import cores
from tilewright.machine.processor import this_processor
from tilewright.measure.events import phase

_TUPLE_HEAD = tuple.__basicsize__  # the addresses of the items follow
_BRIEF_UPDATES = 100_000  # getting the GIL back can take far longer than these

Strides = tuple[tuple[int, ...], ...]


@functools.cache
def _entry() -> Callable[..., None]:
    pointers = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    return ctypes.PYFUNCTYPE(None, *pointers, *[ctypes.c_int64] * 3)(take_steps.address())


def _axis_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """From the longest stride to the shortest. An axis that goes nowhere comes first."""
    return tuple(sorted(range(len(shape)), key=lambda axis: -((shape[axis] > 1) * abs(strides[axis]) or math.inf)))


def _kernel(form: Form, shape: tuple[int, ...], strides: Strides, isa: str | None, evolving: bool) -> Kernel:
    order = _axis_order(shape, strides[len(form.inputs) if form.outputs else 0])
    kernel, along = Kernel(form, this_processor().instruction_set(isa), order, (), evolving), order[-1]
    is_long = form.modes[along] in ("interior", "constant", "nearest") or shape[along] > max(form.reach[along])

    def spacing(dtype: str, stride: int) -> Spacing:
        dense = is_long and stride == np.dtype(dtype).itemsize
        return Spacing.DENSE if dense else Spacing.GENERAL if stride else Spacing.REPEATED

    return replace(kernel, spacings=tuple(map(spacing, kernel.dtypes, (each[along] for each in strides))))


def _gains_by_prefetching(kernel: Kernel, shape: tuple[int, ...], strides: Strides) -> bool:
    """Whether the arrays are large, and little of what lies just beyond their rows is someone else's."""
    if len(shape) == 1:  # the hardware does as well
        return False
    (across, along), ahead = kernel.order[-2:], plan.TUNING.ahead_bytes
    rows = [(shape[along] * abs(each[along]), abs(each[across])) for each in strides if each[along]]
    is_large = math.prod(shape) * np.dtype(kernel.dtypes[-1]).itemsize >= plan.TUNING.far_bytes
    return is_large and all(min(apart - length, ahead) <= length // 8 for length, apart in rows)


class Launch:
    """A kernel and a plan, ready for any arrays of one shape and strides."""

    def __init__(self, kernel: Kernel, shape: tuple[int, ...], threads: int, levels: int, steps: int) -> None:
        form, axes = kernel.form, dict(zip(LOOPS[len(shape)], kernel.order, strict=True))

        def by_loop(values: Sequence[Any], missing: Any) -> tuple[Any, ...]:
            return tuple(values[axes[loop]] if loop in axes else missing for loop in range(3))

        problem = plan.StencilProblem(
            shape=by_loop(shape, 1),
            reach=by_loop(list(map(max, form.reach)), 0),
            lanes=kernel.lanes,
            vector_bytes=kernel.isa.vector_bytes,
            point_bytes=sum(np.dtype(dtype).itemsize for dtype in kernel.dtypes),
            threads=threads,
            l2_bytes=this_processor().l2_bytes,
        )
        chosen = (
            plan.evolution_plan(problem, steps, plan.TUNING) if steps > 1 else plan.sweep_plan(problem, plan.TUNING)
        )
        self.kernel, self.plan = replace(kernel, looks_ahead=chosen.looks_ahead), chosen
        wraps = [mode == "wrap" for mode in by_loop(form.modes, "")]
        rows = zip(problem.shape, chosen.zones, (1, 1, kernel.lanes), chosen.tile, chosen.skew, wraps, strict=True)
        self._program = Program.layout(
            *(
                Axis.layout(length, zones, grain, zones - 1 + wrap if skew and zones > 1 else 0, tile, skew, wrap)
                for length, zones, grain, tile, skew, wrap in rows
            ),
            depth=chosen.depth,
            threads=chosen.threads,
            releases_gil=math.prod(shape) * steps > _BRIEF_UPDATES,
            kernel=update_box.address(self.kernel),
            lanes=kernel.lanes,
            arrays=len(kernel.dtypes),
            levels=levels,
            reductions=len(form.reductions),
        )
        self.address, self._enter = ctypes.addressof(self._program), _entry()
        self._pack = struct.Struct(f"{form.scalars}d").pack
        self.reduces = [kind for kind, _ in form.reductions]
        self.new_partials = ctypes.c_double * (math.prod(chosen.zones) * len(self.reduces))

    def __call__(
        self, arrays: tuple[np.ndarray, ...], scalars: Sequence[float], step: int, age: int = 0, steps: int = 1
    ) -> tuple[float, ...]:
        partials = self.new_partials() if self.reduces else None
        self._enter(self.address, id(arrays) + _TUPLE_HEAD, self._pack(*scalars), partials, step, age, steps)
        return () if partials is None else self.combined(partials)

    def combined(self, partials: Any) -> tuple[float, ...]:
        """The reductions, from each zone's."""
        count = len(self.reduces)
        return tuple([_combined(kind, partials[number::count]) for number, kind in enumerate(self.reduces)])


def _combined(kind: str, partials: list[float]) -> float:
    if kind == "sum":
        return sum(partials)
    return math.nan if any(map(math.isnan, partials)) else max(partials) if kind == "max" else min(partials)


@functools.lru_cache(512)
@phase("compile")
def _cached_launch(
    form: Form,
    shape: tuple[int, ...],
    strides: Strides,
    isa: str | None,
    threads: int,
    levels: int,
    steps: int,
    may_stream: bool,
) -> Callable[..., tuple[float, ...]]:
    if 0 in shape:
        return lambda *_: tuple(IDENTITIES[kind] for kind, _ in form.reductions)
    kernel = _kernel(form, shape, strides, isa, levels > 0)
    if may_stream and len(form.outputs) == 1 and not form.reductions and kernel.spacings[-1] is Spacing.DENSE:
        kernel = replace(kernel, streams=shape[kernel.order[-1]] >= plan.TUNING.streamed_row)
    if steps == 1 and _gains_by_prefetching(kernel, shape, strides):
        kernel = replace(kernel, ahead=plan.TUNING.ahead_bytes)
    return Launch(kernel, shape, threads, levels, steps)


def launch_for(
    form: Form, arrays: Sequence[np.ndarray], levels: int = 0, steps: int = 1
) -> Callable[..., tuple[float, ...]]:
    """What runs the form on arrays like these, under the current settings."""
    chosen, strides = settings.current(), tuple([array.strides for array in arrays])
    threads = cores.threads_for(chosen)
    is_large = steps == 1 and arrays[-1].nbytes >= plan.TUNING.streamed_bytes
    may_stream = is_large and not any(array is arrays[-1] for array in arrays[:-1])
    return _cached_launch(form, arrays[0].shape, strides, chosen.isa, threads, levels, steps, may_stream)


def sweep(
    form: Form, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], scalars: Sequence[float], step: int
) -> tuple[float, ...]:
    arrays = (*inputs, *outputs)
    return launch_for(form, arrays)(arrays, scalars, step)


@functools.lru_cache(512)
def _without_reductions(form: Form) -> Form:
    return replace(form, reductions=())


class _Rotation:
    """Which array plays which part in each step. They are numbered: the given grids, the buffers, the fixed arrays.

    The first steps read the given grids where they lie. The new grids go round `levels + 1` sets of buffers.
    """

    def __init__(self, form: Form, shape: tuple[int, ...], given: Strides) -> None:
        self._fields, self._given = fields, count = len(form.outputs), len(given)
        self.levels = count // fields
        order = _axis_order(shape, given[0]) if all(given[0]) else range(len(shape))
        dense = [math.prod(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape))]
        self.layouts = [
            (dtype, tuple(stride * dtype.itemsize for stride in dense), math.prod(shape) * dtype.itemsize)
            for dtype in map(np.dtype, form.inputs[:fields] * (self.levels + 1))
        ]
        # A grid that is laid out unlike the buffers needs another kernel, and so single steps.
        self.odd_steps = 0 if given == tuple(strides for _, strides, _ in self.layouts[:count]) else self.levels
        fixed = range(2 * count + fields, len(form.inputs) + count + fields)
        steps = ((*self.grids(age), *fixed, *self.grids(age + 1)[:fields]) for age in range(2 * self.levels + 1))
        self.arrange = operator.itemgetter(*itertools.chain(*steps))

    def grids(self, age: int) -> list[int]:
        """The grids, newest first, after `age` steps."""
        numbers: list[int] = []
        fields = self._fields
        for made in range(age - 1, age - 1 - self.levels, -1):
            first = (-1 - made) * fields if made < 0 else self._given + made % (self.levels + 1) * fields
            numbers += range(first, first + fields)
        return numbers


_rotation = functools.lru_cache(512)(_Rotation)


class Evolution:
    """The `grids` are its own buffers, so it can `resume` from what the caller has since written there."""

    def __init__(
        self, form: Form, grids: Sequence[np.ndarray], fixed: Sequence[np.ndarray], scalars: Sequence[float]
    ) -> None:
        self._form, self._scalars, self._age, self._given = form, scalars, 0, len(grids)
        self._rotation = _rotation(form, grids[0].shape, tuple([grid.strides for grid in grids]))
        self._arrays = (*grids, *memory.new_grids(grids[0].shape, self._rotation.layouts), *fixed)

    def advance(self, first_step: int, steps: int) -> tuple[float, ...]:
        reductions: tuple[float, ...] = ()
        arrays = self.arranged()
        while steps:
            run, count = self.next_launch(arrays, self._age, steps)
            reductions = run(arrays, self._scalars, first_step, self._age, count)
            first_step, self._age, steps = first_step + count, self._age + count, steps - count
        return reductions

    def arranged(self) -> tuple[np.ndarray, ...]:
        """The arrays of each step in turn, until they repeat."""
        return self._rotation.arrange(self._arrays)  # type: ignore[no-any-return]

    def next_launch(
        self, arrays: Sequence[np.ndarray], age: int, steps: int
    ) -> tuple[Callable[..., tuple[float, ...]], int]:
        """What runs after `age` steps with `steps` to go, and how many it takes.

        Only the last step reduces. It is a sweep of its own, so that its sums have the bits of a single call's.
        """
        form, rotation = self._form, self._rotation
        each = len(form.inputs) + len(form.outputs)
        count = 1 if age < rotation.odd_steps else max(steps - bool(form.reductions), 1)
        typical = arrays[min(age, rotation.levels) * each :][:each]
        return launch_for(form if count == steps else _without_reductions(form), typical, rotation.levels, count), count

    def grids(self) -> list[np.ndarray]:
        numbers = self._rotation.grids(self._age)
        return [self._arrays[number].copy("K") if number < self._given else self._arrays[number] for number in numbers]

    def resume(self, scalars: Sequence[float]) -> None:
        self._scalars = scalars
