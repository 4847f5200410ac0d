"""Stencils beside hand-fused parallel Numba and Devito. Needs `pip install numba devito` and a C compiler."""

import subprocess
import sys
import tracemalloc

import numba
import numpy as np
import stencil_peers as peers
from harness import main, random, target

import tilewright as tw
from tilewright.machine.cores import default_threads
from tilewright.measure.timing import time_in_turns
from tilewright.suite import stencil_bench as standard

THREADS = default_threads()
numba.set_num_threads(THREADS)


def nine_point(new, old):
    sides = old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1]
    new[0, 0] = 0.4 * old[0, 0] + 0.1 * sides + 0.05 * (old[-1, -1] + old[-1, 1] + old[1, -1] + old[1, 1])


def variable(new, old, c):
    u = old[0, 0]
    flux = c[-1, 0] * (old[-1, 0] - u) + c[0, -1] * (old[0, -1] - u)
    new[0, 0] = u + flux + c[0, 0] * (old[1, 0] + old[0, 1] - 2 * u)


def radius_4(new, now, before, c):
    total = 3 * peers.RADIUS_4[0] * now[0, 0, 0]
    for r in range(1, 5):
        around = now[-r, 0, 0] + now[r, 0, 0] + now[0, -r, 0] + now[0, r, 0] + now[0, 0, -r] + now[0, 0, r]
        total += peers.RADIUS_4[r] * around
    new[0, 0, 0] = 2 * now[0, 0, 0] - before[0, 0, 0] + c[0, 0, 0] * total


def medians(rivals, rounds):
    return {name: timing.median for name, timing in time_in_turns(rivals, rounds).items()}


def report(label, updates, times):
    """Print every rate, and return how many times faster we were than the fastest peer."""
    print(f"  {label}, Gpoint/s:", ", ".join(f"{name} {updates / time / 1e9:.2f}" for name, time in times.items()))
    return min(time for name, time in times.items() if name != "ours") / times["ours"]


def iterated(function, step, shape, wanted, dtype=np.float32, mode="interior", steps=50, radius=1, serial=None):
    """Every peer's whole grid must agree with ours."""
    levels, start = 1 + (function is radius_4), random.random(shape, dtype)
    fixed = {"c": random.random(shape, dtype) / 10} if function in (variable, radius_4) else {}
    problem, ours = (start, list(fixed.values()), steps, levels), tw.stencil(function, mode=mode)
    others = {"Numba": peers.with_numba(step, *problem)}
    if serial:
        others["Numba on one thread"] = peers.with_numba(serial, *problem)
    if mode == "interior":
        others["Devito"] = peers.with_devito(function, *problem, radius, THREADS)
    rivals = {"ours": lambda: ours.iterate(*[start] * levels, steps=steps, **fixed).grid}
    result = rivals["ours"]()
    for name, (run, afresh) in others.items():
        rivals[name] = run
        if not np.abs(afresh() - result).max() < 1e-4:
            sys.exit(f"WRONG RESULT: {function.__name__} differs from {name}'s")
    label = f"{function.__name__} {'x'.join(map(str, shape))} {start.dtype} {mode}, {steps} steps"
    target(label, report(label, start.size * steps, medians(rivals, 3 if start.size > 1e6 else 7)), wanted)


def sweep():
    x, y = random.random((2, 2**26), np.float32)
    ours = tw.stencil(standard.sweep)

    def with_numpy():
        x[1:-1] += 0.5 * (y[:-2] + y[2:])
        return (y[1:-1] ** 2).sum()

    if not standard.sweep_is_right(ours, x, y):
        sys.exit("WRONG RESULT from the sweep")
    rivals = {"ours": lambda: ours(x, y), "Numba": lambda: peers.sweep(x, y), "NumPy": with_numpy}
    streams = {"Numba's": lambda: peers.add(x, y), "our": lambda: standard.stream(x, y)}
    times = medians(rivals | streams, 9)
    target("one sweep, beside Numba", report("sweep 2^26", len(x), {name: times[name] for name in rivals}), 1.0)
    target("one sweep, beside NumPy", times["NumPy"] / times["ours"], 4)
    print("  GB/s of x += y:", ", ".join(f"{name} {3 * x.nbytes / times[name] / 1e9:.1f}" for name in streams))
    target("one sweep, of memory bandwidth", 100 * min(map(times.get, streams)) / times["ours"], 90, "%")


def heat2d():
    iterated(standard.heat2d, peers.heat2d, (8192, 8192), 2.5)


def heat3d():
    iterated(standard.heat3d, peers.heat3d, (512, 512, 512), 2)


def cached():
    for side in 64, 128, 256, 512, 1024:
        iterated(standard.heat2d, peers.heat2d, (side, side), 1.0, serial=peers.heat2d_serial)
    iterated(standard.heat3d, peers.heat3d, (64, 64, 64), 1.0)


def single_calls():
    ours = tw.stencil(standard.heat2d)
    for side in 64, 128, 256, 1024, 8192:
        new, theirs, old = np.repeat(random.random((1, side, side), np.float32), 3, axis=0)
        rivals = {"ours": lambda a=new, b=old: ours(a, b), "Numba": lambda a=theirs, b=old: peers.heat2d(a, b)}
        label = f"one call of heat2d {side}x{side}"
        target(label, report(label, old.size, medians(rivals, 7)), 1.0)
        if not np.allclose(new, theirs):
            sys.exit(f"WRONG RESULT from {label}")


def untuned():
    iterated(nine_point, peers.nine_point, (5000, 3001), 1.0, steps=20)
    iterated(variable, peers.variable, (2500, 3000), 1.0, np.float64, steps=20)
    iterated(radius_4, peers.radius_4, (300, 300, 300), 1.0, steps=20, radius=4)


def borders():
    for mode in "constant", "nearest", "reflect", "mirror", "wrap":
        iterated(standard.heat2d, peers.bordered(mode), (3000, 5001), 1.0, mode=mode, steps=20)


def costs():
    script = (
        "import time, numpy as np, tilewright as tw\n"
        "from tilewright.suite.stencil_bench import heat3d\n"
        "u, start = np.ones((64, 64, 64), np.float32), time.perf_counter()\n"
        "tw.stencil(heat3d).iterate(u, steps=50)\n"
        "print(time.perf_counter() - start)"
    )
    seconds = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(3)]
    target("first call in a new process", np.median(seconds), 0.3, " s", at_most=True)
    grid = random.random((4096, 4096), np.float32)
    tracemalloc.start()
    tw.stencil(standard.heat2d).iterate(grid, steps=50)
    grids = tracemalloc.get_traced_memory()[1] / grid.nbytes
    tracemalloc.stop()
    target("peak memory of iterate", round(grids, 1), 2, " grids", at_most=True)


if __name__ == "__main__":
    main(sweep, heat2d, heat3d, cached, single_calls, untuned, borders, costs)
