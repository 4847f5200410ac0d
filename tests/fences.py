"""Arrays against pages that crash the process when touched."""

import ctypes
import mmap

import numpy as np


class Fence:
    """Memory between two such pages."""

    def __init__(self, pages=128):
        memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
        for page in (memory, memory[-mmap.PAGESIZE :]):
            assert ctypes.pythonapi.mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0) == 0
        self.inside = memory[mmap.PAGESIZE : -mmap.PAGESIZE]

    def place(self, x, order, at_end):
        """A copy of `x` that touches one of the pages."""
        step = {"reversed": -1, "spaced": 2}.get(order, 1)
        size = ((x.size - 1) * abs(step) + 1) * x.itemsize
        flat = (self.inside[-size:] if at_end else self.inside[:size]).view(x.dtype)[::step]
        placed = flat.reshape(x.shape, order="F" if order == "F" else "C")
        placed[...] = x
        return placed
