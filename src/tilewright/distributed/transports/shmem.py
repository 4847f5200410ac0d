"""Pieces as OpenSHMEM's one-sided puts.

Only symmetric memory can be written from afar, so each rank keeps there a few slots for every other. A sender puts a
piece in the next slot and then its number in `filled`. The receiver copies it out and puts that number in the
sender's `emptied`, which frees the slot.
"""

import ctypes
import itertools
import math
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tilewright.distributed.transports import Progress
from tilewright.machine.devices import naming_the_extra

# With this component, which OpenSHMEM has no use for, Open MPI 4.1 crashes at exit.
os.environ.setdefault("OMPI_MCA_osc", "^rdma")

with naming_the_extra("shmem"):
    import shmem4py

    shmem4py.rc(threads=True, thread_level="serialized")
    from shmem4py import shmem

HEAP_BYTES = 64 << 20  # a quarter of Open MPI's symmetric heap
# Over TCP, a put lands only when its target polls. In Open MPI, no OpenSHMEM call does that without blocking.
_make_progress = getattr(ctypes.CDLL(sys.modules["shmem4py.api"].__file__), "opal_progress", shmem.quiet)


class Shmem:
    name = "OpenSHMEM"
    window = 8

    def __init__(self) -> None:
        self.rank, self.size = shmem.my_pe(), shmem.n_pes()
        self.any_thread = shmem.query_thread() >= shmem.THREAD_SERIALIZED
        self.piece_bytes = min(1 << 20, max(HEAP_BYTES // (self.size * self.window) // 64, 16) * 64)
        self._slots = _symmetric((self.size, self.window, self.piece_bytes), np.uint8)
        self._filled, self._emptied = numbers = _symmetric((2, self.size, self.window, 1), np.int64)
        numbers.fill(-1)
        shmem.barrier_all()
        self._open = True
        self._sent: defaultdict[int, Iterator[int]] = defaultdict(itertools.count)
        self._received: defaultdict[int, Iterator[int]] = defaultdict(itertools.count)

    def send(self, piece: NDArray[Any], peer: int) -> Progress:
        number = next(self._sent[peer])
        slot = number % self.window
        yield from self._until(self._emptied[peer, slot], number - self.window)
        data = np.ascontiguousarray(piece).reshape(-1).view(np.uint8)
        shmem.put(self._slots[self.rank, slot, : data.size], data, peer)
        shmem.fence()
        self._tell(self._filled[self.rank, slot], number, peer)

    def receive(self, piece: NDArray[Any], peer: int) -> Progress:
        number = next(self._received[peer])
        slot = number % self.window
        yield from self._until(self._filled[peer, slot], number)
        piece[...] = self._slots[peer, slot, : piece.nbytes].view(piece.dtype).reshape(piece.shape)
        self._tell(self._emptied[self.rank, slot], number, peer)

    def _until(self, word: NDArray[np.int64], number: int) -> Progress:
        while not shmem.test(word, shmem.CMP_GE, number):
            _make_progress()
            yield

    def _tell(self, word: NDArray[np.int64], number: int, peer: int) -> None:
        shmem.atomic_set(word, number, peer)
        shmem.quiet()

    def is_open(self) -> bool:
        return self._open

    def before_finalising(self, action: Callable[[], None]) -> None:
        """OpenSHMEM has no hook for this, and before version 1.6 no way to ask afterwards."""
        finalize = shmem.finalize

        def close() -> None:
            action()
            self._open = False
            finalize()

        shmem.finalize = close

    def abort(self, status: int) -> NoReturn:
        shmem.global_exit(status)


def _symmetric(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Memory that is never freed: freeing is collective, and at exit Python collects on some ranks and not others."""
    memory = shmem.alloc(math.prod(shape), np.dtype(dtype).itemsize, clear=False)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    return np.frombuffer(memory, dtype).reshape(shape)
