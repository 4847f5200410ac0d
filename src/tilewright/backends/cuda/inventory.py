"""The NVIDIA GPUs of this host, as the driver and NVML describe them. It needs no PyTorch."""

from collections.abc import Callable
from typing import Any

from tilewright.machine import gpus


def has_driver() -> bool:
    return gpus.driver() is not None


def devices() -> list[dict[str, Any]]:
    return [{"device": f"cuda:{n}", **gpus.Card(identity).description()} for n, identity in enumerate(gpus.uuids())]


def sensors(name: str) -> Callable[[], dict[str, Any]]:
    return gpus.Card(gpus.uuids()[int(name.partition(":")[2])]).sensors
