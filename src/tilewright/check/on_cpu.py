"""The workloads on the CPU. Each makes one run under the current settings, or raises."""

import functools
import os
from typing import Any

import numpy as np

from tilewright.backends.cpu.peak import peak_workload
from tilewright.bench import of_stencils
from tilewright.bench.trials import BEYOND_ROUNDING
from tilewright.check.plan import STENCILS
from tilewright.check.results.record import Run
from tilewright.check.sampling import Order, copy_and_erase, repeat, samples
from tilewright.machine.processor import this_processor
from tilewright.stencils import index, stencil

_PIECE = 1 << 16  # elements that are verified at a time


def peak(order: Order) -> Run:
    result, threads = order.result, order.result.threads or 1
    isa, dtype = this_processor().instruction_set(result.parameters["isa"]), np.dtype(result.parameters["dtype"])
    spin, operations, totals, _ = workload = peak_workload(isa, dtype, threads)
    result.work = operations / 1e9
    return repeat(
        order, spin, lambda: copy_and_erase(totals), workload.is_right, "the sums of the multiply-adds are wrong"
    )


@stencil
def _number(x: Any, y: Any) -> None:
    x[0] = 0
    y[0] = index(0)


def bandwidth(order: Order) -> Run:
    """Sums of whole numbers are exact, so the last result vouches for every call."""
    x, y = (np.empty(order.result.parameters["bytes"] // 8) for _ in range(2))
    _number(x, y)  # Each thread is the first to touch its part, which puts that on its own NUMA node.
    calls = 0

    def call() -> None:
        nonlocal calls
        of_stencils.stream(x, y)
        calls += 1

    def is_right(sums: np.ndarray) -> bool:
        pieces = ((first, sums[first : first + _PIECE]) for first in range(0, len(sums), _PIECE))
        return all(np.array_equal(piece, calls * np.arange(first, first + len(piece))) for first, piece in pieces)

    call()
    run = Run("verified", samples=samples(order, call))
    order.verify(x, is_right, "the sums that were streamed through memory are wrong")
    return run


def product(order: Order) -> Run:
    if order.result.core is not None:
        os.sched_setaffinity(0, {order.result.core})
    trial = order.trial()
    return repeat(order, trial.run, lambda: copy_and_erase(trial.c), trial.is_right, BEYOND_ROUNDING)


def steps(order: Order) -> Run:
    name, side, count, dtype = (order.result.parameters[key] for key in ("stencil", "size", "steps", "dtype"))
    function = getattr(of_stencils, name)
    start = of_stencils.StencilCase(name, (side,) * STENCILS[name][0], count, dtype).grid()
    ours, last = stencil(function), dict[str, np.ndarray]()

    def call() -> None:
        last.clear()  # A grid that was held would make the call fault in fresh pages, at the cost of many steps.
        last["grid"] = ours.iterate(start, steps=count).grid

    is_right = functools.partial(of_stencils.steps_are_right, function, start, count)
    return repeat(order, call, lambda: copy_and_erase(last.pop("grid")), is_right, "the grid differs from NumPy's")


WORKLOADS = {"peak": peak, "bandwidth": bandwidth, "stencil": steps} | dict.fromkeys(
    ("product", "scaling", "core"), product
)
