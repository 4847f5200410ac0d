"""Every other shape and dtype, beside the fastest of NumPy, AOCL and PyTorch. Sizes are drawn afresh in every run."""

import itertools
import json
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np
from harness import PEERS, WITHOUT_CACHE, describe, main, mean_target, random, seconds, speed_up, target, threads

import tilewright as tw
from tilewright.measure.timing import time_in_turns

THREADS = 2
INTEGERS = ("int8", "uint8", "int16", "int32", "int64", "bool")


def side(low, high):
    return round(np.exp(random.uniform(np.log(low), np.log(high))))


def array(dtype, *shape, layout="C"):
    """Normal or full-range values. The layout of each matrix is C's, Fortran's, or every other column of C's."""
    shape = {"C": shape, "F": (*shape[:-2], *shape[-2:][::-1]), "strided": (*shape[:-1], 2 * shape[-1])}[layout]
    kind = np.dtype(dtype).kind
    if kind in "iub":
        x = random.integers(0, 2 if kind == "b" else 2**64, shape, "u8").astype(dtype)
    else:
        x = random.standard_normal(shape, "d" if dtype in ("float64", "complex128") else "f").astype(dtype, copy=False)
        x = x + 1j * random.permuted(x) if kind == "c" else x
    return x if layout == "C" else x.mT if layout == "F" else x[..., ::2]


def compare(a, b, peers=PEERS):
    return speed_up(describe(a, b, THREADS), seconds(a, b, THREADS, peers, rounds=3))


def reals(count):
    return itertools.islice(itertools.cycle(("float32", "float64")), count)


def _stacks(low, high):
    ratios = []
    for index, dtype in enumerate(reals(12)):
        m, k, n = [side(low, high)] * 3 if index < 6 else (side(low, high) for _ in "mkn")
        count = max(2, side(10**5, 10**7) // (m * k + k * n + m * n))
        ratios.append(compare(array(dtype, count, m, k), array(dtype, count, k, n)))
    return ratios


def stacks():
    mean_target("stacks, sides 2 to 16", _stacks(2, 16), 4)
    mean_target("stacks, sides 17 to 128", _stacks(17, 128), 1.5)


def thin():
    ratios = []
    for dtype, short in itertools.product(reals(2), ("m", "k", "n", "mk", "kn", "mn")):
        for layout in ("C", "F"):
            large = (1000, 4096) if len(short) == 1 else (10**5, 10**6)
            m, k, n = (side(2, 32) if axis in short else side(*large) for axis in "mkn")
            layouts = ("F", "C") if layout == "F" and m >= n else ("C", layout)  # the larger operand's
            ratios.append(compare(array(dtype, m, k, layout=layouts[0]), array(dtype, k, n, layout=layouts[1])))
    mean_target("one or two sides at most 32", ratios, 1.7, least=1.0)


def vectors():
    ratios = []
    for dtype, n, layout in itertools.product(reals(2), (64, 256, 1024, side(2000, 8000)), "CF"):
        ratios.append(compare(array(dtype, n, n, layout=layout), array(dtype, n)))
    ratios += [compare(array(dtype, n), array(dtype, n)) for dtype in reals(2) for n in (10**4, 10**7)]
    mean_target("matrix-vector and dot", ratios, 1.2)
    shares = [_share_of_bandwidth(dtype, side(7000, 12000), layout) for dtype in reals(2) for layout in "CF"]
    mean_target("large matrix-vector beside the speed of memory", shares, 0.9)


def _share_of_bandwidth(dtype, n, layout):
    """The speed of memory is that of the quickest other way to read the same matrix."""
    import torch

    a, x = array(dtype, n, n, layout=layout), array(dtype, n)
    rivals = {"ours": lambda: tw.matmul(a, x), "NumPy": lambda: a @ x, "sum": torch.from_numpy(a.ravel("K")).sum}
    with threads(THREADS, PEERS):
        rates = {name: a.nbytes / timing.median / 1e9 for name, timing in time_in_turns(rivals, 5).items()}
    if not tw.verify(a, x, tw.matmul(a, x)):
        sys.exit("WRONG RESULT")
    print(f"  {describe(a, x, THREADS)}:", ", ".join(f"{name} {rate:.0f} GB/s" for name, rate in rates.items()))
    return rates.pop("ours") / max(rates.values())


def symmetric():
    shapes = [(side(300, 3000),) * 2, (side(10**3, 10**4), side(200, 1000)), (side(10**5, 10**6), side(8, 100))]
    operands = (array(dtype, *shape) for dtype in reals(2) for shape in shapes)
    mean_target("a.T @ a", [compare(a.T, a) for a in operands], 1.4)


def strided():
    ratios = []
    for dtype, n in itertools.product(reals(2), (side(64, 256), side(256, 1024), side(1024, 2048))):
        x = array(dtype, 2 * n, 2 * n)
        z = array({"float32": "complex64", "float64": "complex128"}[dtype], n, n)
        ratios += [compare(x[::2, ::-2], x[1::2, 1::2]), compare(z.real, x[:n, :n])]
    mean_target("strided views", ratios, 1.4)


def _three_sizes(dtype, sides):
    for low, high in itertools.pairwise(sides):
        m, k, n = (side(low, high) for _ in "mkn")
        yield array(dtype, m, k), array(dtype, k, n)


def complex_():
    dtypes = ("complex64", "complex128")
    mean_target("complex", [compare(*x) for d in dtypes for x in _three_sizes(d, (64, 256, 512, 1024, 2048))], 1.4)


def integers():
    ratios = [compare(*pair) for dtype in INTEGERS for pair in _three_sizes(dtype, (64, 256, 700))]
    mean_target("integers and bool", ratios, 4)


def halves():
    ratios = []
    for a, b in _three_sizes("float32", (128, 256, 512, 1024, 2048, 4096)):
        single, half = (seconds(a.astype(d), b.astype(d), THREADS, ())["ours"] for d in "fe")
        ratios.append(single / half)
        print(f"  {describe(a, b, THREADS)}: float16 at {ratios[-1]:.2f}x")
    mean_target("float16 beside our float32", ratios, 0.8)


def tiny():
    ratios = []
    for dtype in reals(60):
        m, k, n = (side(1, 64) for _ in "mkn")
        names = {"a": array(dtype, m, k), "b": array(dtype, k, n)}
        timer, times = timeit.Timer("a @ b", globals=names), ([], [])
        for _ in range(7):
            times[0].append(timer.timeit(2000))
            with tw.accelerate():
                timer.timeit(1)  # puts our loops in
                times[1].append(timer.timeit(2000))
        with tw.accelerate():
            if not tw.verify(names["a"], names["b"], names["a"] @ names["b"]):
                sys.exit("WRONG RESULT")
        ratios.append(np.median(times[0]) / np.median(times[1]))
    print(f"  from {min(ratios):.2f}x to {max(ratios):.2f}x")
    mean_target("one product with sides 1 to 64, through @", ratios, 1.0)

    program = """
import time, numpy as np, tilewright as tw
random = np.random.default_rng()
shapes = np.transpose(np.unravel_index(random.choice(32**3, 1000, replace=False), (32, 32, 32))) + 1
pairs = [(random.random((m, k)), random.random((k, n))) for m, k, n in shapes]
start = time.perf_counter()
results = [tw.matmul(a, b) for a, b in pairs]
print(time.perf_counter() - start)
assert all(np.allclose(a @ b, c) for (a, b), c in zip(pairs, results))"""
    elapsed = float(subprocess.check_output([sys.executable, "-c", program], env=WITHOUT_CACHE))
    target("1000 small shapes in a new process", elapsed, 1, " s", at_most=True)


def draw_case():
    """[dtype, stack, m, k, n, layout of A, layout of B, which operands are stacked], kept to what NumPy can finish."""
    dtype = str(random.choice(["float32", "float64"] * 3 + ["complex64", "complex128", "float16", *INTEGERS[::2]]))
    most_work = 3e9 if dtype[0] in "fc" and dtype != "float16" else 2e7
    while True:
        count, (m, k, n) = side(2, 10**5) if random.random() < 0.4 else 1, (side(1, 10**4) for _ in "mkn")
        if count * m * k * n < most_work and count * (m * k + k * n + m * n) < 2e7:
            layouts = random.choice(["C", "C", "F", "strided"], 2).tolist()
            return [dtype, count, m, k, n, *layouts, str(random.choice(["ab", "ab", "a", "b"])) if count > 1 else ""]


def operands(dtype, count, m, k, n, a_layout, b_layout, stacked):
    a = array(dtype, *[count] * ("a" in stacked), m, k, layout=a_layout)
    return a, array(dtype, *[count] * ("b" in stacked), k, n, layout=b_layout)


def drawn():
    """200 random cases, after every case that was ever slow."""
    kept = json.loads(Path(__file__).with_name("slow_cases.json").read_text())
    for name, cases in (("kept", kept), ("new", [draw_case() for _ in range(200)])):
        ratios = [
            speed_up(json.dumps(case), seconds(*operands(*case), THREADS, PEERS, 3, accelerated=True)) for case in cases
        ]
        print(f"  {sum(ratio < 0.9 for ratio in ratios)} of {len(ratios)} under 0.9x")
        mean_target(f"{name} random cases", ratios, 1.0, least=0.9)


if __name__ == "__main__":
    main(stacks, thin, vectors, symmetric, strided, complex_, integers, halves, tiny, drawn)
