"""Mix threads, fork, Ctrl-C, first compiles, `accelerate`, profiles and `explain`: `make test-stress`.

Each round is a new process, so that everything is imported again under fire, and in every other round compiled again.
A round fails if a result is wrong, if anything but KeyboardInterrupt is raised, or if it crashes or hangs.
"""

import argparse
import contextlib
import faulthandler
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings

import numpy as np
import numpy.random  # In any program, a child that is forked during an import may hang.

import tilewright as tw
from tilewright.measure.originals import originals

ROUND_SECONDS, PATIENCE_SECONDS = 4, 30
BLAS = threading.Lock()  # OpenBLAS hangs, with or without tilewright, if a fork finds it at work


def operands(draw):
    m, k, n = (draw.choice([1, 3, 17, 64, 150, 300]) for _ in range(3))
    numbers, dtype = np.random.default_rng(draw.getrandbits(32)), draw.choice("fdDiq")
    a, b = (numbers.integers(-4, 5, shape).astype(dtype) for shape in ((m, k), (k, n)))
    if dtype in "fd" and draw.random() < 0.5:
        a /= 2  # Whole numbers take other kernels.
    with BLAS, originals():
        return a, b, a.dot(b)


def product(draw):
    a, b, expected = operands(draw)
    multiply = draw.choice([tw.matmul, tw.gemm, np.matmul, np.dot, np.ndarray.dot])
    with BLAS if multiply in (np.matmul, np.dot, np.ndarray.dot) else contextlib.nullcontext():
        assert np.array_equal(multiply(a, b), expected)


def explanation(draw):
    a, b, _ = operands(draw)
    assert "algorithm" in str(tw.explain(a, b))


def stencil(draw):
    weight, steps = draw.randrange(1, 4), draw.randrange(1, 9)

    @tw.stencil(mode="wrap")
    def shift(new, old):
        new[0, 0] = old[1, 1] + weight

    old = np.arange(300.0 * 300).reshape(300, 300)
    assert np.array_equal(shift.iterate(old, steps=steps).grid, np.roll(old, (-steps,) * 2, (0, 1)) + steps * weight)
    for _ in range(4):  # the last ones are replayed
        shift(new := np.empty_like(old), old)
        assert np.array_equal(new, np.roll(old, (-1, -1), (0, 1)) + weight)


def fork(draw):
    with BLAS:
        child = os.fork()
    if not child:
        signal.alarm(PATIENCE_SECONDS // 2)
        faulthandler.register(signal.SIGALRM, chain=True)
        try:
            act(draw, (product, explanation, stencil))
        except BaseException:
            fail()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, "a forked child failed"


def act(draw, actions=(product, product, product, explanation, stencil, fork)):
    with (
        tw.config(threads=draw.choice([1, 2, 5])) if draw.random() < 0.3 else contextlib.nullcontext(),
        tw.accelerate() if draw.random() < 0.3 else contextlib.nullcontext(),
        tw.profile() if draw.random() < 0.3 else contextlib.nullcontext() as profile,
    ):
        draw.choice(actions)(draw)
        str(profile)


def fail():
    traceback.print_exc()
    os._exit(1)


def one_round(seed):
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    end, armed, me = time.monotonic() + ROUND_SECONDS, [], os.getpid()

    def work(draw):
        try:
            while time.monotonic() < end:
                act(draw)
        except BaseException:
            fail()

    def press(draw):
        while time.monotonic() < end:
            time.sleep(draw.expovariate(30))
            os.kill(me, signal.SIGINT)

    def interrupt(*_):
        if armed and os.getpid() == me:  # only where the loop below can catch it
            armed.clear()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    draws = [random.Random(f"{seed} {number}") for number in range(4)]
    jobs = [press, work, work][: 1 + seed % 3]
    threads = [threading.Thread(target=job, args=[draw]) for job, draw in zip(jobs, draws[1:], strict=False)]
    for thread in threads:
        thread.start()
    while time.monotonic() < end:
        try:
            armed.append(True)
            act(draws[0])
            armed.clear()
        except KeyboardInterrupt:
            pass
        except BaseException:
            fail()
    for thread in threads:
        thread.join()
    last = threading.Thread(target=lambda: [action(draws[0]) for action in (product, explanation, stencil)])
    threading.excepthook = lambda _: fail()
    last.start()  # It would wait for ever for a lock that an interrupt left held.
    last.join()


def main(seconds, first_seed):
    end, failed = time.monotonic() + seconds, []
    for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first_seed)):
        command = ["timeout", str(PATIENCE_SECONDS), sys.executable, __file__, "--round", str(seed)]
        if status := subprocess.call(command, env=os.environ | ({"TILEWRIGHT_CACHE": "off"} if seed % 2 else {})):
            print(f"round {seed} ended with status {status}", flush=True)
            failed.append(seed)
    print(f"{len(failed)} of {seed + 1 - first_seed} rounds failed")
    return bool(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    parser.add_argument("--round", type=int, help="run only this round, in this process")
    options = parser.parse_args()
    sys.exit(main(options.seconds, options.seed) if options.round is None else one_round(options.round))
