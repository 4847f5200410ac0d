"""What a program pays before it runs at full speed, in whole processes from an installed wheel."""

import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import main, target

from tilewright.measure.timing import time_rounds, timed

ROUNDS = 31
HOME = tempfile.TemporaryDirectory()
CACHE = Path(HOME.name, "cache")


@functools.cache
def programs():
    """The folder of `python` and `tilewright` in a new environment."""
    subprocess.check_call([sys.executable, "-m", "venv", home := Path(HOME.name, "environment")])
    subprocess.check_call([home / "bin/pip", "install", "-q", "--disable-pip-version-check", Path(__file__).parents[2]])
    return home / "bin"


def run(program, *command, cache=CACHE):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["TILEWRIGHT_CACHE"] = str(cache)
    return subprocess.check_output([programs() / command[0], *command[1:], "-c", program], env=variables)


def one_product():
    program = """
import numpy as np
a, b = np.random.default_rng().standard_normal((2, 600, 600))
assert np.allclose((a @ b).sum(), (a.sum(axis=0) * b.sum(axis=1)).sum())"""
    empty = Path(HOME.name, "empty")
    rivals = {
        "NumPy": functools.partial(run, program, "python"),
        "warm": functools.partial(run, program, "tilewright", "run"),
        "empty": functools.partial(run, program, "tilewright", "run", cache=empty),
    }
    rivals["warm"]()
    times = time_rounds(lambda: {name: timed(rivals[name])[0] for name in rivals}, ROUNDS, lambda: shutil.rmtree(empty))
    print(f"  one 600x600 product with NumPy takes {times['NumPy'].median:.3f} s")
    for cache, most in (("warm", 0.1), ("empty", 0.4)):
        extra = statistics.median(x - y for x, y in zip(times[cache].samples, times["NumPy"].samples, strict=True))
        target(f"under `run` with a cache that is {cache}, beyond that", 1000 * extra, 1000 * most, " ms", at_most=True)


def new_shapes():
    """The first set of shapes loads the kernels. Each product's arrays are touched first, as the second call's are."""
    program = """
import statistics, time, numpy as np, tilewright as tw
tw.accelerate()
random, clock = np.random.default_rng(), time.perf_counter
for shapes in np.split(np.unique(random.integers(9, 100, (3000, 3)), axis=0)[random.permutation(2800)], 2):
    extras = []
    for m, k, n in shapes:
        a, b, c = np.ones((m, k)), np.ones((k, n)), np.ones((m, n))
        times = clock(), np.matmul(a, b, c), clock(), np.matmul(a, b, c), clock()
        extras.append(2 * times[2] - times[0] - times[4])
        assert (c == k).all()
print(1e6 * statistics.median(extras))"""
    target("the first call of a new shape, beyond the second", float(run(program, "python")), 3, " us", at_most=True)


def stencil():
    program = """
import time, numpy as np, tilewright as tw
@tw.stencil
def heat(new, old):
    new[0, 0] = 0.25 * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1])
new, old, start = np.zeros((200, 200)), np.ones((200, 200)), time.perf_counter()
heat(new, old)
print(1000 * (time.perf_counter() - start))
assert new.sum() == 198**2"""
    cold, *warm = (float(run(program, "python")) for _ in range(10))
    print(f"  a stencil's first call with an empty cache takes {cold:.0f} ms")
    target("a stencil's first call with a warm cache", statistics.median(warm), 20, " ms", at_most=True)


if __name__ == "__main__":
    main(stencil, one_product, new_shapes)
