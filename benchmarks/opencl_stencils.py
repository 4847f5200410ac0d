"""One sweep on an OpenCL device, of its own arrays and of host arrays, in turns with NumPy's slices. Verified.

    python benchmarks/opencl_stencils.py [DEVICE]

The bandwidth is that of `x += y` on arrays of the same size: the faster of the device's and of the CPU back end's.
Exits 1 if a sweep is not twice as fast as NumPy's.
"""

import math
import sys

import numpy as np
import pyopencl.array

import tilewright as tw
from tilewright.backends.opencl import runtime
from tilewright.bench.of_stencils import _Interior, heat2d, heat3d, stream, sweep
from tilewright.measure.timing import time_in_turns

TARGET = 2
CASES = [
    (sweep, (2**25,), "float32"),
    (heat2d, (4096, 8192), "float32"),
    (heat3d, (320, 320, 320), "float32"),
    (sweep, (5_000_001,), "float64"),
    (heat2d, (3001, 2500), "float64"),
    (heat3d, (150, 201, 99), "float32"),
    (heat2d, (1024, 1024), "float32"),
]


def with_numpy(function, x, y):
    terms = function(_Interior(x), _Interior(y))
    return None if terms is None else terms.sum()  # in the array's dtype, which is quicker than our float64


def measure(device, function, shape, dtype):
    """Prints one line, and returns the lesser speed-up."""
    queue, ours = runtime.queues(device).kernels, tw.stencil(function)
    x, y = np.random.default_rng().random((2, *shape), np.dtype(dtype))
    on_device = [pyopencl.array.to_device(queue, each) for each in (x, y)]

    def resident(run=ours, arrays=on_device):
        total = run(*arrays)
        queue.finish()
        return total

    def hosted():
        with tw.config(device=device):
            return ours(x, y)

    expected = x.copy()
    terms = function(_Interior(expected), _Interior(y))
    totals = resident(), hosted()
    right = terms is None or np.allclose(totals, terms.sum(dtype=np.float64), rtol=1e-12)
    if not (right and np.array_equal(x, expected) and np.array_equal(on_device[0].get(), expected)):
        sys.exit(f"WRONG RESULT: {function.__name__} {shape} {dtype}")
    del expected, terms

    rivals = {"NumPy": lambda: with_numpy(function, x, y), "resident": resident, "host": hosted}
    flat = [each.ravel() for each in on_device]
    rivals |= {"device stream": lambda: resident(stream, flat), "CPU stream": lambda: stream(x.ravel(), y.ravel())}
    seconds = {name: timing.median for name, timing in time_in_turns(rivals, 5).items()}
    bandwidth = 3 * x.nbytes / min(seconds["device stream"], seconds["CPU stream"])
    moved = (3 if function is sweep else 2) * math.prod(side - 2 for side in shape) * x.itemsize
    line = f"{function.__name__:7}{'x'.join(map(str, shape)):12}{dtype} NumPy {seconds['NumPy'] * 1e3:7.2f} ms"
    for name in ("resident", "host"):
        share = moved / seconds[name] / bandwidth
        line += f" | {name} {seconds[name] * 1e3:6.2f} ms {seconds['NumPy'] / seconds[name]:5.1f}x {share:4.0%}"
    print(f"{line} of {bandwidth / 1e9:.0f} GB/s", flush=True)
    return seconds["NumPy"] / max(seconds["resident"], seconds["host"])


if __name__ == "__main__":
    name = sys.argv[1] if sys.argv[1:] else "opencl"
    print(runtime.find(name).name, "|", runtime.find(name).platform.version)
    worst = min(measure(name, *case) for case in CASES)
    print(f"{'met   ' if worst >= TARGET else 'MISSED'} one sweep, worst: {worst:.2f}x NumPy, target {TARGET}x")
    sys.exit(worst < TARGET)
