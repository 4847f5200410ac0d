"""`einsum`, and the contractions behind `tensordot` and `dot`. What is wrong or would gain nothing is left to NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright import settings
from tilewright.measure import events, workloads
from tilewright.products.contractions.recipes import Declined, Recipe
from tilewright.products.contractions.subscripts import LETTERS, from_sublists

LEAST_TERMS = 2**16  # NumPy's loop sums fewer in a small part of the time that a recipe takes to make.
_MOST_RECIPES = 1024
_recipes: dict[tuple[Any, ...], Recipe | None] = {}


def einsum(*operands: Any, **keywords: Any) -> Any:
    """The sum of products that the subscripts describe, with the arguments and results of `numpy.einsum`."""
    if events.profiles and not events.in_call():
        return events.call("einsum", signature, einsum, operands, keywords)
    if (device := settings.current().device) != "cpu":
        raise ValueError(f"the device is {device}, but einsum runs on the CPU only")
    most_terms = 1
    for x in operands:
        if isinstance(x, np.ndarray):
            most_terms *= x.size
    result = try_einsum(*operands, **keywords) if most_terms >= LEAST_TERMS else NotImplemented
    return np.einsum(*operands, **keywords) if result is NotImplemented else result


def try_einsum(*arguments: Any, out: Any = None, optimize: Any = False, **options: Any) -> Any:
    """The result of `einsum`, or NotImplemented."""
    recipe, operands = _find(arguments, out, optimize, options)
    return recipe.follow(operands, out) if recipe else NotImplemented


def try_tensordot(a: np.ndarray, b: np.ndarray, axes: Any, out: Any = None) -> Any:
    """The result of `tensordot` in C order, or NotImplemented."""
    if type(axes) is int and axes >= 0:
        axes = range(-axes, 0), range(axes)
    try:
        left, right = ([x] if isinstance(x, int) else list(x) for x in (axes if type(axes) in (tuple, list) else ()))
        a_labels, b_labels = LETTERS[: a.ndim], list(LETTERS[a.ndim : a.ndim + b.ndim])
        for i, j in zip(left, right, strict=True):
            if a.shape[i] != b.shape[j] or a_labels[i] in b_labels or b_labels[j] in a_labels:
                return NotImplemented
            b_labels[j] = a_labels[i]
    except (TypeError, ValueError, IndexError):
        return NotImplemented
    # The labels that appear once are in the order of the result's axes, so it need not be named.
    result = try_einsum(f"{a_labels},{''.join(b_labels)}", a, b, out=out, optimize=True, order="C")
    return result if result is NotImplemented else np.asarray(result)


def signature(arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> events.Signature:
    """For a profile: the subscripts, the shapes, and the arithmetic of the steps that were taken."""
    options = {name: value for name, value in keywords.items() if name not in ("out", "optimize")}
    recipe, operands = _find(arguments, keywords.get("out"), keywords.get("optimize", False), options)
    subscripts = arguments[0] if isinstance(arguments[0], str) else ""
    return workloads.contraction(subscripts, operands, result, recipe.program.flops if recipe else 0)


def _find(arguments: Sequence[Any], out: Any, optimize: Any, options: dict[str, Any]) -> tuple[Recipe | None, Any]:
    """The recipe for a call, if it has one, and its operands."""
    operands = arguments[1:]
    try:
        subscripts, operands = (
            (arguments[0], operands) if type(arguments[0]) is str else from_sublists(arguments, optimize)
        )
        key = [subscripts, type(optimize), tuple(optimize) if type(optimize) is list else optimize, *options.items()]
        if is_out_apart := out is not None:
            if type(out) is not np.ndarray or not out.flags.writeable:
                return None, operands
            is_out_apart = not any(np.may_share_memory(x, out) for x in operands if type(x) is np.ndarray)
            key += is_out_apart, out.shape, out.strides, out.dtype
        arrays = []
        for x in operands:
            if type(x) is not np.ndarray:
                # A subclass or another library's array may have its own `__array_function__`.
                if type(x) not in (np.memmap, int, float, complex, bool) and not isinstance(x, np.generic):
                    return None, operands
                x = np.asarray(x)
            arrays.append(x)
            key += x.shape, x.strides, x.dtype, x.dtype.char
        if len(arrays) < 2:
            return None, operands
        return _recipes[tuple(key)], arrays
    except KeyError:
        pass
    except (TypeError, IndexError, ValueError):
        return None, operands
    try:
        recipe = Recipe(subscripts, arrays, out, is_out_apart, optimize, options)
    except (Declined, TypeError, ValueError, LookupError, RuntimeError):
        recipe = None
    if len(_recipes) >= _MOST_RECIPES:
        _recipes.clear()
    _recipes[tuple(key)] = recipe
    return recipe, arrays
