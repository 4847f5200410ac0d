"""`tw.linalg` beside the best of NumPy, SciPy, PyTorch and AOCL's libflame, and `np.linalg` under `accelerate()`.

Every rival starts from the same row-major arrays, leaves them as they are, and makes its own result.
"""

import ctypes
import functools
import itertools
import sys
import warnings
from pathlib import Path

import harness
import numpy as np
import scipy.linalg
from harness import main, mean_target, random, threads

import tilewright as tw
from tilewright.measure.residuals import backward_error
from tilewright.measure.timing import time_in_turns

THREADS = 2
FACTORISING, ALL = ("solve", "inv", "cholesky", "qr"), ("solve", "inv", "det", "slogdet", "cholesky", "qr")
EVERY_PEER = ("NumPy", "SciPy", "PyTorch", "AOCL")


def with_numpy(function, *operands):
    return functools.partial(getattr(np.linalg, function), *operands)


def with_torch(function, *operands):
    import torch

    return functools.partial(getattr(torch.linalg, function), *map(torch.from_numpy, operands))


def with_scipy(function, *operands):
    """Its quickest spelling of each. It loops over a stack in Python for the functions that give None."""
    a, linalg = operands[0], scipy.linalg
    if function == "solve" and a.ndim == 2:
        return lambda: linalg.lu_solve(linalg.lu_factor(a.T, check_finite=False), operands[1], 1, check_finite=False)
    if function == "cholesky" and a.ndim == 2:
        return lambda: linalg.cholesky(a.T, check_finite=False).T
    if function == "qr" and a.ndim == 2:
        return lambda: linalg.qr(a, mode="economic", check_finite=False)
    if function in ("solve", "inv", "det"):
        return functools.partial(getattr(linalg, function), *operands, check_finite=False)
    return None


@functools.cache
def libflame():
    folder = Path(harness.aocl()._name).parent
    for name in ("libquadmath", "libpgmath", "libflangrti", "libflang", "libflame"):
        library = ctypes.CDLL(next(folder.glob(f"{name}-*")))
    return library


def with_aocl(function, a, b=None):
    """For one matrix. It works on the transpose wherever that saves a transposing copy."""
    if a.ndim > 2:
        return None
    (m, n), letter = a.shape, "sd"[a.dtype == np.float64]
    pivots, tau, work = np.empty(n, "i4"), np.empty(n, a.dtype), np.empty(256 * n + 8192, a.dtype)

    def lapack(name, *arguments):
        held = [np.asarray(x, {str: "S1", int: "i4"}.get(type(x))) for x in (*arguments, 0)]
        getattr(libflame(), f"{letter}{name}_")(*(ctypes.c_void_p(x.ctypes.data) for x in held))

    def solve():
        lapack("getrf", n, n, factors := a.copy(), n, pivots)
        lapack("getrs", "T", n, 1, factors, n, pivots, x := b.copy(), n)
        return x

    def inv():
        lapack("getrf", n, n, x := a.copy(), n, pivots)
        lapack("getri", n, x, n, pivots, work, len(work))
        return x

    def cholesky():
        lapack("potrf", "U", n, factor := np.tril(a), n)
        return factor

    def qr():
        lapack("geqrf", m, n, q := np.array(a, order="F"), m, tau, work, len(work))
        r = np.triu(q[:n])
        lapack("orgqr", m, n, n, q, m, tau, work, len(work))
        return q, r

    return {"solve": solve, "inv": inv, "cholesky": cholesky, "qr": qr}[function]


PEERS = {"NumPy": with_numpy, "SciPy": with_scipy, "PyTorch": with_torch, "AOCL": with_aocl}


def operands_for(function, dtype, shape):
    a = random.standard_normal(shape, dtype)
    if a.ndim > 2:  # Among so many matrices, one could be singular in float32, and every rival would raise.
        a[abs(np.linalg.det(a)) < 1e-5] += np.eye(shape[-1], dtype=dtype)
    if function == "cholesky":
        return (a @ a.mT + np.eye(shape[-1], dtype=dtype),)
    if function == "solve":
        return a, random.standard_normal(shape[-1] if len(shape) == 2 else (*shape[:-1], 1), dtype)
    return (a,)


def is_right(function, operands, result):
    """A determinant's relative error may be as large as the condition number, so a sample of 1000 is checked."""
    if function in FACTORISING:
        return np.max(backward_error(function, operands, result)) <= 8
    a = operands[0].reshape(-1, *operands[0].shape[-2:])[-1000:].astype(float)
    sign, logarithm = np.linalg.slogdet(a)
    with np.errstate(divide="ignore"):
        found = result if function == "slogdet" else (np.sign(result), np.log(abs(result)))
    our_sign, our_logarithm = (np.ravel(x)[-1000:] for x in found)
    allowed = 8 * np.finfo(operands[0].dtype).eps * (a.shape[-1] * np.linalg.cond(a) + abs(logarithm))
    return np.all((abs(our_sign * np.exp(our_logarithm - logarithm) - sign) <= allowed) | (allowed > 1))


def report(label, timings):
    """Print one line, and return how many times faster we were than the fastest peer."""
    times = {name: timing.median for name, timing in timings.items()}
    ours, peer = times.pop("ours"), min(times, key=times.get)
    print(f"  {label:40}{ours * 1e6:12.1f} us {times[peer] / ours:6.2f}x {peer}", flush=True)
    return times[peer] / ours


def compare(function, dtype, shape, peers=EVERY_PEER, rounds=3):
    operands = operands_for(function, dtype, shape)
    if function == "det" and shape[-1] > 16:  # This keeps the determinant within the range of float32.
        operands[0][...] *= (np.e / shape[-1]) ** 0.5
    rivals = {name: run for name in peers if (run := PEERS[name](function, *operands))}
    rivals["ours"] = functools.partial(getattr(tw.linalg, function), *operands)
    label = f"{function} {'x'.join(map(str, shape))} {np.dtype(dtype)}"
    with threads(THREADS, peers):
        timings = time_in_turns(rivals, rounds)
        for name in rivals.keys() & {"ours", "AOCL"}:  # AOCL too, since our call of it could be wrong.
            if not is_right(function, operands, rivals[name]()):
                sys.exit(f"WRONG RESULT from {name}: {label}")
    return report(label, timings)


def drawn(*bounds):
    """A fresh number between each two of the bounds."""
    return [int(random.integers(low, high)) for low, high in itertools.pairwise(bounds)]


def large():
    ratios = [
        compare(function, dtype, (n, n))
        for function, dtype in itertools.product(FACTORISING, "df")
        for n in drawn(100, 225, 500, 1150, 2600, 6001)
    ]
    mean_target("solve, inv, cholesky and qr, 100 to 6000", ratios, 2, 1.2)


def tall():
    shapes = [(m, int(random.uniform(3e6, 7e6) / m)) for m in drawn(10_000, 40_000, 80_000, 300_000)]
    mean_target("tall qr", [compare("qr", dtype, shape) for dtype in "df" for shape in shapes], 2)


def stacks():
    ratios = [
        compare(function, dtype, (int(random.uniform(3e5, 3e6) / (n * n + 20)), n, n))
        for function, dtype in itertools.product(ALL, "df")
        for n in drawn(2, 5, 10, 17)
    ]
    mean_target("stacks with sides 2 to 16", ratios, 4, 1.5)


def small():
    ratios = [
        compare(function, dtype, (n, n), ["NumPy"], rounds=5)
        for function, dtype in itertools.product(ALL, "df")
        for n in drawn(2, 8, 17, 40, 100)
    ]
    mean_target("one matrix with a side under 100", ratios, 1, 1)


def _spectral_case(function, dtype, n):
    a = random.standard_normal((2 * n if function == "lstsq" else n, n), dtype)
    a = a + a.T if function == "eigh" else a
    work = with_numpy(function, a, *[random.standard_normal(len(a), dtype)] * (function == "lstsq"))
    with threads(THREADS, ()):
        timings = time_in_turns({"NumPy": work, "ours": work}, 3, inside={"ours": tw.accelerate})
        with tw.accelerate():
            ours = work()
    if function == "lstsq":
        found, wanted = ours[0], work()[0]
    else:
        left, values, right = ours if function == "svd" else (ours[1], ours[0], ours[1].T)
        found, wanted = left * values @ right, a
    if not np.linalg.norm(found - wanted) <= 1000 * np.finfo(dtype).eps * np.linalg.norm(wanted):
        sys.exit(f"WRONG RESULT from {function}")
    return report(f"{function} {len(a)}x{n} {a.dtype}", timings)


def spectral():
    for function in ("lstsq", "svd", "eigh"):
        ratios = [_spectral_case(function, dtype, n) for dtype in "df" for n in drawn(1000, 1600, 2500)]
        mean_target(f"{function} under accelerate(), 1000 and up", ratios, 1.3)


if __name__ == "__main__":
    warnings.simplefilter("ignore", scipy.linalg.LinAlgWarning)
    main(large, tall, stacks, small, spectral)
