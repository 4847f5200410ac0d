"""What the CPU benchmarks share: the peers, one verified comparison, and the table of targets.

Run them through `make benchmarks`, which keeps the environment from slowing NumPy down.
"""

import ctypes
import functools
import importlib.util
import os
import statistics
import sys
import warnings
from contextlib import contextmanager, nullcontext
from pathlib import Path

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
def aocl():
    """AMD's own BLAS, which its `aoclda` wheel carries."""
    if not (package := importlib.util.find_spec("aoclda")):
        sys.exit("AOCL is missing: pip install aoclda")
    folder = Path(package.origin).parent.with_name("aoclda.libs")
    for name in ("libomp", "libaoclutils", "libamdlibm", "libblis-mt"):
        library = ctypes.CDLL(next(folder.glob(f"{name}-*")))
    library.bli_arch_string.restype = library.bli_info_get_version_str.restype = ctypes.c_char_p
    kernel = library.bli_arch_string(library.bli_arch_query_id())
    print(f"{library.bli_info_get_version_str().decode()}, kernel {kernel.decode()}")
    return library


def with_aocl(a, b, out):
    """None unless BLAS can take these arrays as they lie. A call through ctypes costs it about 2 us."""
    letter = {"f": "s", "d": "d", "F": "c", "D": "z"}.get(a.dtype.char)
    if not letter or a.dtype != b.dtype or not all(x.ndim <= 2 and x.flags.forc for x in (a, b)):
        return None
    a, b = a.reshape(-1, a.shape[-1]), b.reshape(len(b), -1)
    gemm, (m, k), n = getattr(aocl(), f"cblas_{letter}gemm"), a.shape, b.shape[1]
    real = ctypes.c_float if letter in "sc" else ctypes.c_double
    one, zero = (real(x) if letter in "sd" else (real * 2)(x, 0) for x in (1, 0))
    row_major, forms = 101, [111 if x.flags.c_contiguous else 112 for x in (a, b)]  # as it is, or transposed
    left, right = ((x.ctypes.data_as(ctypes.c_void_p), x.shape[x.flags.c_contiguous]) for x in (a, b))
    multiply = functools.partial(gemm, row_major, *forms, m, n, k, one, *left, *right, zero)
    if out is None:
        return lambda: multiply(np.empty((m, n), a.dtype).ctypes.data_as(ctypes.c_void_p), n)
    return functools.partial(multiply, out.ctypes.data_as(ctypes.c_void_p), n)


PEERS = {"NumPy": with_numpy, "PyTorch": with_torch, "AOCL": with_aocl}
BLAS = ("NumPy", "AOCL")


@contextmanager
def threads(count, peers):
    """Give every library the same threads."""
    if "PyTorch" in peers:
        import torch

        torch.set_num_threads(count)
    if "AOCL" in peers:
        aocl()
    with threadpoolctl.threadpool_limits(count):
        yield


def seconds(a, b, count, peers=BLAS, rounds=5, accelerated=False, allocating=False, **ours):
    """The median time of each peer and of each of `ours` (a name, and its settings), in turns. Checks the results.

    We run as `tw.matmul`, or if `accelerated` as `np.matmul` under `tw.accelerate()`. If `allocating`, each timed call
    makes its own result.
    """
    ours = ours or {"ours": {}}
    shape = tw.matmul(a, b).shape
    results = {name: np.zeros(shape, np.result_type(a, b)) for name in (*peers, *ours)}
    makers = {name: PEERS[name] for name in peers} | dict.fromkeys(ours, with_numpy if accelerated else with_tilewright)
    blocks = {name: functools.partial(tw.config, **chosen) for name, chosen in ours.items() if chosen}
    inside = dict.fromkeys(ours, tw.accelerate) if accelerated else blocks
    with threads(count, peers):
        rivals = {name: make(a, b, None if allocating else results[name]) for name, make in makers.items()}
        timings = time_in_turns({name: run for name, run in rivals.items() if run}, rounds, inside=inside)
        for name in timings if allocating else ():
            with inside.get(name, nullcontext)():
                makers[name](a, b, results[name])()
    for name in timings.keys() - {"NumPy", "PyTorch"}:  # AOCL too, since our call of it could be wrong.
        if not tw.verify(a, b, results[name], ours.get(name, {}).get("arithmetic")):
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
