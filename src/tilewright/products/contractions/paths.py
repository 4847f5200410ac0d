"""The order in which tensors are contracted, two at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

ONE = 0  # Tensors are numbered: this is the number 1, then come the operands, and then the result of each pair.


class Pair(NamedTuple):
    left: int
    right: int
    kept: frozenset[str]  # the labels of its result


def find_path(terms: Sequence[str], output: str, operands: Sequence[np.ndarray], optimize: Any, limit: int) -> Any:
    """NumPy's choice, with intermediate results of up to `limit` elements unless `optimize` says otherwise."""
    if len(operands) == 2 and isinstance(optimize, bool):
        return [(0, 1)]
    if isinstance(optimize, bool | str):
        optimize = (optimize if isinstance(optimize, str) else "greedy", limit)
    return np.einsum_path(f"{','.join(terms)}->{output}", *operands, optimize=optimize)[0][1:]


def pairs_of(path: Sequence[Sequence[int]], terms: Sequence[frozenset[str]], output: str) -> list[Pair]:
    """An entry of a path takes some of the waiting tensors, and puts their result at the end of the queue."""
    pairs: list[Pair] = []
    waiting = dict(enumerate(terms, 1))

    def needed(*without: int) -> set[str]:
        return set(output).union(*(labels for number, labels in waiting.items() if number not in without))

    def contract(left: int, right: int) -> int:
        pairs.append(Pair(left, right, (waiting.pop(left) | waiting.pop(right, frozenset())) & needed()))
        waiting[len(terms) + len(pairs)] = pairs[-1].kept
        return len(terms) + len(pairs)

    for positions in path:
        first, *others = [list(waiting)[position] for position in positions]
        waiting[first] = waiting.pop(first)
        for other in others:
            # An axis that nothing else has is summed first, by a contraction with the number 1.
            first = contract(*(x if waiting[x] <= needed(x) else contract(x, ONE) for x in (first, other)))
    if len(waiting) > 1:
        raise ValueError("the path is incomplete")
    return pairs
