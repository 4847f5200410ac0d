"""`tw.matmul`'s gufunc with a listener in its loop, which so sees a product as it is after NumPy has had it.

NumPy may have cast or copied an operand, made a vector a matrix, and cut a stack into many calls of one shape.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright.backends.cpu import loops
from tilewright.backends.cpu.dispatch import multiply
from tilewright.backends.cpu.formats import FORMATS
from tilewright.backends.cpu.packed import verdicts
from tilewright.backends.cpu.planning.programs import Key
from tilewright.backends.cpu.records import Job
from tilewright.jit import INDEX, Pointer, Value, constant, loop, routine, stack_array
from tilewright.jit.interpreter import RUNNING, Outcome, call_python, holding_gil
from tilewright.jit.system import float_flags_dropped


@dataclass
class Loop:
    """What the calls of the inner loop did."""

    calls: int = 0
    key: Any = None  # the last call's `Key.layout`
    program: Any = None  # the last `Program.layout` that it ran; rubbish for a tiny product, which has none
    addresses: tuple[int, ...] = ()  # of its A, B and C
    verdicts: np.ndarray = field(default_factory=lambda: np.zeros(verdicts.COUNT, np.int64))  # of all calls


_loop: ContextVar[Loop] = ContextVar("tilewright.rehearsal")


def _note(key_address: int, given_address: int, job_address: int) -> None:
    heard, given, job = _loop.get(), Job.layout.from_address(given_address), Job.layout.from_address(job_address)
    heard.calls += 1
    heard.key = Key.layout.from_buffer_copy(Key.layout.from_address(key_address))
    heard.program, heard.addresses = Job.layout.from_buffer_copy(job).program, (given.a, given.b, given.c)
    heard.verdicts += (ctypes.c_int64 * verdicts.COUNT).from_address(job.verdicts)


@routine
def _listening_loop(operands: Pointer, dimensions: Pointer, steps: Pointer, format: Value, size: Value) -> None:
    key, job = loops.read_call("matmul", operands, dimensions, steps, format)
    job.verdicts = counts = stack_array(INDEX, verdicts.COUNT)
    with loop(verdicts.COUNT) as verdict:
        counts[verdict] = 0
    given = Job.local(a=job.a, b=job.b, c=job.c)  # a program may swap them
    multiply(key, job, size)
    with float_flags_dropped(), holding_gil():
        call_python(Outcome.local(status=RUNNING), _note, key, given, job)


@routine
def _typed_loop(name: str, format: int, operands: Pointer, dimensions: Pointer, steps: Pointer) -> None:
    _listening_loop(operands, dimensions, steps, constant(format), constant(FORMATS[format].size))


def gufunc() -> np.ufunc:
    """To be called only while `listening`."""
    return loops.matmul_gufunc(_typed_loop)


@contextmanager
def listening() -> Iterator[Loop]:
    token = _loop.set(heard := Loop())
    try:
        yield heard
    finally:
        _loop.reset(token)
