"""The group of all the launched ranks, and one for each communicator that a user passes."""

from typing import Any

from tilewright.distributed.group import Group
from tilewright.distributed.transports import launchers

world = Group(launchers.start())


def group_of(comm: Any) -> Group:
    """All the ranks if `comm` is None. The first call with a communicator is collective."""
    if comm is None:
        return world
    from tilewright.distributed.transports import mpi

    return mpi.kept_on(comm, lambda: Group(mpi.Mpi(comm)))
