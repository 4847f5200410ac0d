"""Find an OpenCL device by its name in the settings, and keep its context, queues and built kernels.

Contexts and programs belong to the process. Queues and kernels belong to a thread, because a kernel holds its
arguments between the call that sets them and the call that launches it.
"""

import functools
import os
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.backends.opencl.limits import Limits
from tilewright.machine import affinity, launch
from tilewright.machine.devices import DeviceError, is_opencl, naming_the_extra
from tilewright.measure.events import phase

with naming_the_extra("opencl"):
    import pyopencl as cl

TYPES = {"gpu": cl.device_type.GPU, "accelerator": cl.device_type.ACCELERATOR, "cpu": cl.device_type.CPU}
# OpenCL cannot say how much memory is free, so some is left for the driver and for other programs.
MEMORY_SHARE = 0.7
# NVIDIA's driver adds a few bytes of its own to each kernel's local memory, and aligns every array there.
DRIVER_LOCAL_BYTES = 256
# Programs keep their contexts alive, and users may make any number of those.
KEPT_PROGRAMS = 256

_lock = threading.Lock()


class Queues(NamedTuple):
    """Two queues of one context, so that copies need not wait for kernels. Their events carry times."""

    kernels: cl.CommandQueue
    copies: cl.CommandQueue


class _Own(threading.local):
    def __init__(self) -> None:
        self.queues = functools.cache(_new_queues)
        self.kernel = functools.lru_cache(KEPT_PROGRAMS)(_new_kernel)


@functools.cache
@phase("compile")
def devices() -> tuple[cl.Device, ...]:
    """Every device of every platform, in the order that `opencl:N` counts."""
    with affinity.unpinned():  # A driver for CPUs starts its threads here.
        try:
            platforms = cl.get_platforms()
        except cl.Error:  # which is how the loader says that no driver is installed
            return ()
        os.register_at_fork(after_in_child=_forked.set)
        return tuple(device for platform in platforms for device in platform.get_devices())


def type_name(device: cl.Device) -> str:
    return next((name for name, bit in TYPES.items() if device.type & bit), "custom")


@functools.cache
def matching(name: str) -> list[cl.Device]:
    """The devices that `opencl[:PLATFORM][:TYPE][:N]` leaves to choose from. Bare, it means the GPUs if any."""
    words = name.lower().split(":")[1:]
    found = [device for device in devices() if all(_answers_to(device, word) for word in words if not word.isdigit())]
    if not words:
        return [device for device in found if type_name(device) != "cpu"] or found
    return found[int(words[-1]) :][:1] if words[-1].isdigit() else found


def _answers_to(device: cl.Device, word: str) -> bool:
    if word in TYPES:
        return type_name(device) == word
    return word in f"{device.platform.name} {device.platform.vendor} {device.platform.version}".lower()


def find(name: str) -> cl.Device:
    """The device of this name in the settings. If several match, the ranks of a host take them in turn."""
    if found := matching(name):
        return found[launch.seat.device(len(found))]
    if not devices():
        raise DeviceError(f"device {name} is missing: no OpenCL driver was found; install the vendor's, or PoCL")
    present = (f"opencl:{n} is {x.name} ({x.platform.name}, {type_name(x)})" for n, x in enumerate(devices()))
    raise DeviceError(f"device {name} is missing: {'; '.join(present)}")


@functools.cache
def limits(device: cl.Device) -> Limits:
    is_cpu = type_name(device) == "cpu"
    return Limits(
        is_cpu=is_cpu,
        compute_units=device.max_compute_units,
        vector_bytes=4 * device.native_vector_width_float,
        work_group=device.max_work_group_size,
        work_items=tuple(device.max_work_item_sizes),
        local_bytes=max(0, device.local_mem_size - (0 if is_cpu else DRIVER_LOCAL_BYTES)),
        allocation_bytes=device.max_mem_alloc_size,
        memory_bytes=device.global_mem_size,
        float64="cl_khr_fp64" in device.extensions.split(),
        shares_host_memory=is_cpu,
    )


def usable_bytes(device: cl.Device) -> int:
    alike = sum(each.platform == device.platform and each.type == device.type for each in devices())
    return int(MEMORY_SHARE * limits(device).memory_bytes) // launch.seat.sharers(max(alike, 1))


def queues(name: str) -> Queues:
    """This thread's queues on the device of this name."""
    if _forked.is_set():
        raise DeviceError("OpenCL does not survive a fork: start processes with 'spawn' or 'forkserver'")
    return _own.queues(find(name))


def queue_of(arrays: Sequence[Any]) -> cl.CommandQueue:
    """The queue on which to work on the user's arrays: the first that they name."""
    if not all(map(is_opencl, arrays)):
        raise ValueError("the arrays of a call must be in one place, but only some of these are on an OpenCL device")
    if len({x.context for x in arrays}) > 1:
        raise ValueError("the arrays of a call must be in one place, but these belong to different OpenCL contexts")
    queue: cl.CommandQueue | None = next((x.queue for x in arrays if x.queue is not None), None)
    if queue is None:
        raise ValueError("none of these OpenCL arrays has a queue: give one with array.with_queue(queue)")
    return queue


def kernel(queue: cl.CommandQueue, source: str, name: str) -> cl.Kernel:
    """This thread's kernel `name` from `source`, which is built once for the queue's context and device."""
    return _own.kernel(queue.context, queue.device, source, name)


@phase("compile")
def _new_queues(device: cl.Device) -> Queues:
    with _lock:
        context = _context(device)
    profiling = cl.command_queue_properties.PROFILING_ENABLE
    return Queues(*(cl.CommandQueue(context, device, profiling) for _ in Queues._fields))


@functools.cache
def _context(device: cl.Device) -> cl.Context:
    return cl.Context([device])


@phase("compile")
def _new_kernel(context: cl.Context, device: cl.Device, source: str, name: str) -> cl.Kernel:
    with _lock:
        return cl.Kernel(_program(context, device, source), name)


@functools.lru_cache(KEPT_PROGRAMS)
def _program(context: cl.Context, device: cl.Device, source: str) -> cl.Program:
    # Without this, a GPU may round float32 division and roots less exactly than NumPy.
    can_round = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    options = ["-cl-fp32-correctly-rounded-divide-sqrt"] if can_round else []
    with warnings.catch_warnings():  # Some drivers fill the log of every build, and users cannot act on it.
        warnings.simplefilter("ignore", cl.CompilerWarning)
        program: cl.Program = cl.Program(context, source).build(options, [device])
    return program


_own = _Own()
_forked = threading.Event()
