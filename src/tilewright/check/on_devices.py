"""The workloads on a GPU. Back ends differ only in how the device is opened."""

from typing import Any

import numpy as np

from tilewright.backends import registry
from tilewright.bench.trials import BEYOND_ROUNDING
from tilewright.check.results.record import Run
from tilewright.check.sampling import Order, copy_and_erase, expect_same, repeat
from tilewright.measure.timing import time_rounds, timed

_MOST_SAMPLES = 16


def open_device(name: str, dtype: str) -> tuple[Any, int]:
    return registry.named(name).measuring.open_device(name, dtype)


def product(order: Order) -> Run:
    """The samples are the kernel's."""
    device, _ = open_device(order.result.device, order.result.parameters["dtype"])
    a, b, c = trial = order.trial()

    def once() -> dict[str, float]:
        z = device.upload(c)  # so that a kernel which does nothing cannot find the last result in this memory
        copy_in, (x, y) = timed(lambda: (device.upload(a), device.upload(b)))
        for _ in range(2):  # The first brings the clock up.
            kernel, _ = timed(lambda: (device.start(x, y, z, 1, 0), device.wait()))
        copy_out, _ = timed(lambda: device.download(z, c))
        return {"copy_in": copy_in, "kernel": kernel, "copy_out": copy_out}

    def compared() -> dict[str, float]:
        seconds = once()
        expect_same(copy_and_erase(c), verified)
        return seconds

    once()
    order.verify(verified := copy_and_erase(c), trial.is_right, BEYOND_ROUNDING)
    timings = time_rounds(compared, seconds=order.seconds, most_rounds=_MOST_SAMPLES)
    phases = {name: list(timing.samples) for name, timing in timings.items()}
    return Run("verified", samples=phases["kernel"], phases=phases)


def transfer(order: Order) -> Run:
    device, _ = open_device(order.result.device, "float32")
    sent = np.random.default_rng().random(order.result.parameters["bytes"] // 4, np.float32)[None]
    back, held = np.full_like(sent, np.nan), [device.upload(sent)]

    def copy_in() -> None:
        held.clear()
        held.append(device.upload(sent))

    def copy_out() -> None:
        device.download(held[0], back)

    def fetch() -> np.ndarray:
        copy_out()
        return copy_and_erase(back)

    call, take = (
        (copy_in, fetch) if order.result.parameters["direction"] == "in" else (copy_out, lambda: copy_and_erase(back))
    )
    return repeat(order, call, take, lambda values: np.array_equal(values, sent), "the data came back changed")


WORKLOADS = {"product": product, "transfer": transfer}
