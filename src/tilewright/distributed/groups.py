"""The group of all the launched ranks, and one for each communicator that a user passes."""

from typing import Any

from tilewright.distributed import lifetime, placement
from tilewright.distributed.group import Group

world = lifetime.join()
placement.settle(world)


def group_of(comm: Any) -> Group:
    """All the ranks if `comm` is None. The first call with a communicator is collective."""
    if comm is None:
        return world
    from tilewright.distributed.transports import mpi

    if mpi.is_world(comm) and world.transport.name == mpi.Mpi.name:
        return world
    return mpi.kept_on(comm, lifetime.watched)
