"""What the CPU benchmarks share: the peers, one verified comparison, and the table of targets.

Run them through `make benchmarks`, which keeps the environment from slowing NumPy down.
"""

import ctypes
import ctypes.util
import functools
import os
import statistics
import sys
import warnings
from contextlib import contextmanager

import numpy as np
import threadpoolctl

import tilewright as tw
from tilewright.bench.on_cpu import machine_summary
from tilewright.measure.timing import time_in_turns

random = np.random.default_rng()
_missed = []
WITHOUT_CACHE = os.environ | {"TILEWRIGHT_CACHE": "off"}  # for a process that is timed with its compiling


def with_numpy(a, b, out):
    return lambda: np.matmul(a, b, out)


def with_tilewright(a, b, out):
    return lambda: tw.matmul(a, b, out)


def with_torch(a, b, out):
    """None if PyTorch cannot multiply these arrays."""
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            x, y, z = map(torch.from_numpy, (a, b, out))
            torch.matmul(x, y, out=z)
    except (RuntimeError, TypeError, ValueError):
        return None
    return lambda: torch.matmul(x, y, out=z)


@functools.cache
def blis():
    path = ctypes.util.find_library("blis")
    if not path:
        sys.exit("BLIS is missing: install Debian's libblis4-openmp")
    if machine_summary()["isa"] == "avx512":
        os.environ.setdefault("BLIS_ARCH_TYPE", "0")  # its AVX-512 kernels: version 0.9 takes Zen 5 for a generic CPU
    library = ctypes.CDLL(path)
    library.bli_init()
    library.bli_arch_string.restype = ctypes.c_char_p
    print("BLIS kernel:", library.bli_arch_string(library.bli_arch_query_id()).decode())
    return library


def with_blis(a, b, out):
    """For plain matrices of float32 or float64."""
    gemm, real = (blis().cblas_sgemm, ctypes.c_float) if a.itemsize == 4 else (blis().cblas_dgemm, ctypes.c_double)
    row_major, (m, k), n = 101, a.shape, b.shape[1]
    forms = [111 if x.flags.c_contiguous else 112 for x in (a, b)]  # as it is, or transposed
    x, y, z = ((ctypes.c_void_p(x.ctypes.data), max(x.strides) // x.itemsize) for x in (a, b, out))
    return lambda: gemm(row_major, *forms, m, n, k, real(1), *x, *y, real(0), *z)


PEERS = {"NumPy": with_numpy, "PyTorch": with_torch, "BLIS": with_blis}


@contextmanager
def threads(count, peers):
    """Give every library the same threads."""
    if "PyTorch" in peers:
        import torch

        torch.set_num_threads(count)
    if "BLIS" in peers:
        blis()
    with threadpoolctl.threadpool_limits(count):
        yield


def seconds(a, b, count, peers=("NumPy",), rounds=5, accelerated=False, **ours):
    """The median time of each peer and of each of `ours` (a name, and its settings), in turns. Checks our results.

    We run as `tw.matmul`, or if `accelerated` as `np.matmul` under `tw.accelerate()`.
    """
    ours = ours or {"ours": {}}
    shape = tw.matmul(a, b).shape
    results = {name: np.zeros(shape, np.result_type(a, b)) for name in (*peers, *ours)}
    blocks = {name: functools.partial(tw.config, **chosen) for name, chosen in ours.items() if chosen}
    with threads(count, peers):
        rivals = {name: PEERS[name](a, b, results[name]) for name in peers}
        for name in ours:
            rivals[name] = with_numpy(a, b, results[name]) if accelerated else with_tilewright(a, b, results[name])
        inside = dict.fromkeys(ours, tw.accelerate) if accelerated else blocks
        timings = time_in_turns({name: run for name, run in rivals.items() if run}, rounds, inside=inside)
    for name, chosen in ours.items():
        if not tw.verify(a, b, results[name], chosen.get("arithmetic")):
            sys.exit(f"WRONG RESULT from {name}: {a.shape} @ {b.shape} {a.dtype}")
    return {name: timing.median for name, timing in timings.items()}


def speed_up(label, times, ours="ours"):
    """Print one line, and return how many times faster `ours` was than the fastest peer."""
    peer = min(PEERS.keys() & times.keys(), key=times.get)
    ratio = times[peer] / times[ours]
    print(f"  {label:58}{times[ours] * 1e6:12.1f} us {ratio:6.2f}x {peer}", flush=True)
    return ratio


def normal(dtype, m, k, n, transposed=""):
    """Standard normal operands; those named in `transposed` are column-major."""
    a, b = random.standard_normal((m, k), dtype), random.standard_normal((k, n), dtype)
    return np.asarray(a, order="F" if "a" in transposed else "C"), np.asarray(
        b, order="F" if "b" in transposed else "C"
    )


def describe(a, b, count):
    shapes = ("x".join(map(str, x.shape)) + ("" if x.flags.c_contiguous else "'") for x in (a, b))
    return f"{' @ '.join(shapes)} {np.result_type(a, b)}, {count} thread{'s' * (count > 1)}"


def target(name, figure, wanted, unit="x", at_most=False):
    met = figure <= wanted if at_most else figure >= wanted
    print(f"{'met   ' if met else 'MISSED'} {name}: {figure:.2f}{unit}, target {wanted}{unit}", flush=True)
    if not met:
        _missed.append(name)


def mean_target(name, ratios, wanted, least=None):
    target(f"{name}, geometric mean", statistics.geometric_mean(ratios), wanted)
    if least:
        target(f"{name}, worst", min(ratios), least)


def main(*sections):
    """Run the sections named on the command line, or all. Exits 1 if a target is missed."""
    print("{cpu}, {isa}; NumPy {numpy} on {numpy_blas}, kernel {numpy_kernel}".format(**machine_summary()))
    by_name = {section.__name__: section for section in sections}
    if unknown := set(sys.argv[1:]) - by_name.keys():
        sys.exit(f"no section {', '.join(unknown)}; there are {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
    sys.exit(bool(_missed))
