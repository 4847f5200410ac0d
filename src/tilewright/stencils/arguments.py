"""The arguments of one call: sort them into arrays and scalars, check them, and keep outputs off inputs."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.backends import registry
from tilewright.backends.overlaps import overlap, overlaps_itself
from tilewright.stencils.terms import line_of
from tilewright.stencils.tracing import Kind, Traced

_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))


def _is_scalar(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.ndim == 0 and value.dtype.kind in "biuf"
    return isinstance(value, (float, numbers.Real, np.bool_))


def is_array(value: Any) -> bool:
    return (hasattr(value, "__dlpack__") or registry.holder_of(value) is not None) and not _is_scalar(value)


def _other_array(name: str, value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array: pass its data and its mask as two arguments")
    if not is_array(value):
        raise TypeError(f"{name} must be an array or a real number, not {type(value).__name__}: try np.asarray")
    return value


class Arguments:
    """One value for each of the function's parameters. Arrays are held by the parameter's number."""

    def __init__(self, names: Sequence[str], values: Sequence[Any]) -> None:
        self.names, self.values = names, values
        given: dict[int, Any] = {}
        for number, value in enumerate(values):
            if type(value) is np.ndarray and value.ndim:
                given[number] = value
            elif not _is_scalar(value):
                given[number] = _other_array(names[number], value)
        if not given:
            raise TypeError("a stencil needs at least one array among its arguments")
        self.runner = runner = registry.stencil_runner([*given.values()])
        self.arrays: dict[int, Any] = {}
        self.footprints: dict[int, np.ndarray] = {}
        kinds: list[Kind] = []
        for number, value in enumerate(values):
            if number in given:
                array = self.arrays[number] = runner.view(value, False)
                footprint = self.footprints[number] = runner.footprint(array)
                if footprint.dtype not in _DTYPES:
                    expected = "float32, float64, integers and booleans in native byte order"
                    raise TypeError(f"{names[number]} is {footprint.dtype}, and stencils read {expected}: use astype")
                kinds.append(footprint.dtype)
            else:
                kinds.append(float if type(value) is float or np.asarray(value).dtype.kind != "b" else bool)
        self.kinds, self._first = tuple(kinds), next(iter(given))
        self.shape = self.footprints[self._first].shape
        if not 1 <= len(self.shape) <= 3:
            raise ValueError(f"{names[self._first]} has {len(self.shape)} dimensions, and stencils take 1 to 3")

    def check_shapes(self, lines: Mapping[int, tuple[str, int]]) -> None:
        """`lines` says where the function first indexes each array, if that is known."""
        for number, footprint in self.footprints.items():
            if footprint.shape != self.shape:
                line = lines.get(number) or lines.get(self._first)
                raise ValueError(
                    f"{self.names[number]} has shape {footprint.shape}, but {self.names[self._first]} has "
                    f"{self.shape}: give all arrays one shape, by slicing or with np.broadcast_to"
                    + (f"\n  at {line_of(*line)}" if line else "")
                )

    def scalars(self, traced: Traced) -> list[float]:
        return [*(float(self.values[number]) for number in traced.scalars), *traced.numbers]

    def outputs(self, traced: Traced) -> list[Any]:
        """The arrays to write. Each element of each must have memory of its own."""
        for place, number in enumerate(traced.outputs):
            footprint, name = self.footprints[number], self.names[number]
            if overlaps_itself(footprint):
                raise ValueError(f"{name} is written, but its elements share memory: pass a copy")
            if not footprint.flags.writeable:
                raise ValueError(f"{name} is written, but it is read-only: pass a copy")
            for other in traced.outputs[:place]:
                if overlap(footprint, self.footprints[other]):
                    raise ValueError(f"{self.names[other]} and {name} are both written, and overlap: copy one of them")
        return [self.runner.view(self.values[number], True) for number in traced.outputs]

    def inputs(self, traced: Traced) -> list[Any]:
        """The arrays to read, with a copy in place of any that the sweep would change before it is read."""
        inputs = []
        for place, number in enumerate(traced.inputs):
            source, shifted = self.footprints[number], place in traced.form.shifted
            targets = (self.footprints[output] for output in traced.outputs)
            spoilt = any(overlap(source, target) and (shifted or not _same(source, target)) for target in targets)
            inputs.append(self.runner.copy(self.arrays[number]) if spoilt else self.arrays[number])
        return inputs


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    return a is b or (a.ctypes.data, a.strides, a.dtype) == (b.ctypes.data, b.strides, b.dtype)
