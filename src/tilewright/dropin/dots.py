"""Redirect `np.dot`, `ndarray.dot` and `np.inner`, and with them whatever else NumPy builds on them.

These are not ufuncs. We intercept their implementations, which run once `__array_function__` has had its turn,
and answer the calls that are valid, numeric and large enough to gain. NumPy keeps the rest, errors included.
"""

import functools
import warnings
from typing import Any

import numpy as np

from tilewright.backends.cpu.loops import loops, matmul_gufunc
from tilewright.dropin.einsums import contractions
from tilewright.dropin.interception import FunctionInterception, Interception, MethodInterception, is_array
from tilewright.jit import INDEX, Pointer, Value, Variable, loop, return_, routine, select, when
from tilewright.jit.arrays import Array
from tilewright.measure import workloads

# The multiply-adds that repay our 3 us in Python, where NumPy would use its BLAS and where it would use plain loops.
_LEAST_WORK_FOR_BLAS, _LEAST_WORK_FOR_LOOPS = 2**20, 2**13
_CHARACTER_OFFSET = object.__basicsize__ + 9  # in a dtype, after its scalar type and its kind


class _DotRedirect(FunctionInterception):
    def __init__(self, name: str, function: Any) -> None:
        super().__init__(name, getattr(function, "__wrapped__", function), _large_enough, workloads.product)
        self._function = function
        self._stack_warnings: list[warnings.WarningMessage] = []

    def make_trial_call(self) -> None:
        """NumPy 2.6 deprecates `dot` of matrices by a stack. We learn its words here, to repeat them."""
        with warnings.catch_warnings(record=True, action="always") as self._stack_warnings:
            self._function(np.zeros((1, 1)), np.zeros((1, 1, 1)))

    def answer(self, /, *arguments: Any, **keywords: Any) -> Any:
        a, b, *rest = arguments
        if self.name == "inner":
            return NotImplemented if rest or keywords else _dot(a, b, None, is_inner=True)
        outs = [*rest, *keywords.values()] or [None]
        if len(outs) > 1 or keywords.keys() - {"out"}:
            return NotImplemented
        result = _dot(a, b, outs[0], is_inner=False)
        if result is not NotImplemented and a.ndim > 1 and b.ndim > 2:
            for warning in self._stack_warnings:
                warnings.warn(str(warning.message), warning.category, stacklevel=2)
        return result


class _MethodRedirect(_DotRedirect, MethodInterception):
    pass


def redirects() -> list[Interception]:
    functions = [_DotRedirect("dot", np.dot), _DotRedirect("inner", np.inner)]
    return [_MethodRedirect("ndarray.dot", np.ndarray.dot), *functions]


@routine
def _large_enough(arguments: Pointer, count: Value) -> Value:
    """1 if the first two arguments are arrays whose product is large enough, else 0."""
    with when(count < 2):
        return_(0)
    work, in_blas, floating = Variable(1), Variable(1), Variable(0)
    for index in range(2):
        with when(~is_array(arguments.to(INDEX)[index])):
            return_(0)
        array = Array.item(arguments, index)
        character = Pointer.at(array.dtype)[_CHARACTER_OFFSET].convert(INDEX) | 0x20  # in lower case
        with loop(array.dimensions - 1 + index) as axis:  # the summed axis counts once
            work.set(work * array.shape.to(INDEX)[axis])
        in_blas.set(select(array.dimensions > 2, 0, in_blas))
        floating.set(select((character == ord("f")) | (character == ord("d")), 1, floating))
    return (work >= select((in_blas & floating) != 0, _LEAST_WORK_FOR_BLAS, _LEAST_WORK_FOR_LOOPS)).convert(INDEX)


@functools.lru_cache(maxsize=1024)
def _served_dtype(left: np.dtype, right: np.dtype) -> np.dtype | None:
    """The dtype of the product, if we have a loop for it."""
    if left.isbuiltin == 2 or right.isbuiltin == 2 or not {left.kind, right.kind} <= set("biufc"):
        return None
    character = np.promote_types(right, left).char
    return np.dtype(character) if character in loops("matmul") else None


def _dot(a: np.ndarray, b: np.ndarray, out: Any, is_inner: bool) -> Any:
    left, right = np.asarray(a), np.asarray(b)
    dtype = _served_dtype(left.dtype, right.dtype)
    if dtype is None or left.size < 2 or right.size < 2:  # NumPy multiplies by a lone number in other ways
        return NotImplemented
    rows, columns = left.shape[:-1], right.shape[:-1] if is_inner else right.shape[:-2] + right.shape[1:][-1:]
    if is_inner and right.ndim > 1:
        right = right.reshape(-1, right.shape[-1]).T
    if left.shape[-1] != right.shape[-2:][0]:
        return NotImplemented
    shape = rows + columns
    if out is None:
        out = _new_result(a, b, shape, dtype)
    elif not _acceptable(out, shape, dtype, left, right):
        return NotImplemented
    if left.ndim > 1 and right.ndim > 2:  # In every other case `dot` is `matmul`.
        left, right = left.astype(dtype, copy=False), right.astype(dtype, copy=False)
        result = contractions().try_tensordot(left, right, (-1, -2), np.asarray(out))
        return result if result is NotImplemented else out
    try:
        _multiply(left, right, np.asarray(out).reshape(shape if right.ndim != 2 else (*rows, -1)))
    except FloatingPointError:
        return NotImplemented  # NumPy does it again, and reports the error as its version and settings have it
    return out if shape else out[()]


def _new_result(a: np.ndarray, b: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Of the class of the operand with the higher priority, as in NumPy."""
    if type(a) is type(b) is np.ndarray or not shape:
        return np.empty(shape, dtype)
    model = b if type(a) is not type(b) and b.__array_priority__ > a.__array_priority__ else a
    return np.empty_like.__wrapped__(model, dtype, "C", shape=shape)  # type: ignore[attr-defined,no-any-return]


def _acceptable(out: Any, shape: tuple[int, ...], dtype: np.dtype, *operands: np.ndarray) -> bool:
    """Whether `out` is as `np.dot` demands, and apart from the operands, which NumPy may need again."""
    return (
        isinstance(out, np.ndarray)
        and out.shape == shape != ()
        and out.dtype == dtype
        and out.dtype.char == dtype.char
        and out.flags.carray
        and not any(np.may_share_memory(np.asarray(out), operand) for operand in operands)
    )


@np.errstate(over="raise", invalid="raise")
def _multiply(left: np.ndarray, right: np.ndarray, result: np.ndarray) -> None:
    matmul_gufunc()(left, right, result)
