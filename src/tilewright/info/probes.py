"""Ask drivers and libraries about themselves, each in a process of its own, since a broken one may crash or hang."""

import json
import shutil
import signal
import subprocess
import sys
from typing import Any

from tilewright.backends import registry
from tilewright.machine.devices import require_extra

TIMEOUT_SECONDS = 30  # GPUs that are not kept awake take seconds each to start


def mpi() -> dict[str, Any]:
    import mpi4py

    mpi4py.rc.initialize = False
    from mpi4py import MPI

    name, version = MPI.get_vendor()
    return {"library": f"{name} {'.'.join(map(str, version))}", "mpiexec": shutil.which("mpiexec")}


def run(name: str) -> Any:
    """Describe "mpi", or the devices of the back end of this name. Raises RuntimeError with the reason if it cannot."""
    if name == "mpi":
        require_extra("mpi", "mpi4py")
    elif not registry.named(name).inventory.has_driver():
        return []
    command = [sys.executable, "-P", "-c", f"import {__name__} as probes; probes._report({name!r})"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"no answer in {TIMEOUT_SECONDS} s") from None
    if done.returncode < 0:
        raise RuntimeError(f"crashed: {signal.strsignal(-done.returncode)}")
    if done.returncode:
        raise RuntimeError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return json.loads(done.stdout.splitlines()[-1])  # Drivers print too.


def _report(name: str) -> None:
    try:
        probe = mpi if name == "mpi" else registry.named(name).inventory.devices
        print("\n" + json.dumps(probe()), flush=True)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())}")
