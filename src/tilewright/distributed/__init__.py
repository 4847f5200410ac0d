"""Products and stencils over the ranks of an MPI or OpenSHMEM job. With no launcher, there is one rank."""

from tilewright.distributed.array import DistributedArray
from tilewright.distributed.creation import fromfunction, load, scatter, zeros
from tilewright.distributed.groups import world
from tilewright.distributed.products import matmul

rank, size = world.rank, world.size

__all__ = ["DistributedArray", "fromfunction", "load", "matmul", "rank", "scatter", "size", "zeros"]
