"""All that is worked out once for a call of `einsum`: whether it is valid and gains, its result, and its program.

NumPy itself judges the arguments, on one element of each operand, so its rules are not repeated here.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.backends import overlaps
from tilewright.backends.cpu.loops import loops
from tilewright.measure.originals import originals
from tilewright.products.contractions.paths import find_path, pairs_of
from tilewright.products.contractions.program import Program, Tensor, dense, outermost_first, tensor_of
from tilewright.products.contractions.subscripts import labels

IS_EAGER = False  # Tests set this, to take the calls that NumPy would do as quickly.
_CALL_CYCLES = 15_000  # that a call spends in Python
_INTERMEDIATE_ELEMENTS = 2**24  # that a step may always make; NumPy allows only as many as the largest array has


class Declined(Exception):
    """The call is better left to NumPy."""


class Recipe:
    """Making one raises `Declined`, or one of NumPy's errors, for a call that is wrong or that would gain nothing."""

    def __init__(
        self,
        subscripts: str,
        operands: Sequence[np.ndarray],
        out: Any,
        is_out_apart: bool,
        optimize: Any,
        options: dict[str, Any],
    ) -> None:
        self.dtype = _result_dtype(subscripts, operands, out, options)
        # Sums of float16 are kept in float32, as in `matmul`.
        self.working = working = np.dtype("f") if self.dtype.char == "e" else self.dtype
        terms, output = labels(subscripts, [x.ndim for x in operands])
        lengths = _lengths(terms, operands)
        self.shape = tuple(lengths[label] for label in output)
        # With `optimize`, NumPy sums each pair in its own dtype, which for integers gives other results.
        widens = optimize is not False and any(x.dtype.kind in "biu" and x.dtype != working for x in operands)
        has_wrong_out = out is not None and (out.shape != self.shape or overlaps.overlaps_itself(out))
        has_sums = all(lengths.values()) and any(length > 1 and x not in output for x, length in lengths.items())
        if widens or has_wrong_out or not has_sums:
            raise Declined

        self.casts = any(x.dtype != working for x in operands)
        given = zip(operands, map(tensor_of, terms, operands), strict=True)
        if any(x.dtype != working and 0 in tensor.values() for x, tensor in given):
            raise Declined  # The cast would expand a broadcast view.
        cast = [x if x.dtype == working else np.empty_like(x, working) for x in operands]
        tensors = list(map(tensor_of, terms, cast))
        limit = max(_INTERMEDIATE_ELEMENTS, math.prod(self.shape), *(x.size for x in operands))
        pairs = pairs_of(find_path(terms, output, operands, optimize, limit), list(map(frozenset, tensors)), output)
        self.fills_out = is_out_apart and out.dtype == working
        order = _axis_order(terms, output, operands, (options.get("order") or "K").upper(), optimize is not False)
        result = None if order is None else dense(order, lengths, working.itemsize)
        self.program = program = Program(
            working, lengths, tensors, pairs, output, tensor_of(output, out) if self.fills_out else result
        )
        order = order or [x for x in output if x not in program.result] + outermost_first(program.result)
        self.stored_shape, axes = [lengths[label] for label in order], [order.index(label) for label in output]
        self.axes = None if axes == sorted(axes) else axes

        least_cycles = 0.6 * program.cycles + _CALL_CYCLES  # The planner's model errs on the high side.
        gains = optimize is not False or IS_EAGER or least_cycles < _numpy_cycles(tensors, lengths, working)
        if program.largest > limit or not gains:
            raise Declined
        # Regrouping products changes what underflows, and which infinities become NaN. One step only reorders a sum.
        self.regroups = optimize is False and len(pairs) > 1 and working.kind in "fc"

    def follow(self, operands: Sequence[np.ndarray], out: Any) -> Any:
        """The result, or NotImplemented if NumPy must do the work after all."""
        if self.casts:
            with np.errstate(all="ignore"):
                operands = [x.astype(self.working, copy=False) for x in operands]
        if self.fills_out:
            result = out
        else:
            result = np.empty(self.stored_shape, self.working)
            result = result.transpose(self.axes) if self.axes else result
        if not self.program.run(operands, result, self.regroups) or (self.regroups and not _is_finite(result)):
            return NotImplemented
        if self.working is not self.dtype:
            with np.errstate(all="ignore"):
                if not _is_finite(result := result.astype(self.dtype)):
                    return NotImplemented
        if out is None:
            return result if self.shape else result[()]
        if result is not out:
            out[...] = result
        return out


def _numpy_cycles(tensors: Sequence[Tensor], lengths: dict[str, int], dtype: np.dtype) -> float:
    """A low estimate for NumPy's loop, which is vectorised for two real operands and is called once for each run."""
    largest = max(tensors, key=lambda tensor: math.prod(map(lengths.__getitem__, tensor)))
    each = 0.8 * (len(tensors) - 1) * (3 if dtype.kind == "c" else 1) + 15 / lengths[outermost_first(largest)[-1]]
    return each * math.prod(lengths.values())


def _is_finite(result: np.ndarray) -> bool:
    return bool(np.isfinite(result).all())


def _result_dtype(subscripts: str, operands: Sequence[np.ndarray], out: Any, options: dict[str, Any]) -> np.dtype:
    """The dtype in which NumPy would sum."""
    arrays = [*operands, out] if out is not None else operands
    corners = [np.zeros((1,) * x.ndim, x.dtype) for x in arrays]
    dtype = np.result_type(*corners) if options.get("dtype") is None else np.dtype(options["dtype"])
    is_served = dtype.isnative and dtype.char in loops("matmul")
    # A cast to another kind, or into `out`, is left to NumPy together with its warnings.
    is_safe = all(np.can_cast(x.dtype, dtype, "same_kind") for x in operands) and (out is None or out.dtype == dtype)
    if not is_served or not is_safe or any(x.dtype.kind not in "biufc" for x in arrays):
        raise Declined
    with originals():
        np.einsum(subscripts, *corners[: len(operands)], out=None if out is None else corners[-1], **options)
    return dtype


def _lengths(terms: Sequence[str], operands: Sequence[np.ndarray]) -> dict[str, int]:
    """An axis of length 1 is broadcast against other operands, but not against its own."""
    lengths: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        own: dict[str, int] = {}
        for label, length in zip(term, operand.shape, strict=True):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            if own.setdefault(label, length) != length or length not in (1, lengths[label]):
                raise Declined
    return lengths


def _axis_order(
    terms: Sequence[str], output: str, operands: Sequence[np.ndarray], order: str, is_optimised: bool
) -> list[str] | None:
    """The result's labels from the outermost in memory, or None if any layout will do."""
    if order != "K":
        is_fortran = order == "F" or (order == "A" and all(x.flags.f_contiguous for x in operands))
        return list(output[::-1] if is_fortran else output)
    if is_optimised:
        return None
    # NumPy's loop lets its iterator lay out the result, so we ask the same iterator about the operands' corners.
    every = [*output, *sorted(set("".join(terms)) - set(output))]
    tensors = list(map(tensor_of, terms, operands))
    views = [
        np.lib.stride_tricks.as_strided(x, [1 + (y in tensor) for y in every], [tensor.get(y, 0) for y in every])
        for x, tensor in zip(operands, tensors, strict=True)
    ]
    axes: Any = [None] * len(views) + [[*range(len(output)), *[-1] * (len(every) - len(output))]]
    modes: Any = [["readonly"]] * len(views) + [["readwrite", "allocate"]]
    strides = np.nditer([*views, None], ["reduce_ok"], modes, op_axes=axes).operands[-1].strides
    return outermost_first(dict(zip(output, strides, strict=True)))
