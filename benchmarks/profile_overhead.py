"""What a profile costs, and how much of a call's wall time its parts account for.

    python benchmarks/profile_overhead.py                # on against off, and the parts against a clock of our own
    python benchmarks/profile_overhead.py --off OLD/src  # off, against a copy of the source that has no marks

A cost is the median ratio of many short batches that take turns, since a microsecond in a hundred drowns in drift.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np

import tilewright as tw

MOST_SECONDS = 5e-6  # that a profile may add to a short call
MOST_COST, LEAST_PARTS, LONG_CALL = 0.02, 0.95, 100e-6
BATCH = 0.02  # seconds


@tw.stencil
def heat(new, old):
    new[0, 0] = 0.25 * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1])


def calls(n, side):
    """Products of n x n matrices, and stencils on grids of this side."""
    random = np.random.default_rng(0).standard_normal
    a, b, c, u, v = random((n, n)), random((n, n)), np.empty((n, n)), random((side, side)), np.empty((side, side))
    half = u[: side // 2, : side // 2].copy()
    assert tw.verify(a, b, tw.matmul(a, b))
    return {
        f"matmul {n}": lambda: tw.matmul(a, b),
        f"gemm {n}": lambda: tw.gemm(a, b, c),
        f"@ {n}": lambda: a @ b,
        f"dot {n}": lambda: np.dot(a, b),
        f"heat {side}": lambda: heat(v, u),
        f"iterate {side // 2}": lambda: heat.iterate(half, steps=5),
    }


def seconds(run, count):
    began = time.perf_counter()
    for _ in range(count):
        run()
    return (time.perf_counter() - began) / count


def wall_time(run):
    began = time.perf_counter()
    _result = run()  # To free it is no part of the call.
    return time.perf_counter() - began


def warm(run):
    """Returns the time of a call, once any fitted kernel has been compiled."""
    run()
    seconds(run, int(0.2 / seconds(run, 3)) + 1)
    return seconds(run, 5)


def measure(name, run, budget):
    once = warm(run)
    count, profile, times, wall = int(BATCH / once) + 1, tw.profile(), {False: [], True: []}, 0
    for turn in range(max(int(budget / (2 * count * once)), 10)):
        for on in (turn % 2 == 0, turn % 2 == 1):
            began = time.perf_counter()
            with profile if on else nullcontext():
                wall += on * sum(wall_time(run) for _ in range(count))
            times[on].append((time.perf_counter() - began) / count)
    off = statistics.median(times[False])
    cost = statistics.median(on / off for on, off in zip(times[True], times[False], strict=True)) - 1
    parts = sum(sum(site.parts.values()) for site in profile.sites) / wall
    misses = [what for what, missed in (("cost", cost >= MOST_COST), ("parts", parts < LEAST_PARTS)) if missed]
    if off < LONG_CALL:
        misses = ["cost"] * (cost * off > MOST_SECONDS)
    verdict = "missed: " + ", ".join(misses) if misses else "met"
    print(f"{name:22}{off * 1e6:10.1f}{cost * off * 1e6:10.2f}{cost:8.1%}{parts:8.1%}  {verdict}", flush=True)


def profiling_on(device, budget):
    print(f"{device:22}{'off, us':>10}{'cost, us':>10}{'cost':>8}{'parts':>8}")
    with tw.accelerate() if device == "cpu" else tw.config(device=device):
        for n, side in ((4, 16), (220, 1100), (640, 2000)):
            for name, run in calls(n, side).items():
                if device == "cpu" or not name.startswith(("@", "dot")):
                    measure(name, run, budget)


def least_times():
    with tw.accelerate():
        return {name: warm(run) and min(seconds(run, 200) for _ in range(100)) for name, run in calls(4, 16).items()}


def profiling_off(old):
    sources, found = (old, Path(tw.__file__).parents[1]), ([], [])
    for _ in range(5):
        for source, results in zip(sources, found, strict=True):
            command, variables = [sys.executable, __file__, "--least"], os.environ | {"PYTHONPATH": str(source)}
            results.append(json.loads(subprocess.check_output(command, env=variables)))
    print(f"{'ns, over 5 processes':22}{'without marks':>16}{'with':>16}")
    for name in found[0][0]:
        spans = ([result[name] * 1e9 for result in results] for results in found)
        print(f"{name:22}" + "".join(f"{f'{min(span):.0f} to {max(span):.0f}':>16}" for span in spans))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each case")
    parser.add_argument("--off", type=Path, metavar="SOURCE")
    parser.add_argument("--least", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.least:
        print(json.dumps(least_times()))
    elif options.off:
        profiling_off(options.off)
    else:
        profiling_on(options.device, options.seconds)
