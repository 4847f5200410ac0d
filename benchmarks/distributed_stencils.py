"""Stencils on ranks of one thread each, beside one process with as many threads.

mpiexec -n 2 python benchmarks/distributed_stencils.py [words that the rows' names must hold]
"""

import statistics
import sys
import time

import numpy as np

import tilewright as tw
from tilewright import distributed

TARGET = "2-D heat, 8192x8192, 50 steps", 0.85
ROUNDS, SAMPLE_SECONDS = 5, 0.05
world = distributed.world


@tw.stencil
def step(x, y):
    x[0] += 0.5 * (y[-1] + y[1])
    return y[0] ** 2


def heat(new, old):
    new[0, 0] = 0.25 * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1])


@tw.stencil
def jacobi(new, old):
    heat(new, old)
    return tw.max(abs(new[0, 0] - old[0, 0]))


@tw.stencil
def heat3(new, old):
    faces = old[-1, 0, 0] + old[1, 0, 0] + old[0, -1, 0] + old[0, 1, 0] + old[0, 0, -1] + old[0, 0, 1]
    new[0, 0, 0] = 0.25 * old[0, 0, 0] + 0.125 * faces


heat2, torus = tw.stencil(heat), tw.stencil(heat, mode="wrap")
ROWS = [  # a name, the stencil, the shape, and `iterate`'s keywords or None for a single call
    ("2-D heat", heat2, (8192, 8192), {"steps": 50}),
    ("2-D heat, wrapped", torus, (8192, 8192), {"steps": 50}),
    ("2-D heat, cut between columns", heat2, (5000, 9001), {"steps": 100}),
    ("Jacobi with tol", jacobi, (4096, 4096), {"steps": 200, "tol": 0}),
    ("3-D heat", heat3, (512, 512, 512), {"steps": 50}),
    ("3-D heat", heat3, (200, 200, 200), {"steps": 50}),
    ("2-D heat", heat2, (1024, 1024), {"steps": 500}),
    ("2-D heat", heat2, (256, 256), {"steps": 500}),
    ("sweep and sum", step, (2**26,), None),
    ("2-D heat", heat2, (8192, 8192), None),
    ("2-D heat", heat2, (1024, 1024), None),
    ("2-D heat", heat2, (64, 64), None),
]


def seconds(run, calls):
    """The mean time of a call, on the slowest rank."""
    world.share(None)
    began = time.perf_counter()
    for _ in range(calls):
        run()
    return max(world.share(time.perf_counter() - began)) / calls


def compare(stencil, shape, keywords):
    """The median times of the ranks and of the threads, taken in turns, once their grids are seen to be equal."""
    random = np.random.default_rng()
    wholes = [random.random(shape, np.float32) if world.rank == 0 else None for _ in range(1 if keywords else 2)]
    spread = list(map(distributed.scatter, wholes))

    def run(arrays, threads):
        with tw.config(threads=threads):
            if keywords:
                return stencil.iterate(*arrays, **keywords).grid
            stencil(*arrays)
            return arrays[0]

    rivals = [lambda: run(spread, 1), lambda: run(wholes, world.size) if world.rank == 0 else None]
    if not world.share(np.array_equal(rivals[0]().gather(), rivals[1]()))[0]:
        sys.exit("WRONG RESULT")
    calls = [1 + int(SAMPLE_SECONDS / seconds(rival, 1)) for rival in rivals]
    samples = [[], []]
    for _ in range(ROUNDS):
        for rival, count, times in zip(rivals, calls, samples, strict=True):
            seconds(rival, 1)  # Rank 0 keeps spare memory for only one of the two.
            times.append(seconds(rival, count))
    return map(statistics.median, samples)


def main():
    missed = False
    for name, stencil, shape, keywords in ROWS:
        label = f"{name}, {'x'.join(map(str, shape))}, " + (f"{keywords['steps']} steps" if keywords else "one call")
        if all(word in label for word in sys.argv[1:]):
            ranks, threads = compare(stencil, shape, keywords)
            line = f"{label:56} ranks {ranks * 1e3:9.3f} ms  threads {threads * 1e3:9.3f} ms  {threads / ranks:5.0%}"
            if label == TARGET[0]:
                missed = threads / ranks < TARGET[1]
                line += f"  target {TARGET[1]:.0%}: {'MISSED' if missed else 'met'}"
            if world.rank == 0:
                print(line, flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
