"""The stencils of `stencils.py` as their users would write them in Numba and in Devito.

Both may reorder and fuse arithmetic, and both get their buffers ready-made, while tilewright's time includes its own.
A peer is a pair of calls: one that runs the steps, and one that starts afresh, runs them and returns the newest grid.
"""

import os

import numba
import numpy as np
from numba import prange

os.environ.setdefault("DEVITO_LANGUAGE", "openmp")
os.environ.setdefault("DEVITO_LOGGING", "ERROR")
import devito

fused = numba.njit(parallel=True, fastmath=True)
f32 = np.float32
RADIUS_4 = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)


@fused
def sweep(x, y):
    total, size = 0.0, 65536
    for block in prange((len(x) - 2 + size - 1) // size):
        out, near = x[block * size + 1 :], y[block * size : (block + 1) * size + 2]
        part = f32(0)
        for i in range(len(near) - 2):
            out[i] += f32(0.5) * (near[i] + near[i + 2])
            part += near[i + 1] * near[i + 1]
        total += part
    return total


@fused
def add(x, y):
    for i in prange(len(x)):
        x[i] += y[i]


def _heat2d(new, old):
    for i in prange(old.shape[0] - 2):
        for j in range(old.shape[1] - 2):
            new[i + 1, j + 1] = f32(0.25) * (old[i, j + 1] + old[i + 2, j + 1] + old[i + 1, j] + old[i + 1, j + 2])


heat2d, heat2d_serial = fused(_heat2d), numba.njit(fastmath=True)(_heat2d)


@fused
def heat3d(new, old):
    for i in prange(old.shape[0] - 2):
        for j in range(old.shape[1] - 2):
            out, row = new[i + 1, j + 1], old[i + 1, j + 1]
            a, b, c, d = old[i, j + 1], old[i + 2, j + 1], old[i + 1, j], old[i + 1, j + 2]
            for k in range(len(row) - 2):
                around = a[k + 1] + b[k + 1] + c[k + 1] + d[k + 1] + row[k] + row[k + 2]
                out[k + 1] = f32(0.4) * row[k + 1] + f32(0.1) * around


@fused
def nine_point(new, old):
    for i in prange(old.shape[0] - 2):
        out, up, row, down = new[i + 1], old[i], old[i + 1], old[i + 2]
        for j in range(len(row) - 2):
            sides, corners = up[j + 1] + down[j + 1] + row[j] + row[j + 2], up[j] + up[j + 2] + down[j] + down[j + 2]
            out[j + 1] = f32(0.4) * row[j + 1] + f32(0.1) * sides + f32(0.05) * corners


@fused
def variable(new, old, c):
    for i in prange(old.shape[0] - 2):
        out, up, row, down = new[i + 1], old[i], old[i + 1], old[i + 2]
        above, level = c[i], c[i + 1]
        for j in range(len(row) - 2):
            u = row[j + 1]
            flux = above[j + 1] * (up[j + 1] - u) + level[j] * (row[j] - u)
            out[j + 1] = u + flux + level[j + 1] * (down[j + 1] + row[j + 2] - 2 * u)


@fused
def radius_4(new, now, before, c):
    for p in prange(now.shape[0] - 8):
        for q in range(now.shape[1] - 8):
            i, j = p + 4, q + 4
            for k in range(now.shape[2] - 8):
                total = f32(3 * RADIUS_4[0]) * now[i, j, k + 4]
                for r in range(1, 5):
                    across = now[p + 4 - r, j, k + 4] + now[i + r, j, k + 4] + now[i, q + 4 - r, k + 4]
                    along = now[i, j + r, k + 4] + now[i, j, np.uint64(k + 4 - r)] + now[i, j, np.uint64(k + 4 + r)]
                    total += f32(RADIUS_4[r]) * (across + along)
                new[i, j, k + 4] = f32(2) * now[i, j, k + 4] - before[i, j, k + 4] + c[i, j, k + 4] * total


def bordered(mode):
    """2-D heat with a border mode: a plain inner loop, and the ends of each row apart."""
    # The row or column that stands for -1, and the one for n, counted from the end.
    low, high = {"wrap": (-1, 0), "mirror": (1, -2)}.get(mode, (0, -1))
    constant = mode == "constant"

    @fused
    def step(new, old):
        rows, n = old.shape
        zeros = np.zeros(n, f32)
        for i in prange(rows):
            out, row = new[i], old[i]
            up = old[np.int64(i) - 1] if i > 0 else zeros if constant else old[low]
            down = old[np.int64(i) + 1] if i < rows - 1 else zeros if constant else old[high]
            out[0] = f32(0.25) * (up[0] + down[0] + (f32(0) if constant else row[low]) + row[1])
            for j in range(n - 2):
                out[j + 1] = f32(0.25) * (up[j + 1] + down[j + 1] + row[j] + row[j + 2])
            out[-1] = f32(0.25) * (up[-1] + down[-1] + row[-2] + (f32(0) if constant else row[high]))

    return step


def with_numba(step, start, fixed, steps, levels):
    """The loop over the steps is compiled too."""

    @numba.njit
    def one_level(new, old, *fixed):
        for _ in range(steps):
            step(new, old, *fixed)
            new, old = old, new
        return old

    @numba.njit
    def two_levels(new, now, before, *fixed):
        for _ in range(steps):
            step(new, now, before, *fixed)
            new, now, before = before, new, now
        return now

    run, buffers = (one_level, two_levels)[levels - 1], [start.copy() for _ in range(levels + 1)]
    return lambda: run(*buffers, *fixed), lambda: run(*(start.copy() for _ in buffers), *fixed)


class _Symbols:
    """Lets a stencil's own function write Devito's equation."""

    def __init__(self, function, *time):
        self.function, self.time = function, time

    def __getitem__(self, offsets):
        axes = self.function.grid.dimensions
        return self.function[(*self.time, *(axis + offset for axis, offset in zip(axes, offsets, strict=True)))]

    def __setitem__(self, offsets, value):
        self.equation = devito.Eq(self[offsets], value)


def with_devito(function, start, fixed, steps, levels, radius, threads):
    grid = devito.Grid(start.shape, dtype=start.dtype.type)
    u = devito.TimeFunction(name="u", grid=grid, space_order=2 * radius, time_order=levels)
    coefficients = [devito.Function(name=f"c{i}", grid=grid, space_order=2 * radius) for i in range(len(fixed))]
    for coefficient, values in zip(coefficients, fixed, strict=True):
        coefficient.data[:] = values
    new, *others = (_Symbols(u, grid.stepping_dim + 1 - level) for level in range(levels + 1))
    function(new, *others, *map(_Symbols, coefficients))
    operator, bounds = devito.Operator(new.equation), {"time_m": 1, "time_M": steps, "nthreads": threads}
    for axis, length in zip(grid.dimensions, start.shape, strict=True):
        bounds |= {f"{axis.name}_m": radius, f"{axis.name}_M": length - 1 - radius}

    def afresh():
        u.data[:] = start
        operator.apply(**bounds)
        return np.asarray(u.data[(steps + 1) % (levels + 1)])

    return lambda: operator.apply(**bounds), afresh
