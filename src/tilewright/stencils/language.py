"""The words that tilewright adds to Python's operators and NumPy's functions inside a stencil."""

from dataclasses import dataclass
from typing import Any, NoReturn

from tilewright.backends.expression import Index, Step
from tilewright.stencils.terms import Operand, Term, apply, as_term, graph, refuse


@dataclass(eq=False)
class Reduction(Operand):
    kind: str
    value: Term

    def term(self) -> NoReturn:
        refuse(
            f"tw.{self.kind} reduces over the whole grid, so it can only be returned; "
            f"tw.{self.kind}imum(a, b) compares two values"
        )


def max(value: Any) -> Reduction:
    """Returned from a stencil: the largest `value` over the updated points."""
    return Reduction("max", as_term(value))


def min(value: Any) -> Reduction:
    """Returned from a stencil: the smallest `value` over the updated points."""
    return Reduction("min", as_term(value))


def where(condition: Any, a: Any, b: Any) -> Term:
    """`a` where the condition holds, and `b` elsewhere."""
    return apply("where", condition, a, b)


def minimum(a: Any, b: Any) -> Term:
    """The smaller of two values, or NaN if either is."""
    return apply("minimum", a, b)


def maximum(a: Any, b: Any) -> Term:
    """The larger of two values, or NaN if either is."""
    return apply("maximum", a, b)


def index(axis: int) -> Term:
    """The current point's index along `axis`."""
    dimensions = graph().dimensions
    if not isinstance(axis, int) or not -dimensions <= axis < dimensions:
        refuse(f"tw.index takes an axis from 0 to {dimensions - 1}, as the grid has {dimensions}", ValueError)
    return graph().add(Index(axis % dimensions), weak=True)


def step() -> Term:
    """The number of the current step. It counts from `iterate`'s `first_step`, or is a single call's `step`."""
    return graph().add(Step(), weak=True)
