"""How far rounding can move one dot product, judged from its own terms.

The textbook bound, k u |a| . |b|, assumes that every partial sum is as large as it can be and that every rounding goes
the same way. For a long sum of ordinary data it exceeds the sum itself, and so it would accept any answer. Here both
assumptions are put to the data:

- Libraries add up runs of neighbouring terms, in one accumulator or dealt out among the lanes of vectors. The `reach`
  is the largest partial sum that any such order meets.
- Adding a term rounds it to the spacing of the accumulator. If those errors look like white noise, they add up as a
  random walk does, with the root of k. If they have a bias or a period, they may add up in full.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_PIECE = 1 << 18  # terms that are held at a time
_LANES = (1, 2, 4, 8, 16, 32, 64)
_SPACINGS = 3  # An accumulator spends nearly all its time within three binades of its reach.
_SIGNIFICANT = 6  # White noise has a spectral peak of this many standard deviations once in 10^8 sums.
_WALK = 3  # times u sqrt(k) reach, which is five standard deviations of the walk at the very least

Terms = Callable[[], Iterator[np.ndarray]]  # gives the terms of one real sum, a piece at a time


def plausible_error(row: np.ndarray, column: np.ndarray, result: Any, exact: Any, sums: np.dtype) -> Any:
    """The largest error that `result` may have as the dot product of `row` and `column`, summed in the dtype `sums`."""
    parts = (np.real, np.imag) if np.iscomplexobj(exact) else (np.real,)
    errors = []
    for part in parts:
        terms = functools.partial(_terms, row, column, exact.dtype, part)
        errors.append(_error_of_sum(terms, abs(part(result)), abs(part(exact)), sums))
    return sum(errors)


def _terms(row: np.ndarray, column: np.ndarray, wide: np.dtype, part: Callable[[Any], Any]) -> Iterator[np.ndarray]:
    """One part of a complex product is a real sum of twice the length."""
    for first in range(0, len(row), _PIECE):
        left, right = (line[first : first + _PIECE].astype(wide) for line in (row, column))
        if wide.kind == "c":
            yield np.stack([part(left.real * right), part(1j * left.imag * right)], axis=1).ravel()
        else:
            yield left * right


def _error_of_sum(terms: Terms, result: Any, exact: Any, sums: np.dtype) -> Any:
    count, eps = sum(map(len, terms())), np.finfo(sums).eps
    # A sum that stalled never met the partial sums beyond its result. So they cannot excuse a result of zero.
    reach = max(_reach(terms, lanes) for lanes in _LANES) - max(exact - result, 0)
    spacing = np.ldexp(type(reach)(eps), np.frexp(reach)[1] - 1)
    is_patterned = any(_errors_have_a_pattern(terms, spacing / 2**level) for level in range(_SPACINGS))
    return eps / 2 * reach * (count if is_patterned else _WALK * count**0.5)


def _reach(terms: Terms, lanes: int) -> Any:
    """The largest sum of a run of neighbouring terms in one lane."""
    total = highest = lowest = np.zeros(lanes)
    for piece in terms():
        partial_sums = total + np.pad(piece, (0, -len(piece) % lanes)).reshape(-1, lanes).cumsum(axis=0)
        total = partial_sums[-1]
        highest, lowest = np.maximum(highest, partial_sums.max(axis=0)), np.minimum(lowest, partial_sums.min(axis=0))
    return (highest - lowest).max()


def _errors_have_a_pattern(terms: Terms, spacing: Any) -> bool:
    """Whether rounding the terms to multiples of `spacing` makes errors that are not white noise (Fisher's test)."""
    bias = power = 0.0
    for piece in terms():
        errors = (piece / spacing - np.rint(piece / spacing)).astype(float)
        own_power = np.square(errors).sum()
        if abs(np.fft.rfft(errors)).max() ** 2 > _SIGNIFICANT**2 * own_power:
            return True
        bias, power = bias + errors.sum(), power + own_power
    return bool(bias**2 > _SIGNIFICANT**2 * power)
