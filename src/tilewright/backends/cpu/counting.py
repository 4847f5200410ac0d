"""Arithmetic on counts, for Python's integers and for run-time values alike. No count may be negative."""

from typing import Any

from tilewright.jit import Number, maximum, minimum


def ceil_div(total: Number, size: Number) -> Any:
    return (total + (size - 1)) // size


def round_up(count: Number, unit: Number) -> Any:
    """The least positive multiple of `unit` that holds `count`."""
    return maximum(ceil_div(count, unit), 1) * unit


def even_size(total: Number, most: Number, unit: Number = 1) -> Any:
    """A multiple of `unit`, near `most` at the greatest, that cuts `total` into pieces of about one size."""
    largest = maximum(most // unit, 1) * unit
    return round_up(ceil_div(total, maximum(ceil_div(total, largest), 1)), unit)


def first_and_last(total: Any, size: Number) -> tuple[Any, Any]:
    """The lengths of the first and the last of the pieces of `size` that make up `total`, which is not 0."""
    return minimum(total, size), (total - 1) % size + 1
