"""Strassen's seven products of quarters, and how many levels of them to take.

Up to two *inner* levels are taken at once: one pass forms all 49 sums of an operand, the packed method multiplies that
stack of *leaves*, and one pass gathers their products into C. Leaves for the whole product would take three times its
memory, so the *outer* level goes round those phases, a product at a time. Its sums are made as memory is read.
"""

from typing import Any

from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.records import WHOLE
from tilewright.backends.cpu.tiles import Order, order_of
from tilewright.backends.cpu.tuning import Core
from tilewright.jit.system import CACHE_LINE

# For each product, the sign of the quarters 11, 12, 21 and 22: in its factor of A, in its factor of B, and in C.
Signs = tuple[tuple[int, ...], ...]
IN_A: Signs = (1, 0, 0, 1), (0, 0, 1, 1), (1, 0, 0, 0), (0, 0, 0, 1), (1, 1, 0, 0), (-1, 0, 1, 0), (0, 1, 0, -1)
IN_B: Signs = (1, 0, 0, 1), (1, 0, 0, 0), (0, 1, 0, -1), (-1, 0, 1, 0), (0, 0, 0, 1), (1, 1, 0, 0), (0, 0, 1, 1)
IN_C: Signs = (1, 0, 0, 1), (0, 0, 1, -1), (0, 1, 0, 1), (1, 0, 1, 0), (-1, 1, 0, 0), (0, 0, 0, 1), (1, 0, 0, 0)


def transposed(signs: Signs) -> Signs:
    return tuple((q11, q21, q12, q22) for q11, q12, q21, q22 in signs)


def leaf_side(format: Format, side: Any, levels: Any) -> Any:
    """It is a whole number of cache lines, so up to that many lines are left over."""
    line = CACHE_LINE // format.size
    return (side >> levels) // line * line


def leaf_run(format: Format, length: Any) -> Any:
    """The bytes that one row of a leaf takes. An odd number of cache lines spreads the leaves over the cache's sets."""
    return length * format.size | CACHE_LINE


def borrowed_bytes(format: Format, shape: Any, levels: int) -> int:
    """For a `Shape.layout`, at the most."""
    m, k, n = (leaf_run(format, leaf_side(format, side, levels)) // format.size for side in (shape.m, shape.k, shape.n))
    return int(7 ** (levels - 1) * (m * k + k * n + m * n) * format.size)


def _cost(format: Format, core: Core, shape: Any, levels: int) -> float:
    """In the time of a multiply-add."""
    m, k, n = (leaf_side(format, side, levels) for side in (shape.m, shape.k, shape.n))
    elements, fringe = m * k + k * n + m * n, shape.m * shape.k * shape.n - 8**levels * m * k * n
    # Seven sums have twelve terms, and those of C are written too. The leaves are cleared, and then filled or read
    # seven times. A and B are scanned first.
    moved = 3 * 4**levels * (elements + m * n) + 9 * 7 ** (levels - 1) * elements + 4**levels * (m + n) * k
    passes = core.memory_cost * moved if levels else 0
    return float(7**levels * (m * k * n + core.leaf_cost * elements) + fringe + passes)


def levels_that_pay(format: Format, core: Core, outline: Any) -> list[int]:
    """For an `Outline.layout`: each number of levels that is quicker than none, the quickest first."""
    shape = outline.shape
    orders = [order_of(x.row_step, x.column_step, format.size) for x in (shape.a, shape.b, shape.c)]
    shortest = min(shape.m, shape.k, shape.n)
    if outline.is_symmetric or outline.triangle != WHOLE or Order.SCATTERED in orders or shortest < core.strassen_side:
        return []
    possible = [levels for levels in range(core.strassen_levels + 1) if leaf_side(format, shortest, levels)]
    ranked = sorted(possible, key=lambda levels: _cost(format, core, shape, levels))
    return ranked[: ranked.index(0)]
