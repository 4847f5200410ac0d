"""Memory for the grids that `iterate` makes.

Fresh pages cost as much as ten steps, and far more in some virtual machines. So when a large grid dies, its memory is
kept for the next evolution of the same size. Meanwhile Linux may take it back at no cost if it needs it (MADV_FREE).
"""

import ctypes
import itertools
import mmap
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from tilewright.jit.system import CACHE_LINE

_PAGE, _HUGE_PAGE = 4096, 2 << 20
_STAGGER = 17 * CACHE_LINE  # a load waits for an earlier store at the same place in another page, so grids start apart
_LARGE = 128 << 10  # from here on, malloc may go to the system for every block
_LENT = 16 << 20  # a smaller block is not worth a system call

_spare: deque[mmap.mmap] = deque(maxlen=0)  # as many as the latest evolution used


@cache
def _can_lend() -> bool:
    """Some kernels and sandboxes refuse MADV_FREE."""
    with suppress(OSError), mmap.mmap(-1, _PAGE, mmap.MAP_PRIVATE) as page:
        page.madvise(mmap.MADV_FREE)
        return True
    return False


def _block(size: int) -> mmap.mmap:
    with suppress(IndexError):
        while len(block := _spare.pop()) != size:
            del block
        return block
    try:
        block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError(f"there is no room for a grid of {size / 2**20:,.1f} MiB") from None
    with suppress(OSError):
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def _lease(size: int) -> Any:
    """`size` bytes or more, which return to the spare blocks when the last array over them dies."""
    block = _block(size if size < _HUGE_PAGE else -(-size // _HUGE_PAGE) * _HUGE_PAGE)
    lease: Any = (ctypes.c_char * len(block)).from_buffer(block)
    # Python drops an exception that is raised in a finaliser. So this one runs no Python code, which Ctrl-C could stop.
    advice = [mmap.MADV_FREE] if len(block) >= _LENT and _can_lend() else []
    steps = itertools.chain(map(block.madvise, advice), map(_spare.append, [block]))
    lease.finaliser = weakref.ref(lease, partial(next, filter(None, steps)))
    return lease


def new_grids(shape: tuple[int, ...], layouts: Sequence[tuple[np.dtype, tuple[int, ...], int]]) -> list[np.ndarray]:
    """An empty grid that starts on a cache line, for each dtype, strides and size in bytes."""
    global _spare
    grids = []
    for number, (dtype, strides, size) in enumerate(layouts):
        if size >= _LARGE and _spare.maxlen != len(layouts):
            _spare = deque(_spare.copy(), len(layouts))
        memory: Any = _lease(size + _PAGE) if size >= _LARGE else (ctypes.c_char * (size + _PAGE))()
        grids.append(np.ndarray(shape, dtype, memory, (number * _STAGGER - ctypes.addressof(memory)) % _PAGE, strides))
    return grids
