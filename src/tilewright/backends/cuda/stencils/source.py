"""Write the Triton kernel for one sweep of a form.

A program's threads lie side by side along the axis that runs along memory, so a warp reads consecutive elements
whatever the offset or the alignment. Each thread updates a few points, and the formula is written out for each of them.
No expression is written twice, so points in neighbouring rows share their loads; the caches serve the other repeats.

Every index is moved into the grid before it is used, so loads need no masks. A thread that lies outside the region
computes rubbish, which it neither stores nor reduces. Each program writes its own part of each reduction.
"""

import itertools
import math
from collections.abc import Iterator
from typing import TypeGuard

import numpy as np

from tilewright.backends.cuda.stencils.plan import CudaStencilPlan, Shape
from tilewright.backends.expression import EXACT, IDENTITIES, LIBRARY, Apply, Constant, Form, Index, Load, Node, Scalar

_HEADER = """import triton.language as tl
from triton.language.extra import libdevice
from tilewright.backends.cuda.stencils.library import add, border_index, clamp, maximum, minimum
"""
_INFIX = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/"},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!="},
    **{"logical_and": "&", "logical_or": "|", "logical_xor": "^"},
}
_OPERATIONS = {
    **{name: f"libdevice.{name.replace('arc', 'a').replace('power', 'pow')}({{all}})" for name in (*EXACT, *LIBRARY)},
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _INFIX.items()},
    **{name: f"tl.{name}({{all}})" for name in ("sqrt", "floor", "ceil", "where")},
    **{name: f"{name}({{all}})" for name in ("minimum", "maximum")},
    "absolute": "tl.abs({0})",
    "negative": "{0} * -1.0",  # Triton's minus subtracts from zero, so it never gives -0.0.
    "logical_not": "{0} == 0",
}
# Triton's plain float32 forms of these are approximations.
_FLOAT32_OPERATIONS = _OPERATIONS | {"divide": "tl.div_rn({all})", "sqrt": "tl.sqrt_rn({all})"}
_COMBINE = {"sum": "add", "max": "maximum", "min": "minimum"}


def source(form: Form, plan: CudaStencilPlan) -> str:
    """A module that defines `sweep`, whose parameters are all integers. In order, they are:

    - each input's and then each output's address, and that of the reductions' parts;
    - the bits of each scalar, the step, and what to add to an index along the grid's first axis;
    - for each axis of `plan.axes`, its length, its region's start and stop, its number of tiles, and each stride.
    """
    writer = _Writer(form, plan)
    writer.write()
    return f"{_HEADER}\n\ndef sweep({', '.join(writer.parameters())}):\n    " + "\n    ".join(writer.lines) + "\n"


def _is_power_of_two(node: Node) -> TypeGuard[Constant]:
    """Then multiplying by its reciprocal gives a division's bits, in a tenth of the instructions."""
    return isinstance(node, Constant) and abs(math.frexp(node.value)[0]) == 0.5 and 2**-126 <= abs(node.value) <= 2**126


class _Writer:
    """Axes are numbered as in the tile. A point is a distance along each from the thread's first."""

    def __init__(self, form: Form, plan: CudaStencilPlan) -> None:
        self.form, self.plan, self.last = form, plan, len(plan.axes) - 1
        self.modes = [form.modes[axis] for axis in plan.axes]
        self.dtypes = (*form.inputs, *(form.nodes[place].dtype for place in form.outputs))
        self.index_type = "tl.int64" if plan.wide else "tl.int32"
        self.lines: list[str] = []
        self.names: dict[str, str] = {}

    def parameters(self) -> Iterator[str]:
        arrays = range(len(self.dtypes))
        scalars = (f"scalar{number}" for number in range(self.form.scalars))
        for name in (*(f"address{array}" for array in arrays), "parts", *scalars, "step", "origin"):
            yield f"{name}: tl.int64"
        for axis in range(self.last + 1):
            for name in ("length", "start", "stop", "tiles", *(f"stride{array}_" for array in arrays)):
                yield f"{name}{axis}: {self.index_type}"

    def write(self) -> None:
        form, tile = self.form, self.plan.tile
        self.locate()
        *rows, columns = tile.points
        points = list(itertools.product(*map(range, rows), range(0, columns * tile.lanes, tile.lanes)))
        for point, load in itertools.product(points, form.loads):
            self.load(load, point)  # All are under way before the first is needed.
        values = {point: self.evaluate(point) for point in points}
        for point, (array, place) in itertools.product(points, enumerate(form.outputs, len(form.inputs))):
            pointer = self.pointer(array, [self.index(axis, distance) for axis, distance in enumerate(point)])
            self.lines.append(f"tl.store({pointer}, {values[point][place]}, {self.updated(point)})")
        for number, (_, place) in enumerate(form.reductions):
            self.reduce(number, {point: values[point][place] for point in points})

    def let(self, expression: str) -> str:
        """The name of the expression's value."""
        if expression not in self.names:
            self.names[expression] = f"v{len(self.names)}"
            self.lines.append(f"{self.names[expression]} = {expression}")
        return self.names[expression]

    def locate(self) -> None:
        """Find the thread's first point. Tiles start at 0, not at the region, so that stores are aligned."""
        number, tile = self.let(f"tl.program_id(0).to({self.index_type})"), self.plan.tile
        for axis in range(self.last, -1, -1):
            corner = f"{number} % tiles{axis}" if axis else number
            lanes = f"tl.arange(0, {tile.lanes})" if axis == self.last else self.spread("0", "int32")
            self.lines.append(f"first{axis} = {corner} * {tile.shape[axis]} + {lanes}")
            number = f"{number} // tiles{axis}"

    def spread(self, number: str, dtype: str) -> str:
        """Every value has a lane for each thread, which costs nothing. The interpreter cannot broadcast a condition."""
        return f"tl.full(({self.plan.tile.lanes},), {number}, tl.{dtype})"

    def index(self, axis: int, distance: int) -> str:
        return self.let(f"first{axis} + {distance}")

    def within(self, axis: int, distance: int, start: str, stop: str) -> str:
        index = self.index(axis, distance)
        return self.let(f"({index} >= {start}) & ({index} < {stop})")

    def updated(self, point: Shape) -> str:
        tests = (self.within(axis, distance, f"start{axis}", f"stop{axis}") for axis, distance in enumerate(point))
        return self.let(" & ".join(tests))

    def stride(self, array: int, axis: int) -> str:
        return "1" if axis == self.last and self.plan.dense[array] else f"stride{array}_{axis}"

    def pointer(self, array: int, indices: list[str]) -> str:
        stored = "int8" if self.dtypes[array] == "bool" else self.dtypes[array]
        origin = self.let(f"address{array}.to(tl.int64).to(tl.pointer_type(tl.{stored}))")
        terms = (self.let(f"{index} * {self.stride(array, axis)}") for axis, index in enumerate(indices))
        return self.let(f"{origin} + ({' + '.join(terms)})")

    def load(self, load: Load, point: Shape) -> str:
        indices, inside, shift = [], [], ""
        for axis, (mode, distance) in enumerate(zip(self.modes, point, strict=True)):
            offset = load.offsets[self.plan.axes[axis]]
            if mode == "interior" and axis == self.last:
                # Every offset from a point of the region can be read, and becomes part of the load instruction.
                indices.append(self.let(f"clamp({self.index(axis, distance)}, start{axis}, stop{axis} - 1)"))
                shift = f" + {offset} * {self.stride(load.input, axis)}"
                continue
            index = self.index(axis, distance + offset)
            indices.append(self.let(f"border_index({index}, length{axis}, {mode!r}, {self.plan.far})"))
            if mode == "constant" and offset:
                inside.append(self.within(axis, distance + offset, "0", f"length{axis}"))
        value = self.let(f"tl.load({self.pointer(load.input, indices)}{shift})")
        if load.dtype == "bool" or load.dtype != self.dtypes[load.input]:
            value = self.convert(value, load.dtype)
        if inside:
            beyond = self.constant(self.form.cval.value, load.dtype)
            value = self.let(f"tl.where({' & '.join(inside)}, {value}, {beyond})")
        return value

    def convert(self, value: str, dtype: str) -> str:
        return self.let(f"{value} != 0" if dtype == "bool" else f"{value}.to(tl.{dtype})")

    def constant(self, value: float, dtype: str) -> str:
        """Given by its bits, since Triton's literals are float32 and lose the sign of zero."""
        if dtype == "bool":
            return self.convert(self.spread(str(int(value != 0)), "int32"), dtype)
        bits = dtype.replace("float", "int")
        with np.errstate(all="ignore"):
            pattern = np.array(value).astype(dtype).view(bits)
        return self.let(f"{self.spread(str(pattern), bits)}.to(tl.{dtype}, bitcast=True)  # {value}")

    def evaluate(self, point: Shape) -> list[str]:
        values: list[str] = []
        for node in self.form.nodes:
            values.append(self.value(node, point, values))
        return values

    def value(self, node: Node, point: Shape, earlier: list[str]) -> str:
        if isinstance(node, Apply):
            operands = [earlier[place] for place in node.operands]
            if node.operation == "convert":
                return self.convert(operands[0], node.dtype)
            if node.operation == "divide" and _is_power_of_two(divisor := self.form.nodes[node.operands[1]]):
                return self.let(f"{operands[0]} * {self.constant(1 / divisor.value, node.dtype)}")
            template = (_FLOAT32_OPERATIONS if node.dtype == "float32" else _OPERATIONS)[node.operation]
            return self.let(template.format(*operands, all=", ".join(operands)))
        if isinstance(node, Load):
            return self.load(node, point)
        if isinstance(node, Constant):
            return self.constant(node.value, node.dtype)
        if isinstance(node, Scalar):
            return self.let(self.spread(f"scalar{node.number}", "int64") + ".to(tl.float64, bitcast=True)")
        if isinstance(node, Index):
            axis = self.plan.axes.index(node.axis)
            origin = "" if node.axis else " + origin.to(tl.float64)"
            return self.let(self.convert(self.index(axis, point[axis]), node.dtype) + origin)
        return self.convert(self.spread("step", "int64"), node.dtype)

    def reduce(self, number: int, values: dict[Shape, str]) -> None:
        """Over the thread's points, then over the program's threads. Only a sum rounds, so only it is widened first."""
        kind, place = self.form.reductions[number]
        combine, dtype = _COMBINE[kind], "float64" if kind == "sum" else self.form.nodes[place].dtype
        total = identity = self.constant(IDENTITIES[kind], dtype)
        for point, value in values.items():
            term = self.let(f"tl.where({self.updated(point)}, {self.convert(value, dtype)}, {identity})")
            total = term if total == identity else self.let(f"{combine}({total}, {term})")
        parts = self.let("parts.to(tl.int64).to(tl.pointer_type(tl.float64))")
        part = f"{parts} + {number} * tl.num_programs(0).to(tl.int64) + tl.program_id(0)"
        self.lines.append(f"tl.store({part}, tl.reduce({total}, 0, {combine}).to(tl.float64))")
