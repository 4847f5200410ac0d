"""The group of all the launched ranks, and one for each communicator that a user passes."""

from typing import Any

from tilewright.distributed import placement
from tilewright.distributed.group import Group
from tilewright.distributed.transports import launchers

world = Group(launchers.start())
placement.settle(world)


def group_of(comm: Any) -> Group:
    """All the ranks if `comm` is None. The first call with a communicator is collective."""
    if comm is None:
        return world
    from tilewright.distributed.transports import mpi

    return world if mpi.is_world(comm) and world.transport.name == mpi.Mpi.name else mpi.kept_on(comm, Group)
