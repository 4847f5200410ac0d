"""Whether a launcher such as mpiexec, oshrun or srun started this process as one of several ranks."""

import os
from typing import NamedTuple


class _Launcher(NamedTuple):
    """The variables that a launcher sets. Some tell the job's size only to the MPI library."""

    rank: str
    size: str = ""
    size_on_host: str = ""


_ANY_PMIX = _Launcher("PMIX_RANK")
# Slurm comes late, because the other launchers use srun to reach the hosts and their ranks inherit its variables.
_LAUNCHERS = (
    _Launcher("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Open MPI
    _Launcher("PMI_RANK", "PMI_SIZE"),  # MPICH and Intel MPI
    _Launcher("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),  # MVAPICH
    _Launcher("PMI_ID", size_on_host="MPI_LOCALNRANKS"),  # MPICH's mpiexec -pmi-port
    _Launcher("PALS_RANKID", size_on_host="PALS_LOCAL_SIZE"),  # Cray's PALS
    _Launcher("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # srun
    _ANY_PMIX,
)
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
_joined_size: int | None = None


def ranks() -> int:
    """How many ranks the launcher started. It is 0 if this process is alone, and while `size_is_hidden`."""
    launcher = _launcher()
    count = (_joined_size or _number(launcher.size)) if launcher else 0
    return count if count > 1 else 0


def size_is_hidden() -> bool:
    """Whether a launcher started this process, and only joining the job can tell if there are other ranks."""
    launcher = _launcher()
    return launcher is not None and not launcher.size and _joined_size is None


def fewest_ranks() -> int:
    """How many ranks there must be at least, going by the launcher's variables."""
    launcher = _launcher()
    return max(ranks(), _number(launcher.size_on_host), rank() + 1) if launcher else 1


def rank() -> int:
    """This process's number among the `ranks`, as the launcher counts."""
    return _number(launcher.rank) if (launcher := _launcher()) else 0


def claim(joined_size: int | None = None) -> None:
    """This process is the rank. Its children inherit the launcher's variables, but are not."""
    global _joined_size
    if ranks() or size_is_hidden():  # A process that is alone may yet launch a job.
        os.environ[_RANK_PID] = str(os.getpid())
        _joined_size = joined_size or _joined_size


def _launcher() -> _Launcher | None:
    if os.environ.get(_RANK_PID, str(os.getpid())) != str(os.getpid()):
        return None
    found = next((each for each in _LAUNCHERS if os.environ.get(each.size or each.rank, "").isdecimal()), None)
    # Open MPI sets PMIX_RANK in a program that it finds to be alone, whose children then inherit it.
    return None if found is _ANY_PMIX and os.environ.get("OMPI_MCA_ess") == "singleton" else found


def _number(variable: str) -> int:
    return int(text) if (text := os.environ.get(variable, "")).isdecimal() else 0
