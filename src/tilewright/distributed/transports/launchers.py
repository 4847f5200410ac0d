"""Which transport the job's launcher calls for. Every rank must come to the same answer, on whatever host."""

import importlib.util
import os
import sys

from tilewright.distributed.transports import Transport
from tilewright.machine import launch


def start() -> Transport:
    """Join the job that this process was launched in."""
    transport: Transport
    if _wanted() == "shmem":
        from tilewright.distributed.transports.shmem import Shmem

        transport = Shmem()
    else:
        from tilewright.distributed.transports.mpi import Mpi

        transport = Mpi()
    if transport.size == 1 < (expected := launch.fewest_ranks()):
        raise RuntimeError(
            f"at least {expected} ranks were launched, but {transport.name} sees only this one, so the launcher does "
            "not belong to its library: use the mpiexec that came with it, or give srun the --mpi option that it needs"
        )
    launch.claim(transport.size)
    return transport


def _wanted() -> str:
    if name := os.environ.get("TILEWRIGHT_TRANSPORT", "").strip():
        if name not in ("mpi", "shmem"):
            raise ValueError(f"TILEWRIGHT_TRANSPORT must be mpi or shmem, not {name!r}")
        return name
    if "shmem4py.shmem" in sys.modules or "mpi4py.MPI" in sys.modules:
        return "shmem" if "shmem4py.shmem" in sys.modules else "mpi"
    # `oshrun` is another name for Open MPI's `mpiexec`, and ranks cannot tell which was typed.
    may_be_oshrun = "OMPI_COMM_WORLD_SIZE" in os.environ or not importlib.util.find_spec("mpi4py")
    return "shmem" if may_be_oshrun and importlib.util.find_spec("shmem4py") else "mpi"
