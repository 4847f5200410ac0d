"""Time the three standard stencils on the CPU beside the memory's bandwidth, and verify them against NumPy's slices."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright import settings
from tilewright.bench.on_cpu import ROUNDS
from tilewright.bench.on_cpu import machine_summary as machine_summary
from tilewright.machine import cores
from tilewright.machine.memory_budget import require_memory
from tilewright.measure.timing import time_in_turns
from tilewright.stencils import stencil

_WINDOW = 8  # the side of each piece of an iterated grid that is verified


def sweep(x: Any, y: Any) -> Any:
    x[0] += 0.5 * (y[-1] + y[1])
    return y[0] ** 2


def heat2d(new: Any, old: Any) -> None:
    new[0, 0] = 0.25 * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1])


def heat3d(new: Any, old: Any) -> None:
    around = old[-1, 0, 0] + old[1, 0, 0] + old[0, -1, 0] + old[0, 1, 0] + old[0, 0, -1] + old[0, 0, 1]
    new[0, 0, 0] = 0.4 * old[0, 0, 0] + 0.1 * around


@stencil
def stream(x: Any, y: Any) -> None:
    """Reads two arrays and writes one, with next to no arithmetic."""
    x[0] += y[0]


_FUNCTIONS: dict[str, Callable[..., Any]] = {"sweep": sweep, "heat2d": heat2d, "heat3d": heat3d}
_SIZES = {"sweep": ((2**26,), 1), "heat2d": ((8192, 8192), 50), "heat3d": ((512, 512, 512), 50)}


@dataclass(frozen=True)
class StencilCase:
    name: str
    shape: tuple[int, ...]
    steps: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.name} {'x'.join(map(str, self.shape))} {self.dtype}, {self.steps} step{'s' * (self.steps > 1)}"

    @property
    def updates(self) -> int:
        return math.prod(side - 2 for side in self.shape) * self.steps

    def grid(self) -> np.ndarray:
        return np.random.default_rng().random(self.shape, np.dtype(self.dtype))


def cases(name: str, shape: Sequence[int], dtype: str | None) -> list[StencilCase]:
    """The named stencil, or "all", at its standard size unless a shape is given."""
    if name not in (*_SIZES, "all"):
        raise ValueError(f"--stencil must be {', '.join(_SIZES)} or all, not {name!r}")
    chosen = {each: size for each, size in _SIZES.items() if name in (each, "all")}
    for each, (standard, _) in chosen.items():
        if shape and (len(shape) != len(standard) or min(shape) < 3):
            raise ValueError(f"a shape for {each} is like {' '.join(map(str, standard))}, with sides of at least 3")
    return [
        StencilCase(each, tuple(shape or standard), steps, dtype or "float32")
        for each, (standard, steps) in chosen.items()
    ]


@dataclass(frozen=True)
class Result:
    case: StencilCase
    threads: int
    samples: tuple[float, ...]
    seconds: float  # the median
    spread: float
    gpoints: float  # billions of updates a second
    gbytes: float  # each step's reads and writes, counted once each
    effective: bool  # whether that counts traffic which the caches saved
    stream_gbytes: float  # of `x += y` on arrays of the same size
    verified: bool


class _Interior:
    """An array whose offsets give slices, so that NumPy runs a stencil of radius 1 on all its points at once."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def _slices(self, offsets: Any) -> tuple[slice, ...]:
        return tuple(slice(1 + offset, offset - 1 or None) for offset in np.atleast_1d(offsets))

    def __getitem__(self, offsets: Any) -> np.ndarray:
        return self._array[self._slices(offsets)]

    def __setitem__(self, offsets: Any, values: np.ndarray) -> None:
        self._array[self._slices(offsets)] = values


def sweep_is_right(run: Callable[[np.ndarray, np.ndarray], float], x: np.ndarray, y: np.ndarray) -> bool:
    expected = x.copy()
    total = sweep(_Interior(expected), _Interior(y)).sum(dtype=np.float64)
    return math.isclose(run(x, y), total, rel_tol=1e-10) and np.array_equal(x, expected)


def steps_are_right(function: Callable[..., Any], start: np.ndarray, steps: int, end: np.ndarray) -> bool:
    """Whether windows at the corners, the centre and random places have NumPy's bits.

    A window depends only on the points within `steps` of it, so NumPy need not do the whole grid.
    """
    last = [max(side - _WINDOW, 0) for side in start.shape]
    corners = {*itertools.product(*((0, each) for each in last)), tuple(each // 2 for each in last)}
    corners |= {tuple(np.random.default_rng().integers(last, endpoint=True)) for _ in range(3)}
    for corner in corners:
        old = start[tuple(slice(max(each - steps, 0), each + _WINDOW + steps) for each in corner)].copy()
        new = old.copy()
        for _ in range(steps):
            function(_Interior(new), _Interior(old))
            old, new = new, old
        expected = old[tuple(slice(min(each, steps), min(each, steps) + _WINDOW) for each in corner)]
        if not np.array_equal(end[tuple(slice(each, each + _WINDOW) for each in corner)], expected):
            return False
    return True


def measure(case: StencilCase, after_round: Callable[[], object] = lambda: None) -> Result:
    """Run the case under the current settings."""
    points, size = math.prod(case.shape), np.dtype(case.dtype).itemsize
    require_memory(5 * points * size, case)
    function, x, y = _FUNCTIONS[case.name], case.grid(), case.grid()
    ours = stencil(function)

    def run() -> Any:
        return ours(x, y) if function is sweep else ours.iterate(y, steps=case.steps).grid

    timings = time_in_turns({"ours": run, "stream": lambda: stream(x.ravel(), y.ravel())}, ROUNDS, after_round)
    rate = case.updates / timings["ours"].median / 1e9
    return Result(
        case=case,
        threads=cores.threads_for(settings.current()),
        samples=timings["ours"].samples,
        seconds=timings["ours"].median,
        spread=timings["ours"].spread,
        gpoints=rate,
        gbytes=rate * size * (3 if function is sweep else 2),
        effective=case.steps > 1,
        stream_gbytes=3 * points * size / timings["stream"].median / 1e9,
        verified=sweep_is_right(ours, x, y) if function is sweep else steps_are_right(function, y, case.steps, run()),
    )
