"""The OpenCL devices of this host."""

from collections.abc import Callable
from typing import Any

from tilewright.machine.devices import require_extra


def has_driver() -> bool:
    require_extra("opencl", "pyopencl")
    return True  # Only loading the drivers would show that there are none.


def devices() -> list[dict[str, Any]]:
    from tilewright.backends.opencl import runtime

    return [
        {
            "device": f"opencl:{number}",
            "name": device.name,
            "type": runtime.type_name(device),
            "platform": device.platform.name,
            "driver": device.driver_version,
            "memory_bytes": device.global_mem_size,
            "ecc": bool(device.error_correction_support),
            "float64": runtime.limits(device).float64,
        }
        for number, device in enumerate(runtime.devices())
    ]


def sensors(name: str) -> Callable[[], dict[str, Any]]:
    return dict  # OpenCL reports none.
