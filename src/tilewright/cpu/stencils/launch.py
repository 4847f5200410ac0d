"""The CPU's back end: choose the kernel and the plan for some arrays, and enter the generated code."""

import ctypes
import functools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright import dlpack, settings
from tilewright.cpu.stencils import plan
from tilewright.cpu.stencils.access import Spacing
from tilewright.cpu.stencils.driver import Axis, Program, take_steps
from tilewright.cpu.stencils.kernel import LOOPS, Kernel, update_box
from tilewright.expression import IDENTITIES, Form
from tilewright.jit.system import CACHE_LINE
from tilewright.machine import cores
from tilewright.machine.processor import this_processor

_PAGE = 4096
_STAGGER = 17 * CACHE_LINE  # a load waits for an earlier store at the same place in another page, so grids start apart
_BRIEF_UPDATES = 100_000  # getting the GIL back can take far longer than these

Strides = tuple[tuple[int, ...], ...]


def view(x: Any, writing: bool) -> np.ndarray:
    return x if type(x) is np.ndarray else np.asarray(dlpack.view(x, writing))


def footprint(array: np.ndarray) -> np.ndarray:
    return array


def copy(array: np.ndarray) -> np.ndarray:
    return array.copy("K")


@functools.cache
def _entry() -> Callable[..., None]:
    pointers = ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p, ctypes.c_void_p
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


class _Launch:
    """A kernel and a plan, ready for any arrays of one shape and strides."""

    def __init__(self, kernel: Kernel, shape: tuple[int, ...], threads: int, levels: int, steps: int) -> None:
        form, axes = kernel.form, dict(zip(LOOPS[len(shape)], kernel.order, strict=True))

        def by_loop(values: Sequence[Any], missing: Any) -> tuple[Any, ...]:
            return tuple(values[axes[loop]] if loop in axes else missing for loop in range(3))

        problem = plan.Problem(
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
            kernel=update_box.address(kernel),
            arrays=len(kernel.dtypes),
            levels=levels,
            reductions=len(form.reductions),
        )
        self._address, self._enter = ctypes.addressof(self._program), _entry()
        self._pack = struct.Struct(f"{form.scalars}d").pack
        self._kinds = [kind for kind, _ in form.reductions]
        self._partials = ctypes.c_double * (math.prod(chosen.zones) * len(self._kinds))

    def __call__(
        self, arrays: tuple[np.ndarray, ...], scalars: Sequence[float], step: int, age: int = 0, steps: int = 1
    ) -> tuple[float, ...]:
        partials, count = self._partials() if self._kinds else None, len(self._kinds)
        self._enter(self._address, arrays, self._pack(*scalars), partials, step, age, steps)
        if partials is None:
            return ()
        return tuple([_combined(kind, partials[number::count]) for number, kind in enumerate(self._kinds)])


def _combined(kind: str, partials: list[float]) -> float:
    if kind == "sum":
        return sum(partials)
    return math.nan if any(map(math.isnan, partials)) else max(partials) if kind == "max" else min(partials)


@functools.lru_cache(512)
def _cached_launch(
    form: Form, shape: tuple[int, ...], strides: Strides, isa: str | None, threads: int, levels: int, steps: int
) -> Callable[..., tuple[float, ...]]:
    if 0 in shape:
        return lambda *_: tuple(IDENTITIES[kind] for kind, _ in form.reductions)
    return _Launch(_kernel(form, shape, strides, isa, levels > 0), shape, threads, levels, steps)


forget = _cached_launch.cache_clear


def launch_for(
    form: Form, arrays: Sequence[np.ndarray], levels: int = 0, steps: int = 1
) -> Callable[..., tuple[float, ...]]:
    """What runs the form on arrays like these, under the current settings."""
    chosen, strides = settings.current(), tuple([array.strides for array in arrays])
    threads = chosen.threads or cores.default_threads()
    return _cached_launch(form, arrays[0].shape, strides, chosen.isa, threads, levels, steps)


def sweep(
    form: Form, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], scalars: Sequence[float], step: int
) -> tuple[float, ...]:
    arrays = (*inputs, *outputs)
    return launch_for(form, arrays)(arrays, scalars, step)


def _grid_like(model: np.ndarray, strides: Sequence[int], number: int) -> np.ndarray:
    """An empty grid that starts on a cache line. `strides` count elements."""
    memory = np.empty(model.nbytes + _PAGE, np.uint8)
    start = (number * _STAGGER - ctypes.addressof(ctypes.c_char.from_buffer(memory.data))) % _PAGE
    return np.ndarray(model.shape, model.dtype, memory, start, [stride * model.itemsize for stride in strides])


@functools.lru_cache(512)
def _dense_strides(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    order = _axis_order(shape, strides) if all(strides) else range(len(shape))
    return tuple(math.prod(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape)))


@functools.lru_cache(512)
def _without_reductions(form: Form) -> Form:
    return replace(form, reductions=())


class Evolution:
    """The first steps read the caller's grids where they lie. The new grids go round `levels + 1` sets of buffers."""

    def __init__(
        self, form: Form, grids: Sequence[np.ndarray], fixed: Sequence[np.ndarray], scalars: Sequence[float]
    ) -> None:
        self._form, self._scalars, self._age = form, scalars, 0
        fields = len(form.outputs)
        self._levels = levels = len(grids) // fields
        strides = _dense_strides(grids[0].shape, grids[0].strides)
        self._buffers = [_grid_like(grids[each % fields], strides, each) for each in range((levels + 1) * fields)]
        self._given = grids
        self._arrays = [
            (*self._grids_at(age), *fixed, *self._grids_at(age + 1)[:fields]) for age in range(2 * levels + 1)
        ]
        # A grid that is laid out unlike the buffers needs another kernel, and so single steps.
        is_alike = all(grid.strides == self._buffers[each % fields].strides for each, grid in enumerate(grids))
        self._odd_steps = 0 if is_alike else levels

    def _grids_at(self, age: int) -> list[np.ndarray]:
        """The grids, newest first, after `age` steps."""
        fields, grids = len(self._form.outputs), list[np.ndarray]()
        for made in range(age - 1, age - 1 - self._levels, -1):
            source, level = (self._given, -1 - made) if made < 0 else (self._buffers, made % (self._levels + 1))
            grids += source[level * fields : (level + 1) * fields]
        return grids

    def advance(self, first_step: int, steps: int) -> tuple[float, ...]:
        """Only the last step reduces. It is a sweep of its own, so that its sums have the bits of a single call's."""
        form, arrays, reductions = self._form, sum(self._arrays, ()), tuple[float, ...]()
        while steps:
            count = 1 if self._age < self._odd_steps else max(steps - bool(form.reductions), 1)
            typical = self._arrays[min(self._age, self._levels)]
            run = launch_for(form if count == steps else _without_reductions(form), typical, self._levels, count)
            reductions = run(arrays, self._scalars, first_step, self._age, count)
            first_step, self._age, steps = first_step + count, self._age + count, steps - count
        return reductions

    def grids(self) -> list[np.ndarray]:
        made = self._age * len(self._form.outputs)
        return [grid if number < made else copy(grid) for number, grid in enumerate(self._grids_at(self._age))]


evolve = Evolution
