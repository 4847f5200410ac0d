"""The back ends, and which one a call runs on. To add a device, write the modules of `protocol`, and a row here."""

import functools
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np

from tilewright import settings
from tilewright.backends import dlpack
from tilewright.jit import compiler
from tilewright.machine import interrupts
from tilewright.machine.devices import is_opencl
from tilewright.measure.events import phase

if TYPE_CHECKING:  # A program that only multiplies never loads the stencil forms that the protocols mention.
    from tilewright.backends import protocol

Provided = TypeVar("Provided")


class _Module(Generic[Provided]):
    """A module of a back end's package. The first use imports it, and leaves it as a plain attribute of the row."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __set_name__(self, owner: type, attribute: str) -> None:
        self._attribute = attribute

    @phase("compile")
    def __get__(self, backend: "Backend | None", owner: type) -> Provided:
        if backend is None:  # Only a row has modules, not the class.
            raise AttributeError(self._attribute)
        if backend is CPU:
            # Neither Ctrl-C nor a fork may leave it half imported. A device's libraries load too slowly for this.
            with interrupts.deferred(), compiler.lock:
                module = importlib.import_module(f"{__package__}.cpu.backend")
        else:
            module = importlib.import_module(f"{__package__}.{backend.name}.{self._path}")
        vars(backend)[self._attribute] = module
        return cast(Provided, module)


@dataclass(frozen=True, eq=False)
class Backend:
    """What is known of a kind of device without importing its package. Each module is imported at its first use."""

    name: str  # of its package, and of its devices up to the first colon
    title: str
    holds: Callable[[Any], bool]  # whether an array lies on such a device
    nominal_flops: float  # in float32, of a device or of one CPU thread; ranks share a product in this proportion
    ignored_settings: tuple[str, ...] = ()
    pci_vendors: tuple[str, ...] = ()  # whose GPUs it should find
    visibility_variables: tuple[str, ...] = ()  # by which a user chooses the GPUs that a process sees

    products = _Module["protocol.Products"]("products")
    stencils = _Module["protocol.Stencils"]("stencils.runners")
    arrays = _Module["protocol.Arrays"]("arrays")
    measuring = _Module["protocol.Measuring"]("measuring")
    inventory = _Module["protocol.Inventory"]("inventory")


CPU = Backend("cpu", "CPU", holds=lambda x: False, nominal_flops=3e11)
DEVICES = [
    Backend(
        "cuda",
        "CUDA",
        holds=lambda x: dlpack.gpu_index(x) is not None,
        nominal_flops=4e13,
        pci_vendors=("0x10de",),  # NVIDIA
        visibility_variables=("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"),
    ),
    Backend(
        "opencl",
        "OpenCL",
        holds=is_opencl,
        nominal_flops=3e12,
        ignored_settings=("threads", "arithmetic"),
        pci_vendors=("0x1002", "0x8086"),  # AMD and Intel
        visibility_variables=("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"),
    ),
]


@functools.cache
def named(device: str) -> Backend:
    """The back end of a device such as "cuda:1"."""
    return {backend.name: backend for backend in (CPU, *DEVICES)}[device.partition(":")[0]]


def holder_of(*arrays: Any) -> Backend | None:
    """The back end whose device holds one of the arrays, if any does. Of several, it is the last in `DEVICES`."""
    if others := [x for x in arrays if x is not None and not isinstance(x, np.ndarray)]:
        for backend in reversed(DEVICES):
            for x in others:
                if backend.holds(x):
                    return backend
    return None


def choose(*arrays: Any) -> Backend:
    """A call runs where its arrays lie, or for host arrays on the device of the current settings."""
    return holder_of(*arrays) or named(settings.current().device)


def stencil_runner(arrays: Sequence[Any]) -> "protocol.StencilRunner":
    chosen = settings.current()
    return (holder_of(*arrays) or named(chosen.device)).stencils.runner_for(arrays, chosen)
