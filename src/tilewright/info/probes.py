"""Ask drivers and libraries about themselves, each in a process of its own, since a broken one may crash or hang."""

import json
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from typing import Any

from tilewright.machine import gpus

PATIENCE_SECONDS = 30  # GPUs that are not kept awake take seconds each to start


def cuda() -> list[dict[str, Any]]:
    return [{"device": f"cuda:{n}", **gpus.Card(identity).description()} for n, identity in enumerate(gpus.uuids())]


def opencl() -> list[dict[str, Any]]:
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


def mpi() -> dict[str, Any]:
    import mpi4py

    mpi4py.rc.initialize = False
    from mpi4py import MPI

    name, version = MPI.get_vendor()
    return {"library": f"{name} {'.'.join(map(str, version))}", "mpiexec": shutil.which("mpiexec")}


def run(name: str) -> Any:
    """What the probe of this name returns. Raises RuntimeError with the reason if it cannot say."""
    if name == "cuda" and not gpus.driver():
        return []
    module = {"opencl": "pyopencl", "mpi": "mpi4py"}.get(name)
    if module and not find_spec(module):
        raise RuntimeError(f"not installed: it needs the extra tilewright[{name}]")
    command = [sys.executable, "-P", "-c", f"import {__name__} as probes; probes._report(probes.{name})"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"no answer in {PATIENCE_SECONDS} s") from None
    if done.returncode < 0:
        raise RuntimeError(f"crashed: {signal.strsignal(-done.returncode)}")
    if done.returncode:
        raise RuntimeError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return json.loads(done.stdout.splitlines()[-1])  # Drivers print too.


def _report(probe: Any) -> None:
    try:
        print("\n" + json.dumps(probe()), flush=True)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())}")
