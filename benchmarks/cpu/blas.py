"""Compiled code's calls of BLAS under `accelerate()`. The section `estimators` needs scikit-learn."""

import ctypes
import functools
import itertools
import sys

import numpy as np
import scipy.linalg
from harness import aocl, main, mean_target, random, speed_up, target, threads

import tilewright as tw
from tilewright.measure.timing import time_in_turns

THREADS = 2


def in_turns(work, others=None, rounds=5):
    """The median seconds of `work` by itself, which is called NumPy's, and under `accelerate()`."""
    rivals = {"NumPy": work, "ours": work} | (others or {})
    with threads(THREADS, others or ()):
        timings = time_in_turns(rivals, rounds, inside={"ours": tw.accelerate})
    return {name: timing.median for name, timing in timings.items()}


def require_close(ours, theirs, what):
    if not np.linalg.norm(ours - theirs) <= 1000 * np.finfo(ours.dtype).eps * np.linalg.norm(theirs):
        sys.exit(f"WRONG RESULT from {what}")


def with_aocl(name, *arguments):
    """A call in Fortran's form, of letters, integers, scalars and arrays."""
    dtype = next(x.dtype for x in arguments if isinstance(x, np.ndarray))
    held = [np.asarray(x, {str: "S1", int: "i4"}.get(type(x), dtype)) for x in arguments]
    return functools.partial(getattr(aocl(), f"{name}_"), *(x.ctypes.data_as(ctypes.c_void_p) for x in held))


def _level3_case(name, letter, n):
    """Each rival starts from the same copy of B, so that repeating a solve does not let it grow."""
    dtype, routine = "fd"[letter == "d"], getattr(scipy.linalg.blas, letter + name)
    right, lower, turned = random.integers(2, size=3).tolist()
    a, b = (random.standard_normal((n, n), dtype).T for _ in "ab")
    a /= n
    a[np.diag_indices(n)] = 1 + random.random(n)
    c, options = np.zeros_like(b), ("UL"[lower], "NT"[turned])
    if name == "syrk":
        ours = functools.partial(routine, 1, b, 0, c, turned, lower, overwrite_c=True)
        theirs = with_aocl(letter + name, *options, n, n, 1.0, b, n, 0.0, c, n)
    else:
        solve = functools.partial(routine, 1, a, c, right, lower, turned, overwrite_b=True)
        solve_theirs = with_aocl(letter + name, "LR"[right], *options, "N", n, n, 1.0, a, n, c, n)
        ours, theirs = (lambda work=work: (np.copyto(c, b), work()) for work in (solve, solve_theirs))
    times = in_turns(ours, {"AOCL": theirs}, rounds=3)
    expected = (theirs(), c.copy())[1]
    c[...] = 0
    with tw.accelerate():
        ours()
    require_close(c, expected, name)
    return speed_up(f"{letter}{name} {n}, {'LR'[right]}{''.join(options)}", times)


def level3():
    for name in ("syrk", "trmm", "trsm"):
        sides = [int(random.uniform(low, high)) for low, high in itertools.pairwise((500, 1000, 2000, 4000))]
        mean_target(f"{name}, 500 to 4000", [_level3_case(name, x, n) for x in "sd" for n in sides], 1.3)


def spellings():
    ratios = []
    for n in (int(2 ** random.uniform(low, low + 1)) for low in (6, 7, 8, 10)):
        a, b = random.standard_normal((2, n, n))
        rivals = {"tw.matmul": functools.partial(tw.matmul, a, b), "ndarray.dot": functools.partial(a.dot, b)}
        rivals["scipy's dgemm"] = functools.partial(scipy.linalg.blas.dgemm, 1, b.T, a.T)
        with tw.accelerate():
            times = time_in_turns(rivals, 7)
            require_close(rivals["scipy's dgemm"]().T, a.dot(b), "dgemm")
        for name in list(rivals)[1:]:
            ratios.append(times["tw.matmul"].median / times[name].median)
            print(f"  {name}, {n}: {ratios[-1]:.2f}x tw.matmul")
    target("the slowest spelling beside tw.matmul", min(ratios), 0.95)


def estimators():
    from sklearn.cluster import KMeans
    from sklearn.neighbors import NearestNeighbors

    ratios = []
    for dtype, features in itertools.product("fd", (100, int(random.uniform(200, 800)))):
        x = random.standard_normal((20_000, features), dtype)
        means = KMeans(64, init=x[:64], n_init=1, max_iter=10)
        neighbours = NearestNeighbors(algorithm="brute").fit(x)
        for name, work in (
            ("KMeans", lambda x=x, means=means: means.fit(x).inertia_),
            ("neighbours", lambda x=x, neighbours=neighbours: neighbours.kneighbors(x[:1000] + 1)[0].sum()),
        ):
            ratios.append(speed_up(f"{name}, {features} features, {x.dtype}", in_turns(work, rounds=3)))
            with tw.accelerate():
                ours = work()
            if not np.isclose(ours, work(), rtol=1e-3):
                sys.exit(f"WRONG RESULT from {name}")
    mean_target("KMeans and neighbours", ratios, 1.25)


if __name__ == "__main__":
    main(level3, spellings, estimators)
