"""Products on an OpenCL device beside CLBlast on the same queue, and beside NumPy on the host.

Usage: python benchmarks/opencl_products.py [squares] [shapes]. TILEWRIGHT_DEVICE may name the device.
It needs CLBlast's shared library (Debian: libclblast-dev), and exits 1 if a target is missed.
"""

import ctypes
import ctypes.util
import functools
import sys

import numpy as np
import pyopencl.array as cla
from cpu.harness import main, normal, target

import tilewright as tw
from tilewright import settings
from tilewright.backends.opencl import runtime
from tilewright.measure.timing import time_in_turns

ROW_MAJOR, PLAIN = 101, 111


@functools.cache
def clblast():
    return ctypes.CDLL(ctypes.util.find_library("clblast") or sys.exit("CLBlast is missing: install libclblast-dev"))


def with_clblast(a, b, c):
    single, size = a.dtype == np.float32, ctypes.c_size_t
    gemm, real = (clblast().CLBlastSgemm, ctypes.c_float) if single else (clblast().CLBlastDgemm, ctypes.c_double)
    x, y, z = ((ctypes.c_void_p(x.data.int_ptr), size(0), size(x.shape[1])) for x in (a, b, c))
    sizes, queue = map(size, (*c.shape, len(b))), ctypes.byref(ctypes.c_void_p(c.queue.int_ptr))
    if status := gemm(ROW_MAJOR, PLAIN, PLAIN, *sizes, real(1), *x, *y, real(0), *z, queue, None):
        sys.exit(f"CLBlast failed with status {status}")
    c.queue.finish()


def compare(dtype, m, k, n):
    """Print one line, and return how many times faster than CLBlast we were. Both results are verified."""
    device = settings.current().device
    queue = runtime.queues("opencl" if device == "cpu" else device).kernels
    a, b = normal(dtype, m, k, n)
    x, y, ours, theirs = (cla.to_device(queue, x) for x in (a, b, *[np.zeros((m, n), dtype)] * 2))
    rivals = {
        "ours": lambda: tw.matmul(x, y, ours).finish(),
        "CLBlast": lambda: with_clblast(x, y, theirs),
        "NumPy": functools.partial(np.matmul, a, b, np.zeros((m, n), dtype)),
    }
    seconds = {name: timing.median for name, timing in time_in_turns(rivals, 5).items()}
    if not (tw.verify(a, b, ours.get()) and tw.verify(a, b, theirs.get())):
        sys.exit(f"WRONG RESULT: {a.shape} @ {b.shape} {dtype}")
    rates = "".join(f"{2e-9 * m * n * k / time:8.1f} {name}" for name, time in seconds.items())
    ratio = seconds["CLBlast"] / seconds["ours"]
    print(f"  {f'{m}x{k} @ {k}x{n} {dtype}':34} GFLOP/s:{rates} {ratio:6.1f}x CLBlast", flush=True)
    return ratio


def squares():
    for dtype in ("float32", "float64"):
        target(f"{dtype}, 1024 to 2048, worst", min(compare(dtype, n, n, n) for n in (1024, 1500, 2048)), 2)


def shapes():
    """Thin and small products, which have no target."""
    for shape in [
        (4096, 4096, 1),
        (1, 4096, 4096),
        (8, 4096, 4096),
        (4096, 16, 4096),
        (16, 200_000, 16),
        (175, 225, 150),
    ]:
        compare("float32", *shape)


if __name__ == "__main__":
    main(squares, shapes)
