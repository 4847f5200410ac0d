"""Write a direct kernel's sums into C, where a row may end in the middle of a vector.

Only AVX-512 has a quick masked store. AVX2's takes as long as dozens of multiply-adds on AMD's cores, and other
instruction sets have none. There the real lanes are stored in pieces, one for each bit of their count.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from tilewright.backends.cpu.direct.tiling import has_quick_masks
from tilewright.backends.cpu.formats import Lanes, Output
from tilewright.jit import Pointer, Real, Value, Variable, maximum, minimum, when
from tilewright.jit.values import stack_array


class Column(NamedTuple):
    """Vectors of sums that all have the same number of real lanes."""

    real_lanes: Value | int  # It may be negative, or more than the lanes.
    vectors: list[tuple[Pointer, Value]]  # each with its place in C


def write_columns(lanes: Lanes, alpha: Real, beta: Real, columns: Sequence[Column]) -> None:
    """Write `alpha * sums + beta * c`. All entries are read before any is written, so one may be repeated."""
    output = Output(lanes, alpha, beta)
    masks = [lanes.mask(column.real_lanes) for column in columns]
    results = [[(place, Variable(sums)) for place, sums in column.vectors] for column in columns]
    with when(alpha != 1):  # Scaling takes as long as a step of k, of which there may be few.
        for vectors in results:
            for _, values in vectors:
                values.set(output.scaled(values))
    with when(output.reads):
        for vectors, mask in zip(results, masks, strict=True):
            for place, values in vectors:
                values.set(output.added(values, place, mask))
    in_pieces = [mask is not None and not has_quick_masks(lanes.isa) for mask in masks]
    for row in zip(*results, strict=True):  # This is the order of memory.
        for (place, values), mask, is_later in zip(row, masks, in_pieces, strict=True):
            if not is_later:
                lanes.store(place, values, mask)
    for column, vectors, is_due in zip(columns, results, in_pieces, strict=True):
        if is_due:
            _store_in_pieces(lanes, vectors, maximum(minimum(column.real_lanes, lanes.count), 0))


def _store_in_pieces(lanes: Lanes, vectors: list[tuple[Pointer, Variable]], count: Value | int) -> None:
    """The pieces are copied from the stack. If the count is a constant, LLVM keeps them in registers instead."""
    copies = [stack_array(lanes.stored.type, 1) for _ in vectors]
    for copy, (_, values) in zip(copies, vectors, strict=True):
        lanes.store(copy, values)
    for bit in reversed(range(lanes.count.bit_length())):
        piece = replace(lanes.stored, lanes=1 << bit)
        is_needed, offset = (count & piece.lanes) != 0, (count & -2 * piece.lanes) * piece.size
        if is_needed is not False:
            with nullcontext() if is_needed is True else when(is_needed):
                for copy, (place, _) in zip(copies, vectors, strict=True):
                    piece.store(place.plus_bytes(offset), piece.load(copy.plus_bytes(offset)))
