"""Working memory for kernels. Each thread keeps its own between calls, and frees it when it ends.

The thread that uses a buffer is the first to touch it, so its pages lie on that thread's NUMA node.
"""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.jit.flow import either, repeat, return_, when
from tilewright.jit.outcome import OUT_OF_MEMORY, Outcome
from tilewright.jit.records import Record
from tilewright.jit.routines import quickly_compiled
from tilewright.jit.symbols import shared_memory
from tilewright.jit.system import CACHE_LINE, c_call
from tilewright.jit.values import INDEX, INT, Number, Pointer, Value, Variable, constant, select, stack_array

_HUGE_PAGE = 2 << 20  # packed blocks in small pages collide in the L2 cache and overrun the TLB
_MOST_KEPT = 32 << 20  # A larger buffer, such as a solver's copy of its matrix, goes back to the system.
_NO_KEY = -1
# The key under which the C library keeps each thread's top buffer. It is stored plus one, so that zero means none.
_KEY = shared_memory("scratch_key", ctypes.c_int64())


class _Buffer(Record):
    """The head of a buffer. A thread's idle buffers form a stack, since one use may lie inside another."""

    capacity: Value
    below: Value


@quickly_compiled
def _free_all(top: Value) -> None:
    rest = Variable(top)
    with repeat(lambda: rest != 0):
        buffer = _Buffer(Pointer.at(rest))
        rest.set(buffer.below)
        c_call("free", buffer)


def _key() -> Value:
    return _KEY.pointer.atomic_load() - 1


def _make_key() -> None:
    """Of several threads that come here at once, one wins."""
    made = stack_array(INT, 1)
    with when(c_call("pthread_key_create", made, _free_all.pointer(), returns=INT) != 0):
        return_(0)
    with when(~_KEY.pointer.replace(0, made[0].convert(INDEX) + 1)):
        c_call("pthread_key_delete", made[0])


@quickly_compiled
def _take(size: Value) -> Value:
    """This thread's top buffer, or a larger one in its place, or 0."""
    with when(_key() == _NO_KEY):
        _make_key()
    kept = c_call("pthread_getspecific", _key(), returns=INDEX)
    with when(kept != 0):
        c_call("pthread_setspecific", _key(), _Buffer(Pointer.at(kept)).below)
        with when(_Buffer(Pointer.at(kept)).capacity >= size):
            return_(kept)
        c_call("free", kept)
    rounded = (size + CACHE_LINE + _HUGE_PAGE - 1) & -_HUGE_PAGE
    fresh = c_call("aligned_alloc", _HUGE_PAGE, rounded, returns=INDEX)
    with when(fresh != 0):
        c_call("madvise", fresh, rounded, mmap.MADV_HUGEPAGE)
        _Buffer(Pointer.at(fresh)).capacity = rounded - CACHE_LINE
    return fresh


@quickly_compiled
def _give_back(buffer: Value) -> None:
    with when(_Buffer(Pointer.at(buffer)).capacity > _MOST_KEPT):
        c_call("free", buffer)
        return_()
    _Buffer(Pointer.at(buffer)).below = c_call("pthread_getspecific", _key(), returns=INDEX)
    c_call("pthread_setspecific", _key(), buffer)


class Reserve(Record):
    """A buffer that the tasks of one launch use in turn if their threads are refused memory of their own."""

    buffer: Value  # 0 if there is none
    is_taken: Value


@contextmanager
def scratch(size: Number, outcome: Outcome, reserve: Reserve | None = None) -> Iterator[Pointer]:
    """Run the block with `size` bytes that start on a cache line, or fail for want of memory."""
    own = _take(constant(size))
    buffer = select(own != 0, own, reserve.buffer) if reserve else own
    with either(buffer != 0) as (allocated, refused):
        with allocated:
            if reserve:
                with when(own == 0), repeat(lambda: ~reserve.place("is_taken").replace(0, 1)):
                    c_call("sched_yield")
            yield Pointer.at(buffer + CACHE_LINE)
            with when(own != 0):
                _give_back(own)
            if reserve:
                with when(own == 0):
                    reserve.place("is_taken").atomic("xchg", 0)
        with refused:
            outcome.fail(OUT_OF_MEMORY)


@contextmanager
def reserved(size: Value, outcome: Outcome, reserve: Reserve) -> Iterator[None]:
    """Fill in the reserve for the block, or fail. It is seldom touched, so it takes address space but no memory."""
    reserve.clear()
    with when(size != 0):
        reserve.buffer = _take(size)
        with when(reserve.buffer == 0):
            outcome.fail(OUT_OF_MEMORY)
    yield
    with when(reserve.buffer != 0):
        _give_back(reserve.buffer)
