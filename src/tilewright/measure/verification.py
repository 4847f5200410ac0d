"""Check a product in O(n^2), with NumPy alone.

Freivalds' test compares C x with A (B x) for a random x. Rounding blurs that comparison, so here it only picks
the most suspect rows. Those are recomputed in higher precision and held, entry by entry, to the error bound
that any correct product meets. That bound is far too generous for a long sum, so the entries with the largest
errors must also be within what `rounding` expects of their own terms.

Matrices are read a block at a time, so the check needs little memory beside them.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tilewright import settings
from tilewright.measure.originals import originals
from tilewright.measure.rounding import plausible_error
from tilewright.measure.shapes import product_shape

_SUSPECTS = 8
_INTEGER_PROBES = 16
_PIECE = 1 << 18  # elements that are converted at a time
_BLOCK = _PIECE // _SUSPECTS  # the longest side of a block
_USUAL_ERROR = 16  # in units of u |a| . |b|: an entry within this needs no closer look
_STRASSEN_GROWTH = 8  # for three levels
_DLPACK_CPU = 1


def verify(a: Any, b: Any, c: Any, arithmetic: str | None = None) -> bool:
    """Whether `c` is `a @ b`, within the error that `arithmetic` (by default, the current one) allows.

    The tolerance follows from the data. On random data it finds an entry that is off by more than about
    `10 * eps * (|a| @ |b|)`, unless the error is lost in the rounding of the rest of its row.
    docs/accuracy.md has the details.
    """
    with settings.config(arithmetic=arithmetic) as chosen:
        norm_wise = chosen.arithmetic == "fast"
    a, b, c = map(_on_host, (a, b, c))
    if any(x.dtype.kind not in "biufc" for x in (a, b, c)):
        raise TypeError(f"verify: needs numeric arrays, not {a.dtype}, {b.dtype} and {c.dtype}")
    if c.shape != product_shape(a.shape, b.shape):
        return False
    if c.size == 0 or a.shape[-1] == 0:
        return not c.any()

    a, b = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) or (1,)
    c = c.reshape(*stack, a.shape[-2], b.shape[-1])
    a, b = (np.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b))
    exact = np.result_type(a, b).kind in "biu"
    with np.errstate(all="ignore"):
        for left, right, result in _batches(a, b, c):
            norms = 2 * _greatest_norm(left) * _greatest_norm(right.mT) if norm_wise and not exact else None
            for rows, columns in itertools.product(_spans(a.shape[-2]), _spans(b.shape[-1])):
                block = left[:, rows], right[:, :, columns], result[:, rows, columns]
                if not (_is_exact(*block) if exact else _is_close(*block, norms)):
                    return False
    return True


def _on_host(x: Any) -> np.ndarray:
    remote = not isinstance(x, np.ndarray) and hasattr(x, "__dlpack__") and x.__dlpack_device__()[0] != _DLPACK_CPU
    return np.from_dlpack(x, device="cpu") if remote else np.asarray(x)


def _batches(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The operands as stacks of three dimensions: one large product, or many small ones."""
    stack, (m, k), n = c.shape[:-2], a.shape[-2:], b.shape[-1]
    count, at_once = c.size // (m * n), _PIECE // (m * k + k * n + m * n)
    for first in range(0, count, max(at_once, 1)):
        index: Any = np.unravel_index(np.arange(first, min(first + at_once, count)) if at_once else first, stack)
        index = index if at_once else (*index, None)  # a view, not a copy
        yield a[index], b[index], c[index]


def _spans(length: int) -> list[slice]:
    return [slice(first, first + _BLOCK) for first in range(0, length, _BLOCK)]


def _pieces(*stacks: np.ndarray) -> Iterator[list[np.ndarray]]:
    """The same rows of each stack, few enough at a time to convert."""
    rows = max(1, _PIECE // max(x.shape[0] * x.shape[2] for x in stacks))
    for first in range(0, stacks[0].shape[1], rows):
        yield [x[:, first : first + rows] for x in stacks]


def _times(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`x @ y` by NumPy's own code, even under `accelerate()`."""
    with originals():
        return x[0].dot(y[0])[None] if len(x) == 1 else np.einsum("sik,skj->sij", x, y)  # type: ignore[no-any-return]


def _is_exact(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> bool:
    dtype = np.result_type(a, b)
    if dtype.kind == "b":  # `or` has no inverse, so there is no short cut
        b = b.astype("f4")
        return all(np.array_equal(_times(left.astype("f4"), b) > 0, result) for left, result in _pieces(a, c))
    if c.dtype != dtype and not all(np.array_equal(result.real.astype(dtype), result) for (result,) in _pieces(c)):
        return False

    def probe(x: np.ndarray, probes: np.ndarray) -> np.ndarray:
        probes = probes.mT.copy().mT  # integer `dot` is quickest along rows of both operands
        return np.hstack([_times(piece.real.astype(dtype, copy=False), probes) for (piece,) in _pieces(x)])

    # Wrapping arithmetic is a ring, so Freivalds' test is exact in it. An odd probe sees any lone error.
    x = np.random.default_rng(0).integers(0, 2**64, (len(c), c.shape[2], _INTEGER_PROBES), "u8").astype(dtype)
    x[..., 0] |= 1
    expected = sum(probe(a[:, :, steps], probe(b[:, steps], x)) for steps in _spans(a.shape[2]))
    return bool(np.array_equal(expected, probe(c, x)))


def _is_close(a: np.ndarray, b: np.ndarray, c: np.ndarray, norms: Any) -> bool:
    """If `norms` is given, it stands for |a| . |b| in every entry of a matrix, which makes the bound norm-wise."""
    wide, norm_wise = np.result_type(a, b, c, np.float64), norms is not None
    row_scales, column_scales = _scales(_row_peaks(a), norm_wise), _scales(_row_peaks(b.mT), norm_wise).mT

    # An infinity or NaN in a row of A or a column of B reaches every entry that they make.
    spoilt_rows, spoilt_columns = np.isnan(row_scales), np.isnan(column_scales)
    if spoilt_rows.any() or spoilt_columns.any():
        if any((np.isfinite(result) & (rows | spoilt_columns)).any() for result, rows in _pieces(c, spoilt_rows)):
            return False

    suspects = _suspects(a, b, c, row_scales, column_scales, norm_wise)
    exact: Any = 0
    magnitude: Any = 0
    for left, right in _pieces(a.mT, b):
        left, right = np.take_along_axis(left.mT, suspects, axis=1).astype(wide), right.astype(wide, copy=False)
        exact, magnitude = exact + _times(left, right), magnitude + _times(abs(left), abs(right))
    result, dtype, depth = np.take_along_axis(c, suspects, axis=1), np.result_type(a, b), a.shape[2]
    tolerance = _Tolerance(result, exact, norms if norm_wise else magnitude, dtype, depth)
    if not tolerance.meets_worst_case():
        return False

    rows = np.broadcast_to(suspects, result.shape)
    for place, excess in tolerance.unusual_errors(norm_wise):
        row, column = a[place[0], rows[place]], b[place[0], :, place[2]]
        if excess > tolerance.summations * plausible_error(row, column, result[place], exact[place], tolerance.sums):
            return False
    return True


def _along_rows(x: np.ndarray, combine: np.ufunc, values: Callable[[np.ndarray, slice], np.ndarray]) -> np.ndarray:
    """Reduce each row's `values`, which come from a block of the matrices and the rows that it covers."""
    is_by_columns = abs(x.strides[1]) < abs(x.strides[2])  # The blocks follow the order of memory.
    count, length = x.shape[1:]
    height = count if is_by_columns else max(1, _PIECE // (len(x) * min(length, _BLOCK)))
    width, totals = max(1, _PIECE // (len(x) * height)), []
    for rows in (slice(first, first + height) for first in range(0, count, height)):
        blocks = (values(x[:, rows, first : first + width], rows) for first in range(0, length, width))
        totals.append(functools.reduce(combine, (combine.reduce(block, axis=2, keepdims=True) for block in blocks)))
    return np.hstack(totals)


def _row_peaks(x: np.ndarray) -> np.ndarray:
    """Half the greatest modulus of each row: the whole modulus of a finite complex number can overflow."""
    half = np.result_type(x, np.float64).type(0.5)
    return _along_rows(x, np.maximum, lambda block, rows: abs(block * half))


def _greatest_norm(x: np.ndarray) -> Any:
    """Of the finite rows of each matrix."""

    def greatest(x: np.ndarray) -> Any:
        scales = _scales(_row_peaks(x), norm_wise=True)
        squares = _along_rows(x, np.add, lambda block, rows: abs(_scaled(block, scales[:, rows])) ** 2)
        return np.fmax.reduce(np.sqrt(squares) * scales, axis=1, keepdims=True)

    return functools.reduce(np.fmax, (greatest(x[:, rows]) for rows in _spans(x.shape[1])))


def _scales(peaks: np.ndarray, norm_wise: bool) -> np.ndarray:
    """What to divide each line by, so that small and large have an equal voice. NaN for a line that is not finite."""
    finite = np.isfinite(peaks)
    if norm_wise:
        peaks = peaks.max(axis=(1, 2), keepdims=True, where=finite, initial=0)
    return np.where(finite, np.where(peaks > 0, peaks, 1), np.nan)


def _scaled(x: np.ndarray, scales: np.ndarray) -> Any:
    """`x / scales`, with zeros for the lines that are not finite."""
    spoilt = np.isnan(scales)
    return np.where(spoilt, 0, x / scales) if spoilt.any() else x / scales


def _suspects(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, row_scales: np.ndarray, column_scales: np.ndarray, norm_wise: bool
) -> np.ndarray:
    """The rows where Freivalds' test is furthest out, for the size of their terms."""
    if a.shape[1] <= _SUSPECTS:
        return np.arange(a.shape[1])[None, :, None]
    random = np.random.default_rng(0)
    x = random.uniform(1, 2, column_scales.mT.shape) * random.choice([-1, 1], column_scales.mT.shape)
    expected: Any = 0
    mass: Any = 0
    for steps in _spans(a.shape[2]):
        rights = (_scaled(piece, column_scales) for (piece,) in _pieces(b[:, steps]))
        sums = [(_times(right, x), abs(right).sum(axis=2, keepdims=True)) for right in rights]
        bx, b_mass = map(np.hstack, zip(*sums, strict=True))
        lefts = (_scaled(*pair) for pair in _pieces(a[:, :, steps], row_scales))
        sums = [(_times(left, bx), _times(abs(left), b_mass)) for left in lefts]
        abx, ab_mass = map(np.hstack, zip(*sums, strict=True))
        expected, mass = expected + abx, mass + ab_mass
    found = np.hstack([_times(_scaled(_scaled(*pair), column_scales), x) for pair in _pieces(c, row_scales)])
    doubts = abs(expected - found)
    doubts = doubts if norm_wise else np.where(doubts == 0, 0, doubts / mass)
    return np.argsort(doubts, axis=1)[:, -_SUSPECTS:]  # NaN sorts last


class _Tolerance:
    """The errors of some entries of C, beside what rounding allows. `magnitude` is |a| . |b| for each."""

    def __init__(self, c: np.ndarray, exact: np.ndarray, magnitude: Any, dtype: np.dtype, depth: int) -> None:
        self.sums = np.result_type(dtype, np.float32)
        sums, reference = np.finfo(self.sums), np.finfo(exact.dtype)
        stored = max(np.finfo(dtype), np.finfo(c.dtype if c.dtype.kind in "fc" else dtype), key=lambda info: info.eps)
        self.summations = 1 + float(reference.eps / sums.eps)  # The reference rounds too.
        self._unit, roundings = self.summations * float(sums.eps) / 2, (depth + 8) * (3 if dtype.kind == "c" else 1)
        underflow = roundings * reference.dtype.type(sums.smallest_subnormal) + stored.smallest_subnormal
        storing, summing = stored.eps * abs(exact) + underflow, np.expm1(roundings * self._unit) * magnitude
        may_overflow = ~(magnitude + summing + storing < sums.max) | ~(abs(exact) + summing + storing < stored.max)
        self._errors = np.where(np.isfinite(c), abs(c - exact) - storing, np.where(may_overflow, 0, np.inf))
        self._worst_case, self._exact, self._magnitude, self._depth = summing, exact, magnitude, depth

    def meets_worst_case(self) -> bool:
        """The bound for any order of summation, and then one rounding to the type of the result."""
        return not (self._errors > self._worst_case).any()

    def unusual_errors(self, norm_wise: bool) -> list[tuple[tuple[Any, ...], Any]]:
        """The few entries that are furthest beyond the error of a sum of random terms, and by how much each is."""
        size = abs(self._exact)
        if norm_wise:  # Strassen's sums pass the error of the largest entries on to the others.
            size = _STRASSEN_GROWTH * np.fmax.reduce(size, axis=(1, 2), keepdims=True)
        usual = self._unit * _USUAL_ERROR * self._magnitude + self._unit * self._depth**0.5 * size
        ratios = np.where(self._errors > usual, self._errors / usual, 0)
        worst = np.argsort(ratios, axis=None)[::-1][:_SUSPECTS] if ratios.any() else ()
        places = (np.unravel_index(number, ratios.shape) for number in worst)
        return [(place, (self._errors - usual)[place]) for place in places if ratios[place]]
