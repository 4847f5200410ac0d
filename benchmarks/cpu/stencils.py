"""Stencils beside hand-fused parallel Numba and Devito. Needs `pip install numba devito` and a C compiler."""

import subprocess
import sys
import textwrap
from functools import partial

import numba
import numpy as np
import stencil_peers as peers
from harness import WITHOUT_CACHE, main, random, target

import tilewright as tw
from tilewright.backends.cpu.stencils import memory
from tilewright.bench import of_stencils as standard
from tilewright.machine.cores import default_threads
from tilewright.measure.timing import time_in_turns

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
    """Print every rate, and return how many times faster we were than the faster of parallel Numba and Devito."""
    print(f"  {label}, Gpoint/s:", ", ".join(f"{name} {updates / time / 1e9:.2f}" for name, time in times.items()))
    return min(time for name, time in times.items() if name in ("Numba", "Devito")) / times["ours"]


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


def fresh_memory():
    """The first `iterate` of a size must get its pages from the system. Here the peer allocates its buffers too."""
    for function, step, shape in (
        (standard.heat2d, peers.heat2d, (8192,) * 2),
        (standard.heat3d, peers.heat3d, (512,) * 3),
    ):
        start, ours = random.random(shape, np.float32), tw.stencil(function)

        def run(ours=ours, start=start):
            ours.iterate(start, steps=50)
            memory._spare.clear()

        rivals = {"ours": run, "Numba": peers.with_numba(step, start, [], 50, 1)[1]}
        label = f"{function.__name__} in fresh memory"
        print(f"  {label}: {report(label, start.size * 50, medians(rivals, 3)):.2f}x")


def cached():
    for side in 64, 128, 256, 512, 1024:
        iterated(standard.heat2d, peers.heat2d, (side, side), 1.0, serial=peers.heat2d_serial)
    iterated(standard.heat3d, peers.heat3d, (64, 64, 64), 1.0)


def single_calls():
    cases = [(standard.heat2d, peers.heat2d, (side, side), 1) for side in (64, 128, 256, 1024, 8192)]
    cases += [(standard.heat3d, peers.heat3d, (400, 400, 400), 1), (standard.heat2d, peers.heat2d, (4000, 4000), 2)]
    for function, step, shape, gap in cases:
        new, theirs, old = np.repeat(random.random((1, *shape), np.float32), 3, axis=0)[..., ::gap]
        rivals = {"ours": partial(tw.stencil(function), new, old), "Numba": partial(step, theirs, old)}
        label = f"one call of {function.__name__} {'x'.join(map(str, old.shape))}" + ", strided" * (gap > 1)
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


def in_new_process(script):
    """The median of what three runs print."""
    imports = "import time, numpy as np, tilewright as tw\nfrom tilewright.bench.of_stencils import heat3d"
    command = [sys.executable, "-c", imports + textwrap.dedent(script)]
    return np.median([float(subprocess.check_output(command, env=WITHOUT_CACHE)) for _ in range(3)])


def costs():
    first_call = """
        u, start = np.ones((64, 64, 64), np.float32), time.perf_counter()
        tw.stencil(heat3d).iterate(u, steps=50)
        print(time.perf_counter() - start)
    """
    memory = """
        def peak():
            return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        tw.stencil(heat3d).iterate(np.ones((128, 128, 128), np.float32), steps=50)
        u = np.ones((512, 512, 512), np.float32)
        before = peak()
        tw.stencil(heat3d).iterate(u, steps=50)
        print((peak() - before) / u.nbytes)
    """
    target("first call in a new process", in_new_process(first_call), 0.3, " s", at_most=True)
    target("growth of peak memory in iterate", in_new_process(memory), 2, " grids", at_most=True)


if __name__ == "__main__":
    main(sweep, heat2d, heat3d, fresh_memory, cached, single_calls, untuned, borders, costs)
