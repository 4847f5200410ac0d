"""The arithmetic of a form in OpenCL C, on one point or one vector of points.

Nodes that are the same at every point are computed once, by NumPy, and passed to the kernel. So scalars and the step,
which are float64, need no float64 on the device. A condition is an `int`: 1 for true, or -1 in a vector's lane.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.backends.expression import (
    COMPARISONS,
    EXACT,
    LIBRARY,
    Apply,
    Constant,
    Form,
    Index,
    Load,
    Node,
    Scalar,
    Step,
)

TYPES = {"bool": "int", "float32": "float", "float64": "double"}
_INFIX = dict(zip(COMPARISONS, ("<", "<=", ">", ">=", "==", "!="), strict=True))
_INFIX |= {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_INFIX |= {"logical_and": "&", "logical_or": "|", "logical_xor": "^"}
OPERATIONS = {
    **{name: name.replace("arc", "a").replace("power", "pow") + "({all})" for name in ("sqrt", *EXACT, *LIBRARY)},
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _INFIX.items()},
    "absolute": "fabs({0})",
    "negative": "-{0}",
    "logical_not": "!{0}",
    "where": "{0} ? {1} : {2}",
    # OpenCL's fmin and fmax drop NaN.
    "minimum": "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
    "maximum": "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
}


def suffix(lanes: int) -> str:
    return str(lanes) if lanes > 1 else ""


def literal(value: float, dtype: str) -> str:
    """Given by its bits, which is exact and also serves for infinities and NaN."""
    if dtype == "bool":
        return str(int(value != 0))
    with np.errstate(all="ignore"):
        bits = int(np.array(value).astype(dtype).view(dtype.replace("float", "uint")))
    return f"as_{TYPES[dtype]}({bits:#x}{'u' if dtype == 'float32' else 'ul'} /* {value} */)"


def spread(value: str, dtype: str, lanes: int) -> str:
    """One value in every lane."""
    each = f"({TYPES[dtype]}{suffix(lanes)})({value})"
    return f"({each} != 0)" if dtype == "bool" else each


class Formula:
    """Splits a form's nodes into those that are `passed` to the kernel and those that it has `computed`."""

    def __init__(self, form: Form) -> None:
        self.nodes = [_direct(node, form.nodes) for node in form.nodes]
        self.reductions = [(kind, self._counted(place)) for kind, place in form.reductions]
        self._uniform: set[int] = set()
        for place, node in enumerate(self.nodes):
            if not isinstance(node, Load | Index) and self._uniform.issuperset(_operands(node)):
                self._uniform.add(place)
        needed = {*form.outputs, *(place for _, place in self.reductions)}
        for place in reversed(range(len(self.nodes))):
            if place in needed and place not in self._uniform:
                needed.update(_operands(self.nodes[place]))
        self.passed = [n for n in sorted(needed & self._uniform) if not isinstance(self.nodes[n], Constant)]
        self.computed = sorted(needed)
        varying = (self.nodes[place] for place in needed - self._uniform)
        self.operations = {node.operation for node in varying if isinstance(node, Apply)}
        self.needs_float64 = any(self.nodes[place].dtype == "float64" for place in needed)

    def _counted(self, place: int) -> int:
        """The 0 or 1 of a condition that is reduced needs no float64."""
        node = self.nodes[place]
        if isinstance(node, Apply) and node.operation == "convert" and self.nodes[node.operands[0]].dtype == "bool":
            self.nodes.append(Apply("convert", node.operands, "float32"))
            return len(self.nodes) - 1
        return place

    def arguments(self, scalars: Sequence[float], step: int) -> list[Any]:
        """The values of the nodes that are passed."""
        if not self.passed:
            return []
        values: dict[int, Any] = {}
        with np.errstate(all="ignore"):
            for place in sorted(self._uniform):
                node = self.nodes[place]
                if isinstance(node, Apply):
                    function = np.asarray if node.operation == "convert" else getattr(np, node.operation)
                    value = function(*(values[operand] for operand in node.operands))
                else:
                    assert isinstance(node, Scalar | Constant | Step)
                    value = scalars[node.number] if isinstance(node, Scalar) else getattr(node, "value", step)
                values[place] = np.asarray(value).astype(node.dtype)[()]
        return [np.int32(values[n]) if self.nodes[n].dtype == "bool" else values[n] for n in self.passed]

    def lines(self, lanes: int, load: Callable[[Load], str], index: Callable[[int], str]) -> list[str]:
        """Defines `v0`, `v1` and so on. `index` gives the `long` indices of the points along an axis of the grid."""
        lines = []
        for place in self.computed:
            node = self.nodes[place]
            kind = TYPES[node.dtype] + suffix(lanes)
            if place in self.passed:
                value = spread(f"passed{place}", node.dtype, lanes)
            elif isinstance(node, Constant):
                value = spread(literal(node.value, node.dtype), node.dtype, lanes)
            elif isinstance(node, Apply):
                value = self._apply(node, lanes)
            else:
                assert isinstance(node, Load | Index)
                value = load(node) if isinstance(node, Load) else f"convert_{kind}({index(node.axis)})"
            lines.append(f"const {kind} v{place} = {value};")
        return lines

    def _apply(self, node: Apply, lanes: int) -> str:
        operation, names, n = node.operation, [f"v{place}" for place in node.operands], suffix(lanes)
        if operation == "convert":
            if node.dtype == "bool":
                return f"convert_int{n}({names[0]} != 0)"
            is_condition = self.nodes[node.operands[0]].dtype == "bool"
            return f"convert_{TYPES[node.dtype]}{n}({names[0]}{' & 1' * is_condition})"
        if operation == "where" and node.dtype == "float64":  # A vector's condition is as wide as what it chooses.
            names[0] = f"convert_long{n}({names[0]})"
        value = OPERATIONS[operation].format(*names, all=", ".join(names))
        return f"convert_int{n}({value})" if operation in COMPARISONS else value


of = functools.lru_cache(maxsize=256)(Formula)


def _operands(node: Node) -> tuple[int, ...]:
    return node.operands if isinstance(node, Apply) else ()


def _direct(node: Node, nodes: Sequence[Node]) -> Node:
    """An index is exact in float64, so it can be rounded to float32 without passing through that."""
    if isinstance(node, Apply) and node.operation == "convert" and node.dtype == "float32":
        if isinstance(operand := nodes[node.operands[0]], Index):
            return Index(operand.axis, node.dtype)
    return node
