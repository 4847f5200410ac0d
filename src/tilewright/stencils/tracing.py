"""Run a user's function once on stand-ins for its arguments, and keep what it did as a form."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from tilewright.backends.expression import Apply, Constant, Form, Load, Node, Scalar
from tilewright.stencils.language import Reduction
from tilewright.stencils.terms import Graph, Operand, Term, as_term, graph, refuse, tracing, users_line

Kind = np.dtype | type[float] | type[bool]  # an array's dtype, or what sort of scalar an argument is
_FURTHEST = 2**30  # kernels count lanes in 32 bits


@dataclass(frozen=True)
class Traced:
    """A form, and the parameters, by number, that are its inputs, outputs and scalars."""

    form: Form
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    scalars: tuple[int, ...]
    returns_tuple: bool
    lines: Mapping[int, tuple[str, int]]  # where each array is first indexed
    written: Form  # as the function wrote it, whatever this process has since made of it
    numbers: tuple[float, ...] = ()  # the values of the form's last scalars, which were constants as written
    schemes: dict[range, "Traced"] = field(default_factory=dict, init=False)  # `iterate`'s, by the evolving parameters

    def result(self, reductions: tuple[float, ...]) -> Any:
        """The reductions, in the shape in which the function returned them."""
        return reductions if self.returns_tuple else reductions[0] if reductions else None

    def rewired(self, inputs: Sequence[int], stand_ins: Mapping[int, int]) -> "Traced":
        """The same stencil with these parameters as its inputs, some of which are read in place of others."""
        numbers = [inputs.index(stand_ins.get(parameter, parameter)) for parameter in self.inputs]
        nodes = [
            replace(node, input=numbers[node.input]) if isinstance(node, Load) else node for node in self.form.nodes
        ]
        return replace(self, form=replace(self.form, nodes=tuple(nodes)), inputs=tuple(inputs))


class _Grid(Operand):
    """Stands for an array."""

    def __init__(self, name: str, number: int, dtype: np.dtype) -> None:
        self.name, self.number, self.dtype = name, number, dtype
        self.written: Term | None = None
        self.line: tuple[str, int] | None = None

    def _here(self) -> str:
        return f"{self.name}[{', '.join('0' * graph().dimensions)}]"

    def term(self) -> NoReturn:
        refuse(f"{self.name} is an array: write {self._here()} for its value at the current point")

    def __iter__(self) -> NoReturn:
        self.term()

    def __getattr__(self, name: str) -> NoReturn:
        refuse(f"in a stencil, {self.name} takes only offsets: pass its .{name} as another argument", AttributeError)

    def _offsets(self, key: Any) -> tuple[int, ...]:
        self.line = self.line or users_line()
        keys, dimensions = key if isinstance(key, tuple) else (key,), graph().dimensions
        if not all(isinstance(offset, int | np.integer) for offset in keys):
            refuse(
                f"the offsets of {self.name} must be constant whole numbers, as in {self._here()}: "
                "choose between fixed offsets with tw.where, or take the offset from a global or a closure"
            )
        if len(keys) != dimensions:
            message = f"{self.name} has {dimensions} dimension{'s' * (dimensions > 1)}, but is indexed with {len(keys)}"
            refuse(f"{message}: give one offset for each, as in {self._here()}", IndexError)
        if max(abs(int(offset)) for offset in keys) > _FURTHEST:
            refuse(f"an offset of {self.name} is beyond 2**30: pass a shifted view of the array instead", IndexError)
        return tuple(map(operator.index, keys))

    def __getitem__(self, key: Any) -> Term:
        offsets = self._offsets(key)
        if self.written is None:
            dtype = self.dtype if self.dtype.kind == "b" else np.result_type(self.dtype, np.float32)
            return graph().add(Load(self.number, offsets, dtype.name))
        if any(offsets):
            refuse(
                f"{self.name} is read at an offset after it is written, but its neighbours' new values do not exist "
                "yet: read it before the assignment for the old values, or use a second stencil for the new ones",
                ValueError,
            )
        return self.written

    def __setitem__(self, key: Any, value: Any) -> None:
        if any(self._offsets(key)):
            refuse(f"only the current point can be written: assign to {self._here()}, and shift the reads", ValueError)
        if self.dtype.kind != "f":
            refuse(f"{self.name} is written, so it must be float32 or float64, not {self.dtype}: use astype")
        self.written = as_term(value).to(self.dtype.name)
        self.written = graph().add(self.written.node)  # an array's element is never weak


def trace(call: Callable[[list[Any]], Any], kinds: Mapping[str, Kind], modes: tuple[str, ...], cval: float) -> Traced:
    """`call` runs the function on a list of arguments, one for each of `kinds`."""
    nodes, arguments, scalars = Graph(len(modes)), list[Any](), list[int]()
    for number, (name, kind) in enumerate(kinds.items()):
        if isinstance(kind, np.dtype):
            arguments.append(_Grid(name, number, kind))
        else:
            arguments.append(nodes.add(Scalar(len(scalars)), weak=True).to("bool" if kind is bool else "float64"))
            scalars.append(number)
    token = tracing.set(nodes)
    try:
        returned = call(arguments)
        values = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
        reductions = [value if isinstance(value, Reduction) else Reduction("sum", as_term(value)) for value in values]
        reduced = [(r.kind, r.value.to("float64") if r.value.node.dtype == "bool" else r.value) for r in reductions]
    finally:
        tracing.reset(token)

    grids = [grid for grid in arguments if isinstance(grid, _Grid)]
    stores = {grid.number: grid.written.place for grid in grids if grid.written is not None}
    used = _used(list(nodes.places), [*stores.values(), *(term.place for _, term in reduced)])
    inputs = sorted({node.input for node in used.values() if isinstance(node, Load)})
    places = {old: new for new, old in enumerate(used)}

    def renumbered(node: Node) -> Node:
        if isinstance(node, Apply):
            return replace(node, operands=tuple(places[operand] for operand in node.operands))
        return replace(node, input=inputs.index(node.input)) if isinstance(node, Load) else node

    form = Form(
        nodes=tuple(map(renumbered, used.values())),
        inputs=tuple(arguments[number].dtype.name for number in inputs),
        outputs=tuple(places[place] for place in stores.values()),
        reductions=tuple((kind, places[term.place]) for kind, term in reduced),
        scalars=len(scalars),
        modes=modes,
        cval=Constant(repr(cval), "float64"),
    )
    lines = {grid.number: grid.line for grid in grids if grid.line}
    return Traced(form, tuple(inputs), tuple(stores), tuple(scalars), isinstance(returned, tuple), lines, form)


def _used(nodes: list[Node], results: Iterable[int]) -> dict[int, Node]:
    """The nodes that the results depend on, by place and in order."""
    needed = set(results)
    for place, node in reversed(list(enumerate(nodes))):
        if place in needed and isinstance(node, Apply):
            needed.update(node.operands)
    return {place: nodes[place] for place in sorted(needed)}
