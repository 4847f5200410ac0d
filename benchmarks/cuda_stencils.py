"""One sweep of a stencil beside `torch.compile` and a plain copy of as many bytes, against the targets for an H100.

A sample is a run of calls that starts on an idle GPU and is timed by device events, so Python's time counts wherever
the GPU has to wait for it. The three alternate, and the medians are compared. `torch.compile` gets the same formula on
slices, compiled for the one shape, and may return a new array. The exit status is 1 if any result is wrong.
"""

# ruff: noqa: E402
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

# This directory's cuda.py would hide NVIDIA's package `cuda` from PyTorch.
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]

import torch
import triton

import tilewright as tw
from tilewright.backends.cuda.measuring import timed

ROUNDS, CALLS = 9, 20
COPY_TARGET, PEER_TARGET = 0.85, 1.0
PADDINGS = {"constant": "constant", "nearest": "replicate", "mirror": "reflect"}


# Each formula gives the new value at a point, and perhaps a term to sum.
def line(y, x):
    return x[0] + 0.5 * (y[-1] + y[1]), y[0] ** 2


def heat(u, _):
    return 0.25 * (u[-1, 0] + u[1, 0] + u[0, -1] + u[0, 1]), None


def seven(u, _):
    around = u[-1, 0, 0] + u[1, 0, 0] + u[0, -1, 0] + u[0, 1, 0] + u[0, 0, -1] + u[0, 0, 1]
    return 0.4 * u[0, 0, 0] + 0.1 * around, None


def nine(u, _):
    return sum([u[i, j] / 2 ** (2 + abs(i) + abs(j)) for i in (-1, 0, 1) for j in (-1, 0, 1)]), None


def star(u, _):
    return u[0, 0] + sum([0.1 / r * (u[-r, 0] + u[r, 0] + u[0, -r] + u[0, r]) for r in (1, 2, 3, 4)]), None


def box(u, _):
    return 0.037 * sum([u[i, j, k] for i in (-1, 0, 1) for j in (-1, 0, 1) for k in (-1, 0, 1)]), None


def diffusion(u, k):
    flux = k[0, 1] * (u[0, 1] - u[0, 0]) + k[0, 0] * (u[0, -1] + u[-1, 0] - 2 * u[0, 0]) + k[1, 0] * (u[1, 0] - u[0, 0])
    return u[0, 0] + 0.1 * flux, None


class Case(NamedTuple):
    name: str
    formula: Callable
    shape: tuple[int, ...]
    arrays: int = 2  # how many are read or written
    mode: str = "interior"
    radius: int = 1
    dtype: torch.dtype = torch.float32


CASES = [
    Case("3 points and a sum, 2^26", line, (2**26,), arrays=3),
    Case("heat, 8192^2", heat, (8192, 8192)),
    Case("7 points, 512^3", seven, (512, 512, 512)),
    Case("3 points and a sum, 2^29", line, (2**29,), arrays=3),
    Case("heat, float64, 8191x8193", heat, (8191, 8193), dtype=torch.float64),
    Case("heat, wrap, 8192^2", heat, (8192, 8192), mode="wrap"),
    Case("9 points, nearest, 8192^2", nine, (8192, 8192), mode="nearest"),
    Case("radius 4, 8192^2", star, (8192, 8192), radius=4),
    Case("coefficients, constant, 8192^2", diffusion, (8192, 8192), arrays=3, mode="constant"),
    Case("27 points, 512^3", box, (512, 512, 512)),
    Case("heat, 1024^2", heat, (1024, 1024)),
]


class Slices:
    """A tensor whose indices are offsets, and give the values at all the updated points."""

    def __init__(self, x, mode, radius):
        self.wraps, self.radius = mode == "wrap", radius
        self.x = torch.nn.functional.pad(x[None], [radius] * 2 * x.ndim, PADDINGS[mode])[0] if mode in PADDINGS else x

    def __getitem__(self, offsets):
        offsets, x, radius = offsets if isinstance(offsets, tuple) else (offsets,), self.x, self.radius
        for axis, offset in enumerate(offsets):
            if not self.wraps:
                x = x.narrow(axis, radius + offset, x.shape[axis] - 2 * radius)
            elif offset:
                x = x.roll(-offset, axis)
        return x


def as_stencil(case):
    formula, here = case.formula, (0,) * len(case.shape)

    @tw.stencil(mode=case.mode)
    def sweep(new, old, other):
        new[here], term = formula(old, other)
        return term

    return sweep


def on_slices(case):
    formula, mode, radius = case.formula, case.mode, case.radius

    def sweep(old, other):
        new, term = formula(Slices(old, mode, radius), Slices(other, mode, radius))
        return new, None if term is None else term.sum(dtype=torch.float64)

    return sweep


def operands(case):
    """(new, old, other). The sweep along a line is in place."""
    old, other = (torch.randn(case.shape, dtype=case.dtype, device="cuda") for _ in range(2))
    return other if case.formula is line else torch.full_like(old, math.nan), old, other


def seconds(*rivals):
    def sample(run):
        def calls():
            for _ in range(CALLS):
                run()

        return timed(calls)[0] / CALLS

    rounds = [[sample(run) for run in rivals] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def measure(case):
    """Whether the results are right, the bytes that must move, and the seconds for tilewright, the peer and a copy."""
    torch.compiler.reset()
    new, old, other = operands(case)
    sweep, compiled = as_stencil(case), torch.compile(on_slices(case), dynamic=False, fullgraph=True)

    def peer():
        values, total = compiled(old, other)
        return values, None if total is None else total.item()

    expected, exact = on_slices(case)(old, other)
    right = torch.allclose(peer()[0], expected, atol=1e-4)
    total = sweep(new, old, other)
    right &= torch.equal(Slices(new, case.mode, case.radius)[(0,) * new.ndim], expected)
    right &= total is None if exact is None else math.isclose(total, exact.item(), rel_tol=1e-13)
    moved = case.arrays * old.nbytes
    source, target = torch.randn(2, moved // 32 * 4, device="cuda")
    return right, moved, seconds(lambda: sweep(new, old, other), peer, lambda: target.copy_(source))


def main():
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA GPU")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}")
    print(f"Targets: {COPY_TARGET:.0%} of a copy's GB/s, and {PEER_TARGET} times the speed of torch.compile.")
    print(f"{'':32}{'us':>7}{'GB/s':>7}{'copy':>7}{'share':>7}{'':7}{'peer us':>8}{'speed':>7}")
    all_right = True
    for case in CASES:
        right, moved, (time, peer_time, copy_time) = measure(case)
        share, speed = copy_time / time, peer_time / time
        print(
            f"{case.name:32}{time * 1e6:7.0f}{moved / time / 1e9:7.0f}{moved / copy_time / 1e9:7.0f}{share:7.1%} "
            f"{'met' if share >= COPY_TARGET else 'missed':6}{peer_time * 1e6:8.0f}{speed:7.2f} "
            f"{'met' if speed >= PEER_TARGET else 'missed'}{'' if right else ' WRONG'}",
            flush=True,
        )
        all_right &= right
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
