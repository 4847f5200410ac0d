"""Products and stencils over the ranks of an MPI or OpenSHMEM job. With no launcher, there is one rank."""

from tilewright.distributed.array import DistributedArray
from tilewright.distributed.creation import fromfunction, scatter, zeros
from tilewright.distributed.files import load
from tilewright.distributed.groups import world

rank, size = world.rank, world.size

__all__ = ["DistributedArray", "fromfunction", "load", "rank", "scatter", "size", "zeros"]
