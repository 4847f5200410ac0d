"""The values that a stencil's function computes with while it is traced. Each operation adds a node to a graph.

Dtypes follow NumPy: an array's element has its own dtype, while numbers, scalar arguments, indices and the step are
"weak". They are float64 among themselves and take the dtype of any element that they meet.
"""

from __future__ import annotations

import linecache
import math
import numbers
import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from tilewright.backends.expression import COMPARISONS, LOGIC, OPERATIONS, Apply, Constant, Node

_LIBRARIES = ("tilewright.", "numpy.")


def line_of(filename: str, number: int) -> str:
    return f"{filename}, line {number}: {linecache.getline(filename, number).strip()}".removesuffix(": ")


def _users_frame() -> tuple[FrameType, int]:
    """It, and how many calls lie between it and this one."""
    frame, depth = sys._getframe(), 0
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def users_line() -> tuple[str, int]:
    """The file and line that the user's code has reached."""
    frame, _ = _users_frame()
    return frame.f_code.co_filename, frame.f_lineno


def warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=_users_frame()[1])


def refuse(message: str, kind: type[Exception] = TypeError) -> NoReturn:
    raise kind(f"{message}\n  at {line_of(*users_line())}")


class Graph:
    """The nodes of one trace, each with its place."""

    def __init__(self, dimensions: int) -> None:
        self.dimensions = dimensions
        self.places: dict[Node, int] = {}

    def add(self, node: Node, weak: bool = False) -> Term:
        return Term(self, self.places.setdefault(node, len(self.places)), node, weak)


tracing: ContextVar[Graph] = ContextVar("tilewright.tracing")


def graph() -> Graph:
    return tracing.get(None) or refuse("this has a meaning only inside a function under @tw.stencil")


class Operand:
    """Python's operators and NumPy's functions, all of which go to `apply`."""

    def term(self) -> Term:
        raise NotImplementedError

    @staticmethod
    def _operator(name: str, reflected: bool = False) -> Callable[..., Term]:
        return lambda *operands: apply(name, *(operands[::-1] if reflected else operands))

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __divmod__, __matmul__, __round__ = _operator("divmod"), _operator("matmul"), _operator("round")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Term:
        if method != "__call__" or keywords:
            refuse(f"in a stencil, np.{ufunc.__name__} takes only its operands")
        return apply(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, types: Any, operands: Any, keywords: Any) -> Term:
        if function.__name__ not in ("where", "clip") or len(operands) != 3 or keywords:
            refuse(
                f"this call of np.{function.__name__} has no meaning at one point; np.where and np.clip take three "
                "operands, and `return value`, `return tw.max(value)` or `return tw.min(value)` reduce over the grid"
            )
        return apply(function.__name__, *operands)

    def __bool__(self) -> NoReturn:
        self.term()
        refuse(
            "Python's `if`, `and`, `or`, `not`, `min` and `max` cannot see a value that is known only when the stencil "
            "runs: use tw.where(condition, a, b), `&`, `|`, `~`, tw.minimum and tw.maximum"
        )

    def __float__(self) -> NoReturn:
        self.term()
        refuse("this value is known only when the stencil runs: use NumPy's functions, such as np.sin for math.sin")

    def __index__(self) -> NoReturn:
        refuse("offsets and loop counts must be constants: write a number, or take it from a global or a closure")


class Term(Operand):
    """A value at the current point."""

    def __init__(self, owner: Graph, place: int, node: Node, weak: bool) -> None:
        self.owner, self.place, self.node, self.weak = owner, place, node, weak

    def term(self) -> Term:
        if self.owner is not graph():
            refuse("this value was kept from another call of a stencil: compute it inside the function")
        return self

    def __getattr__(self, name: str) -> NoReturn:
        refuse(f"this is a single number in a formula, with no .{name}: use NumPy's functions on it", AttributeError)

    def conjugate(self) -> Term:
        """NumPy asks for this when it takes the variance of a list of terms."""
        return self

    def __getitem__(self, offsets: Any) -> NoReturn:
        refuse("this is a single number, so it takes no offsets: pass an array for it, or drop the brackets")

    def __setitem__(self, offsets: Any, value: Any) -> NoReturn:
        refuse("this is a single number, so it cannot be written: pass an array for it")

    def to(self, dtype: str) -> Term:
        if dtype == self.node.dtype:
            return self
        if isinstance(self.node, Constant) and self.weak:
            return self.owner.add(Constant(self.node.text, dtype), weak=True)
        return self.owner.add(Apply("convert", (self.place,), dtype), self.weak or self.node.dtype == "bool")


def as_term(value: Any) -> Term:
    if isinstance(value, Operand):
        return value.term()
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        remedy = "pass an array as an argument and index it" if isinstance(value, np.ndarray) else "use a real number"
        refuse(f"a stencil cannot compute with this {type(value).__name__}: {remedy}")
    return graph().add(Constant(repr(float(value)), "bool" if isinstance(value, bool) else "float64"), weak=True)


def _common_dtype(terms: list[Term]) -> str:
    strong = [term.node.dtype for term in terms if not term.weak and term.node.dtype != "bool"]
    return max(strong, default="float64")


def apply(name: str, *operands: Any) -> Term:
    """NumPy's function `name` of the operands."""
    terms = [as_term(operand) for operand in operands]
    if name in _BITWISE:
        if any(term.node.dtype != "bool" for term in terms):
            refuse("`&`, `|`, `^` and `~` need conditions: put each comparison in parentheses, as in (a > 0) & (b > 0)")
        name = _BITWISE[name]
    if name in _DERIVED:
        return _DERIVED[name](*terms)
    if name == "power" and isinstance(exponent := terms[1].node, Constant) and exponent.value in _POWERS:
        return _POWERS[exponent.value](terms[0])
    if name not in OPERATIONS:
        refuse(f"stencils have no np.{name}; docs/stencils.md lists the functions that they have")
    conditions, values = ([terms[0].to("bool")], terms[1:]) if name == "where" else ([], terms)
    logical = name in LOGIC or (name == "where" and all(term.node.dtype == "bool" for term in values))
    dtype = "bool" if logical else _common_dtype(values)
    places = tuple(term.place for term in (*conditions, *(term.to(dtype) for term in values)))
    weak = all(term.weak or term.node.dtype == "bool" for term in values)
    return graph().add(Apply(name, places, "bool" if name in COMPARISONS else dtype), weak)


def _remainder(a: Term, b: Term) -> Term:
    rest = apply("fmod", a, b)
    return apply("where", rest == 0, apply("copysign", rest, b), apply("where", (rest < 0) ^ (b < 0), rest + b, rest))


def _floor_divide(a: Term, b: Term) -> Term:
    rest = apply("fmod", a, b)
    quotient = (a - rest) / b - ((rest != 0) & ((rest < 0) ^ (b < 0)))
    return apply("where", b == 0, a / b, apply("rint", quotient))


_BITWISE = {"invert": "logical_not"} | {f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "xor")}
_POWERS: dict[float, Callable[[Term], Term]] = {
    -2: lambda x: 1 / x / x,
    -1: lambda x: 1 / x,
    0.5: lambda x: apply("sqrt", x),
    1: lambda x: +x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
}
_DERIVED: dict[str, Callable[..., Term]] = {
    "positive": lambda x: x * 1,
    "square": _POWERS[2],
    "reciprocal": _POWERS[-1],
    "fabs": abs,
    "sign": lambda x: apply("where", x > 0, 1, apply("where", x < 0, -1, abs(x))),
    "clip": lambda x, low, high: apply("minimum", apply("maximum", x, low), high),
    "fmin": lambda a, b: apply("where", (a < b) | (b != b), a, b),
    "fmax": lambda a, b: apply("where", (a > b) | (b != b), a, b),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "heaviside": lambda x, middle: apply("where", x == 0, middle, apply("maximum", apply("sign", x), 0)),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}
