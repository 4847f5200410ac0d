"""Keep one device busy for a long time, with its memory full, and check every product.

Memory is filled with copies of A, which take turns. A burst adds up several products in C, so that one comparison
vouches for them all and the device seldom waits for it.
"""

import itertools
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import psutil

from tilewright.backends import registry
from tilewright.bench.trials import BEYOND_ROUNDING
from tilewright.check.on_devices import open_device
from tilewright.check.results.record import Reading, Run
from tilewright.check.sampling import Order, expect_same
from tilewright.check.schema import BURN_IN_MATRICES, memory_bytes
from tilewright.machine import affinity
from tilewright.machine.memory import available_memory
from tilewright.measure.verification import verify
from tilewright.products import gemm

_BURST_SECONDS, _LONGEST_BURST = 1.0, 256
_READINGS, _LONGEST_GAP = 300, 60  # about so many in all, but never more seconds apart than this
_CPU_SENSORS = ("coretemp", "k10temp", "zenpower", "cpu_thermal")


class _Cpu:
    """The host as a `streaming.Device`."""

    upload, start = staticmethod(np.copy), staticmethod(gemm)

    def download(self, buffer: np.ndarray, block: np.ndarray) -> None:
        block[...] = buffer

    def wait(self) -> None:
        pass


def _is_repeated_sum(single: np.ndarray, length: int, total: np.ndarray) -> bool:
    """Whether `total` is `length` square products that were added into C. This overwrites `single`.

    Each product rounds C once for every slice of its depth, and no kernel has slices of under 64 steps.
    """
    single *= length
    allowed = length * (len(single) / 64 + 2) * np.finfo(single.dtype).eps * max(single.max(), -single.min())
    single -= total
    return bool(max(single.max(), -single.min()) <= allowed)


def burn(order: Order, tell: Callable[[Reading | None], object]) -> Run:
    """`tell` gets each reading, and None as a sign of life."""
    result, parameters = order.result, order.result.parameters
    device: Any
    device, room = (_Cpu(), available_memory()) if result.device == "cpu" else open_device(result.device, "float32")
    a, b, c = order.trial()
    count = max(1, min(memory_bytes(parameters["memory"], room), room) // a.nbytes - BURN_IN_MATRICES)
    copies = []
    # Many threads reach every NUMA node. A GPU is one thread's.
    with affinity.unpinned(), ThreadPoolExecutor(result.threads) as pool:
        for copy in (pool.map if result.threads else map)(device.upload, itertools.repeat(a, count)):
            copies.append(copy)
            tell(None)
    y, sense, sensed = device.upload(b), _sensors(result.device), dict[str, Any]()

    def burst(x: Any, length: int) -> float:
        """Leaves the sum in `c`, and returns the seconds of one product."""
        c.fill(np.nan)
        z, began = device.upload(c), time.perf_counter()
        for number in range(length):
            device.start(x, y, z, 1, 1 if number else 0)
        device.wait()
        seconds = (time.perf_counter() - began) / length
        sensed.update(sense())  # before the device idles
        device.download(z, c)
        tell(None)
        return seconds

    burst(copies[0], 1)
    length = min(int(min(_BURST_SECONDS, order.seconds / 8) / burst(copies[0], 1)), _LONGEST_BURST, len(a) // 8)
    length = 1 << (length // 2).bit_length()  # a power of two, by which a product scales exactly
    order.verify(single := c.copy(), partial(verify, a, b), BEYOND_ROUNDING)
    burst(copies[0], length)
    order.verify(verified := c.copy(), partial(_is_repeated_sum, single, length), BEYOND_ROUNDING)
    del single

    began, last, times = time.monotonic(), 0.0, []
    for x in itertools.cycle(copies):
        times.append(burst(x, length))
        expect_same(c, verified)
        if (now := time.monotonic() - began) >= min(last + min(order.seconds / _READINGS, _LONGEST_GAP), order.seconds):
            tell(Reading(round(now, 3), result.figure_of(statistics.mean(times)), **sensed))
            last, times = now, []
        if now >= order.seconds:
            break
    for x in copies:
        device.download(x, c)
        expect_same(c, a)
        tell(None)
    return Run("verified")


def _sensors(device: str) -> Callable[[], dict[str, Any]]:
    with suppress(Exception):  # Sensors are no part of the verdict.
        return _cpu_sensors if device == "cpu" else registry.named(device).inventory.sensors(device)
    return dict


def _cpu_sensors() -> dict[str, Any]:
    found: dict[str, Any] = {}
    with suppress(Exception):
        found["mhz"] = round(clock.current) or None if (clock := psutil.cpu_freq()) else None
    with suppress(Exception):
        chips = psutil.sensors_temperatures()
        found["celsius"] = max(each.current for name in _CPU_SENSORS for each in chips.get(name, ()))
    return found
