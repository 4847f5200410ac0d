"""NVIDIA's GPUs, numbered as CUDA numbers them.

NVML ignores CUDA_VISIBLE_DEVICES and has an order of its own, so each card is found in it by the UUID from CUDA.
"""

import ctypes
import uuid
from collections.abc import Callable
from typing import Any

from tilewright.machine.devices import DeviceError, naming_the_extra

_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


def driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def uuids() -> list[str]:
    """Of cuda:0, cuda:1 and so on. This starts CUDA's driver, which a forked child can then no longer use."""
    if not (library := driver()):
        return []

    def call(name: str, *arguments: Any) -> int:
        if (status := getattr(library, name)(*arguments)) not in (0, _NO_DEVICE):
            raise DeviceError(f"the NVIDIA driver is installed, but {name} fails with CUDA error {status}")
        return int(status)

    count, device, raw, found = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16), []
    if call("cuInit", 0) != _NO_DEVICE:
        call("cuDeviceGetCount", ctypes.pointer(count))
    for ordinal in range(count.value):
        call("cuDeviceGet", ctypes.pointer(device), ordinal)
        call("cuDeviceGetUuid", raw, device)  # the first version, which for a MIG instance gives its card's
        found.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
    return found


class Card:
    """One GPU in NVML. What it does not support is None."""

    def __init__(self, identity: str) -> None:
        with naming_the_extra("cuda"):
            import pynvml
        pynvml.nvmlInit()
        self._nvml, self._handle, self.uuid = pynvml, pynvml.nvmlDeviceGetHandleByUUID(identity), identity

    def description(self) -> dict[str, Any]:
        nvml = self._nvml
        uncorrected = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
        return {
            "name": self._ask("Name"),
            "uuid": self.uuid,
            "driver": nvml.nvmlSystemGetDriverVersion(),
            "compute_capability": self._ask("CudaComputeCapability", then=lambda pair: "{}.{}".format(*pair)),
            "memory_bytes": self._ask("MemoryInfo", then=lambda memory: memory.total),
            "ecc": self._ask("CurrentEccMode", then=bool),
            "uncorrected_ecc_errors": self._ask("TotalEccErrors", *uncorrected),
            "max_mhz": self._ask("MaxClockInfo", nvml.NVML_CLOCK_SM),
            "power_limit_watts": self._ask("EnforcedPowerLimit", then=_watts),
            "default_power_limit_watts": self._ask("PowerManagementDefaultLimit", then=_watts),
            "pcie_lanes": self._ask("CurrPcieLinkWidth"),
            "max_pcie_lanes": self._ask("MaxPcieLinkWidth"),
        }

    def sensors(self) -> dict[str, Any]:
        return {
            "celsius": self._ask("Temperature", self._nvml.NVML_TEMPERATURE_GPU),
            "mhz": self._ask("ClockInfo", self._nvml.NVML_CLOCK_SM),
            "watts": self._ask("PowerUsage", then=_watts),
        }

    def _ask(self, name: str, *arguments: int, then: Callable[[Any], Any] = lambda value: value) -> Any:
        try:
            return then(getattr(self._nvml, f"nvmlDeviceGet{name}")(self._handle, *arguments))
        except self._nvml.NVMLError:
            return None


def _watts(milliwatts: int) -> float:
    return milliwatts / 1000
