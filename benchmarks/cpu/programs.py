"""Unchanged programs: twenty ordinary ones and the examples timed whole, and what `accelerate` costs in a loop."""

import re
import statistics
import subprocess
import sys
import time
import timeit
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import scipy.linalg
from harness import main, mean_target, random, target

import tilewright as tw
from tilewright.measure.timing import wait_for_quiet

# The others import tilewright themselves, so `run` has nothing to add.
EXAMPLES = [
    x for x in sorted(Path(__file__).parents[2].glob("examples/*.py")) if "import tilewright" not in x.read_text()
]
COMMANDS = {"python": [sys.executable], "run": [Path(sys.executable).with_name("tilewright"), "run"]}
NOISE = 0.97  # the least ratio that counts as "no slower"


def whole(label, *arguments, rounds):
    """Time a process under each command, in turns. They must print the same numbers."""
    samples, numbers = {name: [] for name in COMMANDS}, {}
    for _ in range(rounds):
        for name, command in COMMANDS.items():
            start = time.perf_counter()
            output = subprocess.run([*command, *arguments], capture_output=True, text=True, check=True).stdout
            samples[name].append(time.perf_counter() - start)
            numbers[name] = [float(word) for word in re.findall(r"[0-9.]+", output)]
        if not np.allclose(*numbers.values(), rtol=1e-5, atol=0):
            sys.exit(f"WRONG RESULT from {label}: {numbers}")
    plain, ours = map(statistics.median, samples.values())
    print(f"  {label:36}python {plain:6.3f} s, run {ours:6.3f} s {plain / ours:6.2f}x", flush=True)
    return plain / ours


def in_process(label, step, seconds):
    """Time `step` for so many seconds at a time, with and without `accelerate`, in turns."""
    samples, results = {nullcontext: [], tw.accelerate: []}, {}
    for _ in range(7):
        for block in samples:
            wait_for_quiet()
            with block():
                results[block] = step()
                calls = max(2, round(seconds / min(timeit.repeat(step, number=1, repeat=2))))
                samples[block].append(timeit.timeit(step, number=calls) / calls)
    theirs, ours = results.values()
    if not np.allclose(ours, theirs, rtol=0, atol=1e-9 * np.abs(theirs).max()):
        sys.exit(f"WRONG RESULT from {label}")
    plain, ours = map(statistics.median, samples.values())
    print(f"  {label:36}NumPy {plain * 1e6:10.3f} us, ours {ours * 1e6:10.3f} us {plain / ours:6.2f}x", flush=True)
    return plain / ours


def ordinary():
    """The first run of each fills the cache, and is not counted."""
    ratios = []
    for program in sorted(Path(__file__).parents[1].glob("programs/*.py")):
        subprocess.run([*COMMANDS["run"], program], capture_output=True, check=True)
        ratios.append(whole(program.name, program, rounds=3))
    mean_target("ordinary programs", ratios, 1.5, least=0.95)


def examples():
    target("examples, worst", min(whole(example.name, example, rounds=3) for example in EXAMPLES), 1)


def small_dots():
    for dtype, sides in (("float64", (3, 16, 64, 128, 200)), ("int64", (3, 16, 24, 64))):
        for n in sides:
            a, b = (10 * random.standard_normal((2, n, n))).astype(dtype)
            in_process(f"np.dot, {n}x{n} {dtype}", partial(np.dot, a, b), 0.005)


def multiply_after(other_work, a, b):
    other_work()
    return a @ b


def mixing():
    ratios = []
    for n in (32, 128, 400, 1200):
        a, b = random.standard_normal((2, n, n))
        positive, thin = a.dot(a.T) + n * np.eye(n), b[:, : n // 8].copy()
        calls = {np.linalg.solve: (positive, thin), np.linalg.cholesky: (positive,), np.linalg.qr: (thin,)}
        for function, arguments in calls.items():
            step = partial(multiply_after, partial(function, *arguments), a, b)
            ratios.append(in_process(f"{function.__name__}, then @, n={n}", step, 0.03))
    target("@ between np.linalg calls, worst", min(ratios), 1)


def mixing_with_scipy():
    """SciPy has an OpenBLAS of its own."""
    a = random.standard_normal((200, 200))
    factorise = partial(scipy.linalg.cholesky, a.dot(a.T) + np.eye(200))
    ratios = []
    for shape in ((90, 90), (400, 400), (20000, 4, 4)):
        step = partial(multiply_after, factorise, *random.standard_normal((2, *shape)))
        ratios.append(in_process(f"SciPy, then @, {shape}", step, 0.03))
    target("@ between scipy.linalg calls, worst", min(ratios), NOISE)


if __name__ == "__main__":
    main(ordinary, examples, small_dots, mixing, mixing_with_scipy)
