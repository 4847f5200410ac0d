"""What generated code asks of the C library: any function by name, the clock and the floating-point state."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tilewright.jit.flow import when
from tilewright.jit.records import Record
from tilewright.jit.routines import call
from tilewright.jit.values import (
    INDEX,
    INT,
    VOID,
    Number,
    Pointer,
    Type,
    Value,
    assembly,
    constant,
    external,
    stack_array,
)

CACHE_LINE = 64
FLOAT_STATE_WORDS = 8  # room for any platform's fenv_t
INVALID, OVERFLOW, UNDERFLOW = (1, 8, 16) if os.uname().machine == "x86_64" else (1, 4, 8)  # flags, as in fenv.h
_ALL_FLAGS = -1  # the C library keeps the bits that it knows
_CLOCK_MONOTONIC, _CLOCK_MONOTONIC_COARSE = 1, 6


def c_call(name: str, *arguments: Number | Pointer | Record, returns: Type = VOID) -> Value:
    """Call a C function. Integer arguments travel as 64 bits, which suits `int` too on 64-bit Linux."""
    return call(external(name), *arguments, returns=returns)


def nanoseconds(coarse: bool = False) -> Value:
    """The coarse clock moves only every few milliseconds, and is several times quicker to read."""
    time = stack_array(INDEX, 2)
    c_call("clock_gettime", _CLOCK_MONOTONIC_COARSE if coarse else _CLOCK_MONOTONIC, time)
    return time[0] * 10**9 + time[1]


def pause() -> None:
    """Tell the core that this loop only waits, so that its other hardware thread may run."""
    assembly({"x86_64": "pause", "aarch64": "yield"}.get(os.uname().machine, ""), "", VOID)


def raised_float_flags() -> Value:
    return c_call("fetestexcept", constant(_ALL_FLAGS, INT), returns=INT).convert(INDEX)


@contextmanager
def float_flags_dropped(condition: Value | None = None) -> Iterator[None]:
    """Leave this thread's floating-point flags and modes as the block found them, if `condition` holds or is None."""
    state = stack_array(INDEX, FLOAT_STATE_WORDS)
    with nullcontext() if condition is None else when(condition):
        c_call("fegetenv", state)
    yield
    with nullcontext() if condition is None else when(condition):
        c_call("fesetenv", state)
