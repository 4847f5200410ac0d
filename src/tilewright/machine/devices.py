"""What every back end on a device shares: the error for one that cannot be used, and whose array is whose."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

_NEEDS = {
    "cuda": "a CUDA GPU needs PyTorch, Triton and nvidia-ml-py",
    "opencl": "an OpenCL device needs PyOpenCL",
    "mpi": "ranks under mpiexec or srun need mpi4py and an MPI library",
    "shmem": "OpenSHMEM ranks need shmem4py",
}


class DeviceError(ValueError):
    """A device was asked for and cannot be used."""


@contextmanager
def naming_the_extra(extra: str) -> Iterator[None]:
    """Surrounds the first import of anything that only this extra installs."""
    try:
        yield
    except ImportError as error:
        message = f"{_NEEDS[extra]} ({error}): install the extra tilewright[{extra}] from its source"
        raise DeviceError(message) from error


def require_extra(extra: str, module: str) -> None:
    """Raise RuntimeError unless the module that this extra installs is there. It is not imported."""
    if not find_spec(module):
        raise RuntimeError(f"not installed: it needs the extra tilewright[{extra}]")


def is_opencl(x: Any) -> bool:
    """Whether x is a `pyopencl.array.Array`, found out without importing PyOpenCL."""
    return isinstance(x, getattr(sys.modules.get("pyopencl.array"), "Array", ()))
