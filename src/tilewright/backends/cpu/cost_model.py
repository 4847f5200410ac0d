"""What the planners share: the outline of a product, and a method with its blocks and its rough cost.

The planners are generated code, so a new shape needs no Python. Each has a variant for every format and instruction
set, and Python's own conditions on those cost nothing at run time. `select` computes both of its choices, so every
divisor must be positive in either.

Costs are in cycles of a core that starts two multiply-adds and two loads in each. The method and its depths decide
the order of the sums, so they may not depend on the number of threads, nor on the strides within one matrix of C.
"""

from typing import Any

from tilewright.backends.cpu.counting import round_up
from tilewright.backends.cpu.formats import Format
from tilewright.backends.cpu.plans import DirectVariant
from tilewright.backends.cpu.records import Shape, other_triangle
from tilewright.jit import FLOAT64, INDEX, Number, Pointer, Real, Record, Value, maximum, minimum, pick, select

SHALLOW = 32  # up to this depth every method but `dots` sums a real product in the same order
THREAD_CYCLES = 25_000  # of work that repays one more thread
# The bytes that a core moves in a cycle, up to that size and beyond.
_CACHED_BYTES, _CACHED_RATE, _MEMORY_RATE = 1 << 19, 40, 16


class Outline(Record):
    """All that the plan of a product may depend on."""

    shape: Shape
    triangle: Value
    conjugates_a: Value
    conjugates_b: Value
    reads_c: Value  # whether beta is other than 0
    has_complex_factors: Value
    is_symmetric: Value  # whether B is A's own transpose, and the whole of C is overwritten
    has_whole_numbers: Value  # whether the operands are floats that the integer kernels can take
    needs_float64_sums: Value  # whether the sums of those might be too large for the format to hold exactly
    strassen_levels: Value

    def transposed(self) -> "Outline":
        turned = self.private().update(shape=self.shape.transposed(), triangle=other_triangle(self.triangle))
        return turned.update(conjugates_a=self.conjugates_b, conjugates_b=self.conjugates_a)


class Method(Record):
    """A way to compute one product on one thread. The cheapest wins."""

    algorithm: Value
    cycles: Real
    swapped: Value  # whether it is for the transposed product
    mr: Value  # the sides of its tile, in elements of C
    nr: Value
    kc: Value  # the depth of a slice
    most_columns: Value  # in a block of B
    shortest_piece: Value  # of k that is worth giving to another thread
    chunk: Value  # the steps that are summed before C is updated

    # For the packed method:
    why_unpaired: Value

    # For the direct methods:
    variant: DirectVariant
    ahead: Value
    wants_exact_kernel: Value
    stack_kernel: Pointer


def real(count: Value) -> Value:
    """For a product of counts that could overflow."""
    return count.convert(FLOAT64)


def whole(number: Value) -> Any:
    """A float64 that is not negative, rounded down to a count that leaves room for more arithmetic."""
    return minimum(number, 2.0**60).convert(INDEX)


def packing_cycles(order: Value, size: int, lines: Value, depth: Value) -> Value:
    """To pack lines that lie in this `Order`."""
    by_rows = real(lines) * round_up(depth, min(64 // size, 16)) * max(size / 16, 0.2)
    by_columns = real(lines) * depth * maximum(2 / lines, size / 40)
    return 100 + pick(order, [by_rows, by_columns, lines * (depth * 1.1 + 3)])


def memory_cycles(format: Format, shape: Shape, l2_bytes: Value) -> tuple[Value, Value]:
    """To read one A and one B, for each that is too large to have stayed in the cache."""
    a, b = (
        select(size * select(stack.step != 0, shape.count, 1) > 8 * l2_bytes, size / 10, 0)
        for stack, size in (
            (shape.a, real(shape.m) * shape.k * format.size),
            (shape.b, real(shape.k) * shape.n * format.size),
        )
    )
    return a, b


def byte_rate(size: Number) -> Any:
    """The bytes that a core moves in a cycle, for data of this size."""
    return select(size < _CACHED_BYTES, _CACHED_RATE, _MEMORY_RATE)


def total_cycles(format: Format, shape: Shape, method: Method, count: Number) -> Any:
    """For `count` products, which their arithmetic or their memory may bound."""
    m, k, n = real(shape.m), real(shape.k), real(shape.n)
    size = count * (m * k + k * n + m * n) * format.size
    return whole(maximum(count * method.cycles, size / byte_rate(size), 1))


def threads_for(cycles: Value, most: Value) -> Any:
    return maximum(minimum(most, cycles // THREAD_CYCLES), 1)
