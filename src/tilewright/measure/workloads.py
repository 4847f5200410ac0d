"""What a profiled call worked on, and how much work that was.

A signature is only a tuple, whose first item is the function that turns the others into a `Workload`.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.measure.events import Signature
from tilewright.measure.shapes import Shape, spell


class Workload(NamedTuple):
    text: str
    work: int = 0  # 0 if it is not known
    unit: str = ""


def describe(signature: Signature) -> Workload:
    workload: Workload = signature[0](*signature[1:])
    return workload


def product(arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> Signature:
    """The first two arguments are the operands."""
    try:
        moves_axes = "axes" in keywords or "axis" in keywords
        return _product, arguments[0].shape, arguments[1].shape, result.shape, result.dtype, moves_axes
    except AttributeError:  # An operand is a list, or the call failed, or only another rank has the result.
        a, b, c = map(_shape, (*arguments[:2], result))
        return _product, a, b, c, getattr(result, "dtype", ""), result is None or moves_axes


def contraction(subscripts: str, operands: Sequence[Any], result: Any, flops: int) -> Signature:
    return _contraction, subscripts, tuple(map(_shape, operands)), getattr(result, "dtype", ""), flops


def tensor_product(arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> Signature:
    """Each axis of a `tensordot` is in two of its three arrays, so their sizes multiply to the square of its terms."""
    operands = [*arguments[:2], *(keywords[name] for name in "ab" if name in keywords)]
    terms = math.isqrt(math.prod(math.prod(_shape(x)) for x in (*operands, result)))
    return contraction("", operands, result, 0 if result is None else 2 * terms)


def solver(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> Signature:
    """The arguments are those of the gufunc of linear algebra that has this name."""
    first = result[0] if isinstance(result, tuple) else result
    return _solver, name, _shape(arguments[0]), _shape(arguments[:2][-1]), getattr(first, "dtype", "")


def solver_operations(name: str, a: Shape, b: Shape) -> int:
    """The customary count, given the shapes of a gufunc's first two operands."""
    (m, n), k = a[-2:], min(a[-2:])
    factorising, stack = 2 * m * n * k - (m + n) * k * k + 2 * k**3 // 3, a[:-2]  # by LU; QR takes twice as many
    if name.startswith("solve"):
        each = factorising + 2 * n * n * (1 if name == "solve1" else b[-1])
        stack = tuple(map(max, itertools.zip_longest(a[-3::-1], b[-3::-1], fillvalue=1)))
    elif name.startswith("qr"):
        q_columns = {"qr": b[-1], "qr_r_raw": 0, "qr_reduced": k, "qr_complete": m}[name]
        each = q_columns and 4 * m * q_columns * k - 2 * (m + q_columns) * k * k + 4 * k**3 // 3
        each += 2 * factorising * (name in ("qr", "qr_r_raw"))
    else:
        each = 2 * n**3 if name == "inv" else n**3 // 3 if name.startswith("cholesky") else factorising
    return each * math.prod(stack)


def sweep(arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> Signature:
    """The grid is the first array among the arguments."""
    for x in (*arguments, *keywords.values()) if keywords else arguments:
        if shape := getattr(x, "shape", None):
            return _grid, shape, x.dtype
    return Workload, ""


def iteration(arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> Signature:
    signature = sweep(arguments, keywords, result)
    return (*signature, result.steps - keywords["first_step"] if result else 0) if signature[0] is _grid else signature


def transfer(arguments: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> Signature:
    """A whole array goes out to the ranks, or comes back."""
    array = arguments[0] if result is None else result
    return Workload, _typed(spell(_shape(array)), array.dtype) if hasattr(array, "dtype") else ""


def _shape(x: Any) -> Shape:
    if isinstance(x, list | tuple):
        return (len(x), *_shape(x[0])) if x else (0,)
    return tuple(getattr(x, "shape", ()))


def _typed(text: str, dtype: Any) -> str:
    return f"{text} {str(dtype).removeprefix('torch.')}".rstrip()


def _product(a: Shape, b: Shape, c: Shape, dtype: Any, is_unknown: bool) -> Workload:
    if not a or not b:
        return Workload("")
    return Workload(_typed(f"{spell(a)} @ {spell(b)}", dtype), 0 if is_unknown else 2 * math.prod(c) * a[-1], "FLOP")


def _contraction(subscripts: str, shapes: tuple[Shape, ...], dtype: Any, flops: int) -> Workload:
    return Workload(_typed(f"{subscripts} {', '.join(map(spell, shapes))}".lstrip(), dtype), flops, "FLOP")


def _solver(name: str, a: Shape, b: Shape, dtype: Any) -> Workload:
    text = f"{spell(a)}, {spell(b)}" if name.startswith("solve") else spell(a)
    return Workload(_typed(text, dtype), solver_operations(name, a, b), "FLOP")


def _grid(shape: Shape, dtype: Any, steps: int | None = None) -> Workload:
    text = _typed(spell(shape), dtype) + (f", {steps} steps" if steps else "")
    return Workload(text, math.prod(shape) * (1 if steps is None else steps), "point")
