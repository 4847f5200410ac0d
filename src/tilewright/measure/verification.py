"""Check a product in O(n^2), with NumPy alone.

Freivalds' test compares C x with A (B x) for a random x. Rounding blurs that comparison, so here it only picks
the most suspect rows. Those are recomputed in higher precision and held, entry by entry, to the error bound
that any correct product meets. A rejection is therefore a proof, and never a matter of luck.

Matrices are read a few rows at a time, so the check needs little memory beside them.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilewright import settings
from tilewright.measure.shapes import product_shape

_SUSPECTS = 8
_INTEGER_PROBES = 16
_PIECE = 1 << 18  # elements that are converted at a time
_DLPACK_CPU = 1


def verify(a: Any, b: Any, c: Any, arithmetic: str | None = None) -> bool:
    """Whether `c` is `a @ b`, within the error that `arithmetic` (by default, the current one) allows.

    It finds an entry that is off by more than about `k * eps / 2 * (|a| @ |b|)`, unless the error is lost in the
    rounding of the rest of its row, once each column is scaled to its peak in `b`. docs/accuracy.md has the details.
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
        return all(_is_exact(*x) if exact else _is_close(*x, norm_wise) for x in _batches(a, b, c))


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


def _pieces(*stacks: np.ndarray) -> Iterator[list[np.ndarray]]:
    """The same rows of each stack, few enough at a time to convert."""
    rows = max(1, _PIECE // max(x.shape[0] * x.shape[2] for x in stacks))
    for first in range(0, stacks[0].shape[1], rows):
        yield [x[:, first : first + rows] for x in stacks]


def _times(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`x @ y` by routes that tilewright never takes over."""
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
    return bool(np.array_equal(probe(a, probe(b, x)), probe(c, x)))


def _is_close(a: np.ndarray, b: np.ndarray, c: np.ndarray, norm_wise: bool) -> bool:
    wide = np.result_type(a, b, c, np.float64)
    row_scales = _scales(np.hstack([_peaks(piece, wide, 2) for (piece,) in _pieces(a)]), norm_wise)
    column_scales = _scales(
        functools.reduce(np.maximum, (_peaks(piece, wide, 1) for (piece,) in _pieces(b))), norm_wise
    )

    # An infinity or NaN in a row of A or a column of B reaches every entry that they make.
    spoilt_rows, spoilt_columns = np.isnan(row_scales), np.isnan(column_scales)
    if spoilt_rows.any() or spoilt_columns.any():
        if any((np.isfinite(result) & (rows | spoilt_columns)).any() for result, rows in _pieces(c, spoilt_rows)):
            return False

    suspects = _suspects(a, b, c, row_scales, column_scales, norm_wise)
    exact, magnitude = 0, 0
    for left, right in _pieces(a.mT, b):
        left, right = np.take_along_axis(left.mT, suspects, axis=1).astype(wide), right.astype(wide, copy=False)
        exact, magnitude = exact + _times(left, right), magnitude + _times(abs(left), abs(right))
    if norm_wise:
        magnitude = 2 * _greatest_norm(a, row_scales) * _greatest_norm(b.mT, column_scales.mT)
    return _within_bound(np.take_along_axis(c, suspects, axis=1), exact, magnitude, np.result_type(a, b), a.shape[2])


def _peaks(x: np.ndarray, wide: np.dtype, axis: int) -> Any:
    """Half the greatest modulus of each line: the whole modulus of a finite complex number can overflow."""
    return abs(x * wide.type(0.5)).max(axis=axis, keepdims=True)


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
    rights = (_scaled(piece, column_scales) for (piece,) in _pieces(b))
    sums = [(_times(right, x), abs(right).sum(axis=2, keepdims=True)) for right in rights]
    bx, b_mass = map(np.hstack, zip(*sums, strict=True))
    doubts = []
    for left, result, scales in _pieces(a, c, row_scales):
        left, result = _scaled(left, scales), _scaled(_scaled(result, scales), column_scales)
        doubt = abs(_times(left, bx) - _times(result, x))
        doubts.append(doubt if norm_wise else np.where(doubt == 0, 0, doubt / _times(abs(left), b_mass)))
    return np.argsort(np.hstack(doubts), axis=1)[:, -_SUSPECTS:]  # NaN sorts last


def _greatest_norm(x: np.ndarray, scales: np.ndarray) -> Any:
    """Of the finite rows of each matrix."""
    norms = [np.linalg.norm(_scaled(*pair), axis=2, keepdims=True) for pair in _pieces(x, scales)]
    return np.fmax.reduce(np.hstack(norms) * scales, axis=1, keepdims=True)


def _within_bound(c: np.ndarray, exact: Any, magnitude: Any, dtype: np.dtype, depth: int) -> bool:
    """The bound of any order of summation, then one rounding to the type of the result."""
    sums, reference = np.finfo(np.result_type(dtype, np.float32)), np.finfo(exact.dtype)
    stored = max(np.finfo(dtype), np.finfo(c.dtype if c.dtype.kind in "fc" else dtype), key=lambda info: info.eps)
    roundings = (depth + 8) * (3 if dtype.kind == "c" else 1)
    relative = np.expm1(roundings * (float(sums.eps) + float(reference.eps)) / 2)
    underflow = roundings * reference.dtype.type(sums.smallest_subnormal) + stored.smallest_subnormal
    allowed = relative * magnitude + stored.eps * abs(exact) + underflow
    may_overflow = ~(magnitude + allowed < sums.max) | ~(abs(exact) + allowed < stored.max)
    return bool(np.where(np.isfinite(c), ~(abs(c - exact) > allowed), may_overflow).all())
