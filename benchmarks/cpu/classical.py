"""Classical arithmetic beside NumPy and AOCL, and what tilewright costs to start.

For AVX2, run `TILEWRIGHT_ISA=avx2 OPENBLAS_CORETYPE=Haswell python benchmarks/cpu/classical.py sizes`.
"""

import itertools
import statistics
import subprocess
import sys

import numpy as np
from harness import WITHOUT_CACHE, describe, main, mean_target, normal, random, seconds, speed_up, target

import tilewright as tw


def compare(dtype, count, shape, transposed=""):
    a, b = normal(dtype, *shape, transposed)
    with tw.config(arithmetic="classical"):
        return speed_up(describe(a, b, count), seconds(a, b, count, rounds=3 if np.prod(shape) > 1e11 else 5))


def sizes():
    """Powers of two, and shapes that are drawn afresh in every run."""
    ratios = []
    for dtype, count in itertools.product("fd", (1, 2)):
        ratios += [compare(dtype, count, (n, n, n)) for n in (256, 1024, 4096)]
        for transposed in ("", "a", "b", "ab"):
            ratios.append(compare(dtype, count, [int(2 ** random.uniform(8, 13)) for _ in "mkn"], transposed))
    ratios.append(compare("f", 2, (8192, 8192, 8192)))
    mean_target("classical, sides 256 to 8192", ratios, 1.0, least=0.95)


def small():
    for count in (1, 2):
        target(f"175x225 @ 225x150 float64 on {count}", compare("d", count, (175, 225, 150)), 1.15)


def _in_new_process(setup, statement):
    """The median seconds that the statement takes, and the most that it adds to the peak memory."""
    program = f"""
import re, time, numpy as np
{setup}
peak = lambda: int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
before, start = peak(), time.perf_counter()
{statement}
print(time.perf_counter() - start, (peak() - before) / 1024)"""
    runs = [subprocess.check_output([sys.executable, "-c", program], env=WITHOUT_CACHE).split() for _ in range(5)]
    return statistics.median(float(run[0]) for run in runs), max(float(run[1]) for run in runs)


def start_up():
    target("import", _in_new_process("", "import tilewright")[0], 0.15, " s", at_most=True)
    for side in (100, 1001):
        setup = f"import tilewright as tw; a = np.random.default_rng().standard_normal(({side}, {side}))"
        target(f"first product, n={side}", _in_new_process(setup, "tw.matmul(a, a)")[0], 0.5, " s", at_most=True)


def workspace():
    setup = """import tilewright as tw
a = np.random.default_rng().standard_normal((20000, 2200)); c = np.ones((20000, 2200))
tw.matmul(a[:256, :256], a[:256, :256])"""
    used = _in_new_process(setup, "with tw.config(threads=2): tw.matmul(a, a[:2200], c)")[1]
    target("workspace for each thread", used / 2, 64, " MiB", at_most=True)


if __name__ == "__main__":
    main(sizes, small, start_up, workspace)
