"""The machine's description, as `tilewright info` prints it and a check records it."""

import dataclasses
import functools
import os
import platform
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from typing import Any

from tilewright import settings
from tilewright.backends import registry
from tilewright.info import probes, scheduler
from tilewright.info.advice import advise
from tilewright.machine import affinity, cgroups, cores, hardware
from tilewright.machine.blas import numpy_blas
from tilewright.machine.memory import available_memory
from tilewright.machine.processor import this_processor
from tilewright.measure import counters

LIBRARIES = ("tilewright", "numpy", "llvmlite", "scipy", "torch", "triton", "pyopencl", "mpi4py", "shmem4py")
# Those that affect speed. The rest of the environment may hold secrets, and is never read.
VARIABLES = (
    *("OMP_NUM_THREADS", "OMP_PROC_BIND", "OMP_PLACES", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "NUMPY_MADVISE_HUGEPAGE", "TILEWRIGHT_TRANSPORT", "UCX_TLS"),
    *("FI_PROVIDER", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_LAUNCH_BLOCKING"),
)


def describe() -> dict[str, Any]:
    """Plain JSON data, by section. One that could not be read is `{"error": reason}`."""
    with ThreadPoolExecutor() as pool:
        probed = [*(backend.name for backend in registry.DEVICES), "mpi"]
        asked = {name: pool.submit(probes.run, name).result for name in probed}
        sections: dict[str, Callable[[], Any]] = {
            "host": _host,
            "cpu": _cpu,
            "caches": hardware.caches,
            "numa": hardware.numa_nodes,
            "cores": _cores,
            "memory": lambda: hardware.memory() | {"available_bytes": available_memory()},
            "counters": counters.survey,
            "libraries": lambda: {name: _version(name) for name in LIBRARIES},
            "blas": numpy_blas,
            "scheduler": scheduler.job,
            "settings": lambda: dataclasses.asdict(settings.current()),
            "variables": lambda: {name: os.environ[name] for name in VARIABLES if name in os.environ},
            **asked,
        }
        machine = {name: _attempt(section) for name, section in sections.items()}
    return machine | {"advice": advise(machine)}


def _attempt(section: Callable[[], Any]) -> Any:
    try:
        return section()
    except Exception as error:
        return {"error": str(error) or type(error).__name__}


def _host() -> dict[str, Any]:
    system = platform.system()
    with suppress(OSError):
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return {
        "name": socket.gethostname(),
        "os": system,
        "kernel": platform.release(),
        "architecture": platform.machine(),
        "python": platform.python_version(),
    }


def _cpu() -> dict[str, Any]:
    processor = this_processor()
    return hardware.cpus() | {"core": processor.core, "instruction_sets": [x.name for x in processor.instruction_sets]}


def _cores() -> dict[str, Any]:
    online, allowed, usable = os.cpu_count() or 1, len(affinity.allowed()), cores.usable_cores()
    quota = cgroups.cpu_quota()
    limit = f"a cgroup quota of {quota:g}" if usable < allowed else "the affinity mask" if usable < online else None
    threads = cores.threads_for(settings.current())
    setters = (name for name in ("TILEWRIGHT_THREADS", "OMP_NUM_THREADS") if os.environ.get(name))
    return {
        "online": online,
        "usable": usable,
        "limited_by": limit,
        "threads": threads,
        "threads_set_by": next(setters, "the program or its ranks") if threads != usable else None,
    }


@functools.cache
def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
