"""Strassen's algorithm as a table, which the ordinary driver runs.

Cut A, B and C into 2^L x 2^L blocks. Then the product is 7^L *steps*, each of the form

    (a sum of blocks of A) @ (a sum of blocks of B), added into several blocks of C.

The driver forms the sums while it packs and adds each tile into all of its blocks, so nothing more is stored
(Huang, Smith, Henry and van de Geijn, "Strassen's Algorithm Reloaded", 2016). L = 0 is the ordinary product.
"""

import ctypes
import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilewright.jit import Pointer, Real, Record, Value, loop
from tilewright.jit.compiler import immortal

MAX_LEVELS = 3

Sum = dict[tuple[int, int], int]  # the sign of each block, by its row and column

_ONE_LEVEL: list[tuple[Sum, Sum, Sum]] = [
    ({(0, 0): 1, (1, 1): 1}, {(0, 0): 1, (1, 1): 1}, {(0, 0): 1, (1, 1): 1}),
    ({(1, 0): 1, (1, 1): 1}, {(0, 0): 1}, {(1, 0): 1, (1, 1): -1}),
    ({(0, 0): 1}, {(0, 1): 1, (1, 1): -1}, {(0, 1): 1, (1, 1): 1}),
    ({(1, 1): 1}, {(1, 0): 1, (0, 0): -1}, {(0, 0): 1, (1, 0): 1}),
    ({(0, 0): 1, (0, 1): 1}, {(1, 1): 1}, {(0, 1): 1, (0, 0): -1}),
    ({(1, 0): 1, (0, 0): -1}, {(0, 0): 1, (0, 1): 1}, {(1, 1): 1}),
    ({(0, 1): 1, (1, 1): -1}, {(1, 0): 1, (1, 1): 1}, {(0, 0): 1}),
]  # every sum starts with a positive block, which packing can simply copy


class Term(Record):
    row: Value
    column: Value
    sign: Real
    first: Value  # whether no earlier step has written this block of C


class Terms(Record):
    items: Pointer
    count: Value

    @contextmanager
    def each(self) -> Iterator[tuple[Value, Term]]:
        with loop(self.count) as number:
            yield number, Term.element(self.items, number)


class Step(Record):
    a: Terms
    b: Terms
    c: Terms


def _nested(outer: Sum, inner: Sum) -> Sum:
    return {(2 * i + p, 2 * j + q): sign * other for (i, j), sign in outer.items() for (p, q), other in inner.items()}


def steps(levels: int) -> list[tuple[Sum, ...]]:
    """The sums of A, B and C in each step."""
    if levels == 0:
        return [({(0, 0): 1},) * 3]
    return [tuple(map(_nested, outer, inner)) for outer, inner in itertools.product(steps(levels - 1), _ONE_LEVEL)]


@functools.cache
def schedule(levels: int) -> Any:
    """`steps(levels)` as an array of `Step`."""
    written: set[tuple[int, int]] = set()
    rows = []
    for sums in steps(levels):
        arrays = [
            (Term.layout * len(blocks))(*((*block, sign, block not in written) for block, sign in blocks.items()))
            for blocks in sums
        ]
        rows.append(tuple((ctypes.addressof(immortal(array)), len(array)) for array in arrays))
        written.update(sums[2])
    return immortal((Step.layout * len(rows))(*rows))
