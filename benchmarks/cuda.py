"""tilewright beside cuBLAS on arrays that are on the GPU, against the targets for an H100.

Each call starts on an idle GPU and is timed by device events, so the guard, the split and Python's own time all count.
The two libraries alternate, and the medians are compared. The exit status is 1 if any result is wrong.
"""

# ruff: noqa: E402
import sys
from pathlib import Path

# In place of this directory, where this file would hide NVIDIA's package `cuda` from PyTorch.
sys.path[0] = str(Path(__file__).parents[1] / "tests")

import families
import torch
import triton

import tilewright as tw
from tilewright.backends.cuda import plan
from tilewright.backends.cuda.measuring import timed
from tilewright.measure.timing import time_rounds

ROUNDS = 15
PARITY = 0.95


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda")


def dense(m, n, k, dtype=torch.float32):
    return normal(m, k, dtype=dtype), normal(k, n, dtype=dtype)


def cases():
    """(name, a, b, target ratio)"""
    for n, target in [(8192, 3.3), (4096, 2.5), (16384, PARITY)]:
        yield f"normal {n}", *dense(n, n, n), target
    for n, target in [(8192, 3.3), (4096, 2.5)]:
        yield f"uniform {n}", *(x.uniform_() for x in dense(n, n, n)), target
    for m, n, k in [(5001, 4999, 5003), (6000, 7000, 3000), (20000, 20000, 1024), (2048, 2048, 65536)]:
        yield f"normal {m}x{n}x{k}", *dense(m, n, k), PARITY
    a, b = dense(6144, 6144, 6144)
    yield "a.T @ b.T 6144", a.T, b.T, PARITY
    yield "a.T @ a 6144", a.T, a, PARITY
    yield "ReLU @ normal 6144", a.relu(), b, PARITY
    yield "softmax @ normal 6144", a.softmax(1), b, PARITY
    yield "stack 64x512x4096 @ 4096x4096", normal(64, 512, 4096), normal(4096, 4096), PARITY
    for n in (4096, 8192):
        a, b = dense(n, n, n)
        yield f"triangular {n}", a.triu(), b.triu(), PARITY
        yield f"whole numbers {n}", (4 * a).round(), (4 * b).round(), PARITY
    yield "triangular 2048x2048x65536", *(x.triu() for x in dense(2048, 2048, 65536)), PARITY
    for n in (3072, 2048, 1024, 256):
        yield f"normal {n}", *dense(n, n, n), PARITY
    for m, n, k in [(16384, 16384, 128), (100000, 256, 4096), (16384, 1, 16384)]:
        yield f"normal {m}x{n}x{k}", *dense(m, n, k), PARITY
    yield "stacks 256x512x512", normal(256, 512, 512), normal(256, 512, 512), PARITY
    yield "float64 4096", *dense(4096, 4096, 4096, torch.float64), PARITY
    yield "float16 8192", *dense(8192, 8192, 8192, torch.float16), PARITY


def median_seconds(a, b):
    """Of tilewright and of cuBLAS."""

    def one_round():
        return {"ours": timed(lambda: tw.matmul(a, b))[0], "cuBLAS": timed(lambda: torch.matmul(a, b))[0]}

    return [timing.median for timing in time_rounds(one_round, ROUNDS).values()]


def largest_ratios(a, b, *results):
    """As `families.largest_ratios`, over every entry, on the GPU. In float64 the reference is cuBLAS itself."""
    exact, unit = a.double() @ b.double(), torch.finfo(a.dtype).eps * (a.double().abs() @ b.double().abs())
    return [torch.where(c == exact, 0, (c - exact).abs() / unit).max().item() for c in results]


def main():
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA GPU")
    plan.PROVEN = frozenset(plan.TILINGS)  # This run is how a GPU earns its place there.
    torch.manual_seed(0)
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}")
    print("Rates are effective TFLOP/s; errors are the largest entry-wise ratio.")
    print(f"{'':32}{'ms':>8}{'rate':>7}{'cuBLAS':>7}{'speed':>7}{'error':>7}{'cuBLAS':>7}  target")
    all_right = True
    for name, a, b, target in cases():
        error, peer_error = largest_ratios(a, b, tw.matmul(a, b), a @ b)
        right = families.keeps_promise(error, peer_error) and error <= 2 * peer_error
        time, peer_time = median_seconds(a, b)
        work, speed = 2e-12 * a.numel() * b.shape[-1], peer_time / time
        print(
            f"{name:32}{time * 1e3:8.3f}{work / time:7.1f}{work / peer_time:7.1f}{speed:7.2f}{error:7.2f}"
            f"{peer_error:7.2f}  {target} {'WRONG' if not right else 'met' if speed >= target else 'missed'}",
            flush=True,
        )
        all_right &= right
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
