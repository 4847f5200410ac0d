"""Numbers that change between traces of one function become run-time scalars, so that they need no new kernel.

A number starts as a constant, which the compiler can fold. It is promoted once the function has traced to the same
formula with another value in its place, as a closure or a global does. The bits of the results stay the same.
"""

import functools
from collections.abc import Hashable
from dataclasses import replace

from tilewright.backends.expression import Apply, Constant, Form, Node, Scalar
from tilewright.stencils.tracing import Traced


@functools.lru_cache(1024)
def _history(source: Hashable, skeleton: Form) -> dict[int, str | None]:
    """For the place of each number in a formula, the one value that it has had, or None once it has had two."""
    return {}


def promote_changing_numbers(traced: Traced, source: Hashable) -> Traced:
    """`source` stands for the function, and is the same for all the closures that one definition makes."""
    form = traced.form
    numbers = {place: x for place, x in enumerate(form.nodes) if isinstance(x, Constant) and x.dtype != "bool"}
    blanked = (Constant("", node.dtype) if place in numbers else node for place, node in enumerate(form.nodes))
    history = _history(source, replace(form, nodes=tuple(blanked)))
    for place, number in numbers.items():
        if history.setdefault(place, number.text) != number.text:
            history[place] = None
    changing = [place for place in numbers if history[place] is None]
    if not changing:
        return traced
    return replace(traced, form=_with_scalars(form, changing), numbers=tuple(numbers[x].value for x in changing))


def _with_scalars(form: Form, places: list[int]) -> Form:
    """The form with further scalars instead of the constants at these places."""
    nodes: list[Node] = []
    moved: list[int] = []
    for place, node in enumerate(form.nodes):
        if place in places:
            nodes.append(Scalar(form.scalars + places.index(place)))
            if node.dtype != "float64":
                nodes.append(Apply("convert", (len(nodes) - 1,), node.dtype))
        else:
            nodes.append(
                replace(node, operands=tuple(moved[x] for x in node.operands)) if isinstance(node, Apply) else node
            )
        moved.append(len(nodes) - 1)
    return replace(
        form,
        nodes=tuple(nodes),
        outputs=tuple(moved[place] for place in form.outputs),
        reductions=tuple((kind, moved[place]) for kind, place in form.reductions),
        scalars=form.scalars + len(places),
    )
