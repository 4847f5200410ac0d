"""Guarded and fast arithmetic beside the faster of NumPy and AOCL. `chart` redraws docs/speed.svg."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
from harness import describe, main, mean_target, normal, random, seconds, speed_up, target

from tilewright.backends.cpu.packed.tile_counts import counting_paths
from tilewright.backends.cpu.peak import peak_workload
from tilewright.machine.processor import description, this_processor
from tilewright.measure.timing import time_in_turns

THREADS = 2


def against_all(a, b, count=THREADS, **ours):
    return seconds(a, b, count, rounds=3 if a.size * b.shape[1] > 2e10 else 5, allocating=True, **ours)


def _normal_and_uniform(cases):
    ratios = []
    for dtype, (n, count, kind) in itertools.product("fd", cases):
        a, b = normal(dtype, n, n, n) if kind == "normal" else random.random((2, n, n), dtype)
        ratios.append(speed_up(f"{describe(a, b, count)}, {kind}", against_all(a, b, count)))
    return ratios


def large():
    drawn = [int(2 ** random.uniform(10, 12)) for _ in range(2)]
    cases = [(1024, 1, "uniform"), (1024, 2, "normal"), (2048, 1, "normal"), (2048, 2, "uniform")]
    cases += [(drawn[0], 1, "uniform"), (drawn[1], 2, "normal"), (4096, 2, "uniform"), (8192, 2, "normal")]
    mean_target("guarded, 1024 to 8192", _normal_and_uniform(cases), 1.4, least=1.25)


def busy():
    """One core multiplies while another streams memory, as on a full server."""
    program = "import numpy as np; x = np.ones(2**26); print(flush=True)\nwhile True: x += 1"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as streaming:
        try:
            streaming.stdout.readline()
            ratios = _normal_and_uniform([(n, 1, "normal") for n in (1024, int(2 ** random.uniform(10, 12)), 4096)])
        finally:
            streaming.kill()
    mean_target("guarded, on one core of a busy machine", ratios, 1.35)


def medium():
    sides = [128, 256, 512, 1024, *(int(2 ** random.uniform(7, 10)) for _ in range(2))]
    cases = [(n, count, random.choice(["normal", "uniform"])) for n in sides for count in (1, 2)]
    mean_target("guarded, 128 to 1024", _normal_and_uniform(cases), 1.25, least=1.0)


def real_data(n=2048):
    x, w = normal("d", n, n, n)
    points, samples = random.standard_normal((n, 8)), random.standard_normal((2 * n, n))
    squares = (points**2).sum(1)
    mixed = x * 10 ** random.uniform(-3, 3, n)
    kinds = {
        "softmax rows": (np.exp(x) / np.exp(x).sum(1, keepdims=True), w),
        "covariance": (np.cov(samples, rowvar=False), w),
        "RBF kernel": (np.exp(-(squares[:, None] + squares - 2 * points.dot(points.T)) / 16), w),
        "ReLU outputs": (np.maximum(x, 0), w),
        "mixed units, X' @ Y": (mixed.T, w * 10 ** random.uniform(-3, 3, n)),
        "mixed units, X @ W": (mixed, w),
    }
    for dtype in ("float32", "float64"):
        ratios = {}
        for name, (a, b) in kinds.items():
            with counting_paths() as paths:
                times = against_all(a.astype(dtype), b.astype(dtype))
            ratios[name] = speed_up(f"{name}, {dtype}, {paths['paired']:.0%} paired", times)
        for name in ("softmax rows", "covariance", "RBF kernel", "ReLU outputs"):
            target(f"{name}, {dtype}", ratios[name], 1.25)


def whole_numbers():
    ratios = []
    for dtype, n in itertools.product("fd", (1024, int(2 ** random.uniform(10, 12)), 4096)):
        a, b = random.integers(-99, 100, (2, n, n)).astype(dtype)
        ratios.append(speed_up(describe(a, b, THREADS), against_all(a, b)))
    mean_target("whole numbers under 100, as floats", ratios, 2.5)


def failing():
    ratios = []
    for dtype, n in itertools.product("fd", (1024, 2048, 3000)):
        a, b = normal(dtype, n, n, n)
        kinds = {
            "whole numbers in A": (np.rint(9 * a), b),
            "sparse": (a * (random.random(a.shape) < 0.05), b),
            "log-normal": (np.exp(2 * a), np.exp(2 * b)),
        }
        for name, operands in kinds.items():
            times = seconds(*operands, THREADS, (), guarded={}, classical={"arithmetic": "classical"})
            ratios.append(times["classical"] / times["guarded"])
            print(f"  {describe(*operands, THREADS)}, {name}: {ratios[-1]:.2f}x classical")
    mean_target("data that fails the guard", ratios, 0.97)


def fast():
    for (n, wanted), dtype in itertools.product(((4096, 1.6), (8192, 1.85)), "fd"):
        a, b = normal(dtype, n, n, n)
        times = against_all(a, b, ours={"arithmetic": "fast"})
        target(f"fast, n={n}, {a.dtype}", speed_up(describe(a, b, THREADS), times), wanted)


def chart():
    import matplotlib.pyplot as plt

    sides = [256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192]
    ours = {"tilewright": {}, "tilewright, fast": {"arithmetic": "fast"}}
    plt.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    runs = [against_all(*normal("f", n, n, n), **ours) for n in sides]
    styles = {"tilewright": ("#c8331c", "-"), "tilewright, fast": ("#c8331c", ":")}
    styles |= {"NumPy": ("#2f6db5", "-"), "AOCL": ("#4d9461", "-")}
    for name, (colour, line) in styles.items():
        rates = [2 * n**3 / times[name] / 1e9 for n, times in zip(sides, runs, strict=True)]
        print(f"  {name:18}", *(f"{rate:5.0f}" for rate in rates))
        axes.plot(sides, rates, line, color=colour, marker=".", label=name)
    spin, operations, *_ = peak_workload(this_processor().instruction_set(None), np.dtype("f"), THREADS)
    peak = operations / min(time_in_turns({"peak": spin}, 7)["peak"].samples) / 1e9
    axes.axhline(peak, color="0.3", linestyle="--", linewidth=1, label=f"FMA peak, {peak:.0f}")
    axes.set(xscale="log", ylim=0, xlabel="n", ylabel="effective GFLOP/s")
    axes.set_title(f"n x n float32 product, {THREADS} cores of {description()}")
    axes.set_xticks(sides[::2], map(str, sides[::2]))
    axes.minorticks_off()
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(Path(__file__).parents[2] / "docs/speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(large, busy, medium, real_data, whole_numbers, failing, fast, chart)
