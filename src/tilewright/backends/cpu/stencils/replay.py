"""Repeat a sweep on arguments like the last ones, with the checks in native code.

Python takes longer to check a call than a small grid takes to compute. A recording holds what the checks established:
types, dtypes, shape and strides. Arguments that differ in any of them, or may overlap, go the ordinary way.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright import settings
from tilewright.backends.cpu.stencils.driver import Program, take_steps
from tilewright.backends.cpu.stencils.launch import Launch
from tilewright.jit import FLOAT64, INDEX, Pointer, Record, Value, constant, loop, return_, routine, stack_array, when
from tilewright.jit.arrays import Array, items_of, type_of
from tilewright.jit.system import c_call
from tilewright.machine import cores

_MOST_ARGUMENTS = 32
_SCALARS = (float, int, bool, np.float32, np.float64)


class _Argument(Record):
    type: Value
    dtype: Value  # 0 for a scalar
    written: Value
    low: Value  # its bytes, counted from its first element
    high: Value
    shape: Pointer
    strides: Pointer


class _Recording(Record):
    program: Pointer
    dimensions: Value
    count: Value
    arguments: Pointer
    roles: Pointer  # the numbers of the arguments that are the inputs, the outputs and the scalars
    scalars: Value


def _check_array(recording: _Recording, number: Value, items: Pointer) -> None:
    expected, array = _Argument.element(recording.arguments, number), Array.item(items, number)
    with when((array.dtype != expected.dtype) | (array.dimensions != recording.dimensions)):
        return_(0)
    with when((expected.written != 0) & ~array.is_writeable):
        return_(0)
    with loop(recording.dimensions) as axis:
        for found, wanted in ((array.shape, expected.shape), (array.strides, expected.strides)):
            with when(found.to(INDEX)[axis] != wanted.to(INDEX)[axis]):
                return_(0)
    with loop(number) as earlier:
        other = _Argument.element(recording.arguments, earlier)
        with when((other.dtype != 0) & (expected.written | other.written != 0)):
            distance = array.data.address - Array.item(items, earlier).data.address
            with when((distance + expected.low < other.high) & (other.low < distance + expected.high)):
                return_(0)


@routine
def _replay(recording: _Recording, values: Pointer, reductions: Pointer) -> Value:
    """Whether the tuple of values fitted the recording, and so the sweep was done."""
    items, program, roles = items_of(values), Program(recording.program), recording.roles.to(INDEX)
    with loop(recording.count) as number:
        expected = _Argument.element(recording.arguments, number)
        with when(type_of(items[number]) != expected.type):
            return_(0)
        with when(expected.dtype != 0):
            _check_array(recording, number, items)
    arrays, scalars = stack_array(INDEX, 2 * _MOST_ARGUMENTS), stack_array(FLOAT64, _MOST_ARGUMENTS)
    with loop(program.arrays) as place:
        arrays[place] = items[roles[place]]
    with loop(recording.scalars) as place:
        scalars[place] = c_call("PyFloat_AsDouble", items[roles[program.arrays + place]], returns=FLOAT64)
        with when(c_call("PyErr_Occurred", returns=INDEX) != 0):
            return_(0)
    take_steps(program, arrays, scalars, reductions, constant(0), constant(0), constant(1))
    return constant(1)


@functools.cache
def entry() -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(_replay.address())


class Replay:
    """Made from the arguments of a call that passed every check, and that ran on `launch` without copies."""

    def __init__(self, launch: Launch, values: Sequence[Any], roles: Sequence[int], written: Sequence[int]) -> None:
        self.launch, self._enter, self._kept = launch, entry(), list[Any]()
        self._settings, self._threads = settings.current(), cores.default_threads()
        arguments = [self._describe(value, number in written) for number, value in enumerate(values)]
        recording = _Recording.layout(
            program=launch.address,
            dimensions=values[roles[0]].ndim,
            count=len(values),
            arguments=self._keep(_Argument.layout, arguments),
            roles=self._keep(ctypes.c_int64, roles),
            scalars=sum(type(value) in _SCALARS for value in values),
        )
        self._address = self._keep(_Recording.layout, [recording])

    @staticmethod
    def suits(values: Sequence[Any]) -> bool:
        plain = all(type(x) in _SCALARS or (type(x) is np.ndarray and x.ndim and x.size) for x in values)
        return plain and len(values) <= _MOST_ARGUMENTS

    def _keep(self, kind: Any, elements: Sequence[Any]) -> int:
        self._kept.append(array := (kind * len(elements))(*elements))
        return ctypes.addressof(array)

    def _describe(self, value: Any, written: bool) -> Any:
        if type(value) in _SCALARS:
            return _Argument.layout(id(type(value)))
        self._kept.append(value.dtype)  # so that no other dtype can take its address
        low, high = (bound - value.ctypes.data for bound in np.lib.array_utils.byte_bounds(value))
        shape, strides = (self._keep(ctypes.c_int64, numbers) for numbers in (value.shape, value.strides))
        return _Argument.layout(id(np.ndarray), id(value.dtype), written, low, high, shape, strides)

    def is_current(self) -> bool:
        return settings.current() is self._settings and cores.default_threads() == self._threads

    def run(self, values: tuple[Any, ...]) -> tuple[float, ...] | None:
        """The reductions, or None if nothing was done. There must be as many values as were recorded."""
        if not self.is_current():
            return None
        if not self.launch.reduces:
            return () if self._enter(self._address, values, None) else None
        partials = self.launch.new_partials()
        return self.launch.combined(partials) if self._enter(self._address, values, partials) else None
