"""Whether a launcher such as mpiexec, oshrun or srun started this process as one of several ranks."""

import os
from typing import NamedTuple

# Open MPI; MPICH and Intel MPI; MVAPICH; Cray; Slurm's srun.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "PALS_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_NUMBERS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID", "SLURM_PROCID")
_RANK_PID = "_TILEWRIGHT_RANK_PID"


class Seat(NamedTuple):
    """This rank's place among those on its host that see the same GPUs. They take the devices in turn."""

    place: int = 0
    seats: int = 1

    def device(self, count: int) -> int:
        return self.place % count

    def sharers(self, count: int) -> int:
        """How many of the ranks, this one included, are on its device."""
        return len(range(self.device(count), self.seats, count))


seat = Seat()


def ranks() -> int:
    """How many ranks the launcher started, or 0 if this process is alone."""
    if os.environ.get(_RANK_PID, str(os.getpid())) != str(os.getpid()):
        return 0
    count = next((int(text) for name in _SIZES if (text := os.environ.get(name, "")).isdecimal()), 0)
    return count if count > 1 else 0


def rank() -> int:
    """This process's number among the `ranks`, as the launcher counts."""
    return next((int(text) for name in _NUMBERS if (text := os.environ.get(name, "")).isdecimal()), 0)


def claim() -> None:
    """This process is the rank. Its children inherit the launcher's variables, but are not."""
    if ranks():  # A process that is alone may yet launch a job.
        os.environ[_RANK_PID] = str(os.getpid())
