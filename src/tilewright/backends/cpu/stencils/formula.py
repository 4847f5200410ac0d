"""The arithmetic of a form, on one vector of points.

Operations are neither reordered nor fused, so a point gets the bits that NumPy would give it.
"""

import functools
import math
import operator
from collections.abc import Callable
from enum import IntEnum

from tilewright.backends.expression import IDENTITIES, Apply, Constant, Form, Index, Load, Node, Scalar, Step
from tilewright.jit import Value, Variable, Vectors, maximum, minimum, select, shuffle
from tilewright.jit.arrays import Elements
from tilewright.jit.mathematics import lanes_of, mathematical

_OPERATORS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "minimum": lambda a, b: select(a != a, a, minimum(a, b)),
    "maximum": lambda a, b: select(a != a, a, maximum(a, b)),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
    "where": select,
}


class Scope(IntEnum):
    """The loop in which a node's value changes, and so is computed."""

    BOX = 0
    ROW = 1
    POINT = 2


class Formula:
    """Holds the latest value of each node."""

    def __init__(self, form: Form, row_axis: int, lanes: int, vector_bytes: int) -> None:
        self.form, self.lanes, self.vector_bytes = form, lanes, vector_bytes
        self.values: dict[int, Value] = {}
        self._scopes: list[Scope] = []
        for node in form.nodes:
            self._scopes.append(self._scope(node, row_axis))

    def _scope(self, node: Node, row_axis: int) -> Scope:
        if isinstance(node, Apply):
            return max(self._scopes[operand] for operand in node.operands)
        if isinstance(node, Index):
            return Scope.POINT if node.axis == row_axis else Scope.ROW
        return Scope.POINT if isinstance(node, Load) else Scope.BOX

    def compute(self, scope: Scope, leaf: Callable[..., Value]) -> None:
        """The nodes of one scope. `leaf` gives the value of those that depend on the call or the place."""
        for place, node in enumerate(self.form.nodes):
            if self._scopes[place] == scope:
                if isinstance(node, Load | Index | Scalar | Step):
                    self.values[place] = leaf(node)
                else:
                    self.values[place] = self._apply(node) if isinstance(node, Apply) else literal(node, self.lanes)

    def _apply(self, node: Apply) -> Value:
        name, operands = node.operation, [self.values[operand] for operand in node.operands]
        if name in _OPERATORS:
            return _OPERATORS[name](*operands)
        if name == "convert":
            kind = Elements.named(node.dtype, self.lanes).type
            return operands[0] != 0 if node.dtype == "bool" else operands[0].convert(kind)
        if name == "fmod" and _is_power_of_two(self.form.nodes[node.operands[1]]):  # as in a red-black ordering
            a, b = operands
            return self._function("copysign", a - b * self._function("trunc", a / b), a)
        return self._function("pow" if name == "power" else name.replace("arc", "a"), *operands)

    def _function(self, name: str, *operands: Value) -> Value:
        return mathematical(name, operands, self.vector_bytes)


def _is_power_of_two(node: Node) -> bool:
    return isinstance(node, Constant) and 1 <= node.value < 2**64 and math.frexp(node.value)[0] == 0.5


def literal(number: Constant, lanes: int) -> Value:
    doubles = Vectors(8, lanes).full(number.value)
    if number.dtype == "bool":
        return doubles != 0
    return doubles if number.dtype == "float64" else doubles.convert(Vectors(4, lanes).type)


class Sum:
    """A running sum in float64, one for each lane."""

    def __init__(self, vectors: Vectors) -> None:
        self._doubles = Vectors(8, vectors.lanes)
        self._totals = Variable(self._doubles.full(0))

    def take(self, values: Value) -> None:
        self._totals.add(_widened(values))

    def result(self) -> Value:
        return _folded(operator.add, self._totals)


class Extreme:
    """A running maximum or minimum. NaNs are kept apart, so that each vector adds one instruction's latency."""

    def __init__(self, kind: str, vectors: Vectors) -> None:
        self._better = maximum if kind == "max" else minimum
        self._best, self._nans = Variable(vectors.full(IDENTITIES[kind])), Variable(vectors.full(0))

    def take(self, values: Value) -> None:
        self._best.set(self._better(values, self._best))
        self._nans.set(select(values != values, values, self._nans))

    def result(self) -> Value:
        return _folded(self._better, _widened(self._best)) + _folded(operator.add, _widened(self._nans))


def _widened(values: Value) -> Value:
    doubles = Vectors(8, values.type.count).type
    return values if values.type == doubles else values.convert(doubles)


def _folded(combine: Callable[[Value, Value], Value], values: Value) -> Value:
    """Lanes meet their opposites, so a rotation of them gives the same result."""
    while (half := values.type.count // 2) > 1:
        values = combine(shuffle(values, range(half)), shuffle(values, range(half, 2 * half)))
    return functools.reduce(combine, lanes_of(values))
