"""Read `einsum`'s subscripts. It is for NumPy to judge them, and to report mistakes."""

import operator
import string
from collections.abc import Sequence
from typing import Any

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order in which sublists number them


def from_sublists(arguments: Sequence[Any], optimize: Any) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`. Raises for unusual sublists."""

    def spell(sublist: Any) -> str:
        if type(sublist) not in (list, tuple) or any(type(x) is bool or (x is not ... and x < 0) for x in sublist):
            raise TypeError
        return "".join("..." if x is ... else LETTERS[operator.index(x)] for x in sublist)

    inputs = ",".join(map(spell, arguments[1::2]))
    if len(arguments) % 2:
        return f"{inputs}->{spell(arguments[-1])}", arguments[:-1:2]
    if optimize is not False and inputs != inputs.upper():
        raise ValueError  # With `optimize`, NumPy may put the axes numbered from 26 before the others.
    return inputs, arguments[::2]


def labels(subscripts: str, dimensions: Sequence[int]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the result. Raises ValueError if there are too few letters."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    hidden = [count - len(term.replace("...", "")) for term, count in zip(terms, dimensions, strict=True)]
    spare = "".join(letter for letter in LETTERS if letter not in inputs)[: max(hidden)]
    if len(spare) < max(hidden):
        raise ValueError
    if not arrow:
        output = "..." + "".join(letter for letter in LETTERS if inputs.count(letter) == 1)
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", spare)
