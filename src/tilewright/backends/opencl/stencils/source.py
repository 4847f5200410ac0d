"""Write the OpenCL kernel for one sweep of a form. A work-group updates a tile, and leaves its part of each reduction.

On a CPU the group is one work-item. It runs along each row with vectors, and takes the points near a border one by one.
On a GPU the work-items first copy the tile and its halo to local memory, applying the border's mode as they go. Then
they share the points out, so that neighbouring work-items touch neighbouring elements.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod

from tilewright.backends.expression import Form, Load
from tilewright.backends.offload.stencils.layout import Shape
from tilewright.backends.opencl import dialect
from tilewright.backends.opencl.dialect import STORED
from tilewright.backends.opencl.stencils import formula
from tilewright.backends.opencl.stencils.formula import TYPES, literal, spread, suffix
from tilewright.backends.opencl.stencils.plan import OpenclStencilPlan, Stage
from tilewright.backends.opencl.stencils.totals import PAIRS

# Each operation rounds once, as in NumPy. The functions are `expression.border_index`.
_HEADER = (
    dialect.HEADER
    + """#pragma OPENCL FP_CONTRACT OFF
int inside(long i, long n) { return 0 <= i && i < n; }
long nearest(long i, long n) { return i < 0 ? 0 : i < n ? i : n - 1; }
long wrap(long i, long n) { return inside(i, n) ? i : (i % n + n) % n; }
long reflect(long i, long n) { return inside(i, n) ? i : min(wrap(i, 2 * n), wrap(-1 - i, 2 * n)); }
long mirror(long i, long n) { return inside(i, n) ? i : n == 1 ? 0 : min(wrap(i, 2 * n - 2), wrap(-i, 2 * n - 2)); }
"""
)


@functools.lru_cache(maxsize=256)
def source(form: Form, plan: OpenclStencilPlan) -> str:
    """A program that defines `sweep`. In order, its parameters are:

    - each input's and then each output's buffer, and one for the parts of each reduction;
    - the values that the formula is passed;
    - one structure of `long`.

    That holds each array's offset, what to add to an index along the grid's first axis, and then
    for each axis of `plan.axes`, its length, its region's start and stop, its number of tiles, and each stride.
    """
    writer = _Writer(form, plan)
    writer.write()
    return _HEADER + PAIRS * any(total.is_pair for total in plan.totals) + "\n".join(writer.lines) + "\n"


class _Writer:
    """Axes are numbered as in the tile. The current point is (i0, i1, ...), and offsets into arrays are `long`."""

    def __init__(self, form: Form, plan: OpenclStencilPlan) -> None:
        self.form, self.plan, self.formula = form, plan, formula.of(form)
        self.axes, self.last = range(len(plan.axes)), len(plan.axes) - 1
        self.modes = [form.modes[axis] for axis in plan.axes]
        self.dtypes = (*form.inputs, *(form.nodes[place].dtype for place in form.outputs))
        self.loaded = {load.input: load.dtype for load in form.loads}
        self.lines: list[str] = []
        self.depth = 0

    def say(self, *lines: str) -> None:
        self.lines += ["    " * self.depth + line for line in lines]

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.say(head + " {")
        self.depth += 1
        yield
        self.depth -= 1
        self.say("}")

    def parameters(self) -> Iterator[str]:
        for array, dtype in enumerate(self.dtypes):
            # An unread float64 input must not ask for float64.
            is_used = array in self.loaded or array >= len(self.form.inputs)
            yield f"global {STORED[dtype] if is_used else 'char'} *array{array}"
        yield from (f"global {total.type()} *parts{number}" for number, total in enumerate(self.plan.totals))
        yield from (f"{TYPES[self.formula.nodes[place].dtype]} passed{place}" for place in self.formula.passed)
        yield "Geometry geometry"

    def geometry(self) -> Iterator[str]:
        yield from (f"offset{array}" for array in range(len(self.dtypes)))
        yield "origin"
        names = ("length", "start", "stop", "tiles", *(f"stride{array}_" for array in range(len(self.dtypes))))
        yield from (f"{name}{axis}" for axis in self.axes for name in names)

    def write(self) -> None:
        plan = self.plan
        structure, unpacking = dialect.geometry(self.geometry())
        self.say(structure)
        self.say(f"kernel __attribute__((reqd_work_group_size({plan.items}, 1, 1)))")
        with self.block("void sweep(\n    " + ",\n    ".join(self.parameters()) + "\n)"):
            self.say(unpacking)
            self.say(*(f"array{array} += offset{array};" for array in range(len(self.dtypes))))
            number = "(long)get_group_id(0)"
            for axis in reversed(self.axes):  # Tiles start at 0, not at the region, so that a GPU's stores are aligned.
                self.say(f"const long corner{axis} = {number} % tiles{axis} * {plan.tile[axis]};")
                self.say(f"const long first{axis} = max(corner{axis}, start{axis});")
                self.say(f"const long end{axis} = min(corner{axis} + {plan.tile[axis]}, stop{axis});")
                number += f" / tiles{axis}"
            self.say(*(total.declare(f"total{n}") for n, total in enumerate(plan.totals)))
            self.alone() if plan.items == 1 else self.together()

    def alone(self) -> None:
        lanes, totals = self.plan.lanes, list(enumerate(self.plan.totals))
        self.say(*(total.declare(f"lanes{n}", lanes) for n, total in totals))
        self.rows(0)
        for n, total in totals:
            terms = [f"lanes{n}.s{lane:x}" for lane in range(lanes)] if lanes > 1 else [f"lanes{n}"]
            self.say(*(total.take(f"total{n}", term) for term in terms), f"parts{n}[get_group_id(0)] = total{n};")

    def rows(self, axis: int) -> None:
        i, lanes = f"i{axis}", self.plan.lanes
        if axis < self.last:
            with self.block(f"for (long {i} = first{axis}; {i} < end{axis}; {i}++)"):
                return self.rows(axis + 1)
        rows = {load: f"row{number}" for number, load in enumerate(self.form.loads)}
        for load, row in rows.items():
            offset, inside = self.locate(load.input, self.indices(load)[:-1])
            self.say(f"const long {row} = {offset};", f"const int has_{row} = {inside};")

        def vector(load: Load) -> str:
            offset = f"{rows[load]} + ({self.indices(load)[-1]}) * {self.stride(load.input, axis)}"
            return self.read(load.input, offset, f"has_{rows[load]}", lanes)

        back, forward = self.form.reach[self.plan.axes[axis]]
        self.say(f"const long limit = min(end{axis}, length{axis} - {forward}) - {lanes};")
        with self.block(f"for (long {i} = first{axis}; {i} < end{axis}; {i}++)"):
            with self.block(f"if ({i} >= {back}) for (; {i} <= limit; {i} += {lanes})"):
                self.update(lanes, vector, "lanes")
            with self.block(f"if ({i} < end{axis})"):
                self.update(1, self.element, "total")

    def together(self) -> None:
        plan, totals = self.plan, list(enumerate(self.plan.totals))
        stages = {stage.input: stage for stage in plan.stages}
        self.say(*(f"local {TYPES[stage.dtype]} stage{n}[{prod(stage.shape)}];" for n, stage in stages.items()))
        self.say(*(f"local {total.type()} shared{n}[{plan.items}];" for n, total in totals))
        self.say("const int item = get_local_id(0);")
        for n, stage in stages.items():
            with self.each_point(stage.shape):
                indices = [f"i{axis} + {stage.corner[axis]}" for axis in self.axes]
                self.say(f"stage{n}[point] = {self.read(n, *self.locate(n, indices, anywhere=True), 1)};")
        self.say("barrier(CLK_LOCAL_MEM_FENCE);")

        def load(load: Load) -> str:
            return self.staged(load, stages[load.input]) if load.input in stages else self.element(load)

        updated = " && ".join(f"first{axis} <= i{axis} && i{axis} < end{axis}" for axis in self.axes)
        with self.each_point(plan.tile), self.block(f"if ({updated})"):
            self.update(1, load, "total")
        if totals:
            self.say(*(f"shared{n}[item] = total{n};" for n, _ in totals))
            with self.block(f"for (int apart = {plan.items // 2}; apart > 0; apart /= 2)"):
                self.say("barrier(CLK_LOCAL_MEM_FENCE);")
                with self.block("if (item < apart)"):
                    self.say(*(total.take(f"shared{n}[item]", f"shared{n}[item + apart]") for n, total in totals))
            self.say(*(f"if (item == 0) parts{n}[get_group_id(0)] = shared{n}[0];" for n, _ in totals))

    @contextmanager
    def each_point(self, shape: Shape) -> Iterator[None]:
        """This work-item's share of a box at the tile's corner."""
        with self.block(f"for (int point = item; point < {prod(shape)}; point += {self.plan.items})"):
            for axis in self.axes:
                self.say(f"const int p{axis} = point / {prod(shape[axis + 1 :])} % {shape[axis]};")
                self.say(f"const long i{axis} = corner{axis} + p{axis};")
            yield

    def update(self, lanes: int, load: Callable[[Load], str], totals: str) -> None:
        def index(grid_axis: int) -> str:
            axis = self.plan.axes.index(grid_axis)
            steps = ", ".join(str(lane * (axis == self.last)) for lane in range(lanes))
            return f"i{axis} + {0 if grid_axis else 'origin'} + (long{suffix(lanes)})({steps})"

        self.say(*self.formula.lines(lanes, load, index))
        for array, place in enumerate(self.form.outputs, len(self.form.inputs)):
            offset = " + ".join(f"i{axis} * {self.stride(array, axis)}" for axis in self.axes)
            if lanes == 1:
                self.say(f"array{array}[{offset}] = v{place};")
            elif self.plan.dense[array]:
                self.say(f"STORE({STORED[self.dtypes[array]]}, {lanes}, array{array} + ({offset}), v{place});")
            else:
                self.say(*(f"{each} = v{place}.s{n:x};" for n, each in enumerate(self.apart(array, offset, lanes))))
        for n, (total, (_, place)) in enumerate(zip(self.plan.totals, self.formula.reductions, strict=True)):
            self.say(total.take(f"{totals}{n}", total.term(f"v{place}", lanes)))

    def stride(self, array: int, axis: int) -> str:
        return "1" if axis == self.last and self.plan.dense[array] else f"stride{array}_{axis}"

    def apart(self, array: int, offset: str, lanes: int) -> list[str]:
        return [f"array{array}[{offset} + {lane} * {self.stride(array, self.last)}]" for lane in range(lanes)]

    def indices(self, load: Load) -> list[str]:
        return [f"i{axis} + {load.offsets[self.plan.axes[axis]]}" for axis in self.axes]

    def locate(self, array: int, indices: Sequence[str], anywhere: bool = False) -> tuple[str, str]:
        """An element's offset, and whether it exists. A stage's may lie `anywhere`, even past an interior border."""
        terms, tests = [], []
        for axis, (index, mode) in enumerate(zip(indices, self.modes, strict=False)):
            if mode == "constant":
                tests.append(f"inside({index}, length{axis})")
            elif mode != "interior" or anywhere:
                index = f"{'nearest' if mode == 'interior' else mode}({index}, length{axis})"
            terms.append(f"({index}) * {self.stride(array, axis)}")
        return " + ".join(terms) or "0", " && ".join(tests) or "1"

    def read(self, array: int, offset: str, exists: str, lanes: int) -> str:
        dtype = self.loaded[array]
        if lanes > 1 and self.plan.dense[array]:
            value = f"LOAD({STORED[self.dtypes[array]]}, {lanes}, array{array} + ({offset}))"
        else:
            value = f"({STORED[self.dtypes[array]]}{suffix(lanes)})({', '.join(self.apart(array, offset, lanes))})"
        if dtype == "bool" or dtype != self.dtypes[array]:
            value = f"convert_{TYPES[dtype]}{suffix(lanes)}({value}){' != 0' * (dtype == 'bool')}"
        if "constant" not in self.modes:
            return value
        return f"{exists} ? {value} : {spread(literal(self.form.cval.value, dtype), dtype, lanes)}"

    def element(self, load: Load) -> str:
        return self.read(load.input, *self.locate(load.input, self.indices(load)), 1)

    def staged(self, load: Load, stage: Stage) -> str:
        shifts = (load.offsets[self.plan.axes[axis]] - stage.corner[axis] for axis in self.axes)
        terms = (f"(p{axis} + {shift}) * {prod(stage.shape[axis + 1 :])}" for axis, shift in enumerate(shifts))
        return f"stage{load.input}[{' + '.join(terms)}]"
