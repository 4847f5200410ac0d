"""Check a product in O(n^2), with NumPy alone.

Freivalds' test compares C x with A (B x) for a random x. Rounding blurs that comparison, so here it only picks
the most suspect rows. Those are recomputed in higher precision and held, entry by entry, to the error bound
that any correct product meets. A rejection is therefore a proof, and never a matter of luck.
"""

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

    It finds an entry that is off by more than about `k * eps / 2 * (|a| @ |b|)`; docs/accuracy.md has the details.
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


def _pieces(x: np.ndarray) -> list[slice]:
    """Slices of a stack's rows, each small enough to convert."""
    rows = max(1, _PIECE // (x.shape[0] * x.shape[2]))
    return [slice(first, first + rows) for first in range(0, x.shape[1], rows)]


def _times(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`x @ y` by routes that tilewright never takes over."""
    return x[0].dot(y[0])[None] if len(x) == 1 else np.einsum("sik,skj->sij", x, y)  # type: ignore[no-any-return]


def _is_exact(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> bool:
    dtype = np.result_type(a, b)
    if dtype.kind == "b":  # `or` has no inverse, so there is no short cut
        return bool(np.array_equal(_times(a.astype("f4"), b.astype("f4")) > 0, c))
    wrapped = c.astype(dtype, copy=False)
    if wrapped is not c and not np.array_equal(wrapped, c):
        return False
    # Wrapping arithmetic is a ring, so Freivalds' test is exact in it. An odd probe sees any lone error.
    x = np.random.default_rng(0).integers(0, 2**64, (len(c), _INTEGER_PROBES, c.shape[2]), "u8").astype(dtype)
    x[:, 0] |= 1
    probes = x.mT  # integer `dot` is quickest along rows of both operands
    inner = _times(b.astype(dtype, copy=False), probes)
    return bool(np.array_equal(_times(a.astype(dtype, copy=False), inner.mT.copy().mT), _times(wrapped, probes)))


def _is_close(a: np.ndarray, b: np.ndarray, c: np.ndarray, norm_wise: bool) -> bool:
    wide = np.result_type(a, b, c, np.float64)
    row_peaks = np.concatenate([abs(a[:, rows].astype(wide)).max(axis=2) for rows in _pieces(a)], axis=1)[:, :, None]
    column_peaks = np.zeros((len(b), 1, b.shape[2]), row_peaks.dtype)
    for rows in _pieces(b):
        column_peaks = np.maximum(column_peaks, abs(b[:, rows].astype(wide)).max(axis=1, keepdims=True))

    # An infinity or NaN in a row of A or a column of B reaches every entry that they make.
    spoilt_rows, spoilt_columns = ~np.isfinite(row_peaks), ~np.isfinite(column_peaks)
    if spoilt_rows.any() or spoilt_columns.any():
        spoilt = spoilt_rows | spoilt_columns
        cleaned = np.where(spoilt_rows, 0, a), np.where(spoilt_columns, 0, b), np.where(spoilt, 0, c)
        return not (np.isfinite(c) & spoilt).any() and _is_close(*cleaned, norm_wise)

    row_scales, column_scales = (np.where(peaks > 0, peaks, 1) for peaks in (row_peaks, column_peaks))
    if norm_wise:
        row_scales, column_scales = (np.full_like(x, x.max()) for x in (row_scales, column_scales))
    if a.shape[1] > _SUSPECTS:
        suspects = _suspects(a, b, c, wide, row_scales, column_scales, norm_wise)
    else:
        suspects = np.arange(a.shape[1])[None, :, None]
    chosen = np.take_along_axis(a, suspects, axis=1).astype(wide)
    exact, magnitude = 0, 0
    for rows in _pieces(b):
        piece = b[:, rows].astype(wide)
        exact, magnitude = (
            exact + _times(chosen[..., rows], piece),
            magnitude + _times(abs(chosen[..., rows]), abs(piece)),
        )
    if norm_wise:
        magnitude = 2 * _greatest_norm(a, row_scales.max()) * _greatest_norm(b.mT, column_scales.max())
    return _within_bound(np.take_along_axis(c, suspects, axis=1), exact, magnitude, np.result_type(a, b), a.shape[2])


def _suspects(
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    wide: np.dtype,
    row_scales: np.ndarray,
    column_scales: np.ndarray,
    norm_wise: bool,
) -> np.ndarray:
    """The rows where Freivalds' test is furthest out. Scaling gives small rows and columns an equal voice."""
    random = np.random.default_rng(0)
    x = random.uniform(1, 2, column_scales.mT.shape) * random.choice([-1, 1], column_scales.mT.shape)
    bx, b_mass = (np.empty((*b.shape[:2], 1), dtype) for dtype in (wide, row_scales.dtype))
    for rows in _pieces(b):
        piece = b[:, rows] / column_scales
        bx[:, rows], b_mass[:, rows] = _times(piece, x), abs(piece).sum(axis=2, keepdims=True)
    doubt, mass = np.empty_like(row_scales), np.empty_like(row_scales)
    for rows in _pieces(a if a.size > c.size else c):
        piece = a[:, rows] / row_scales[:, rows]
        doubt[:, rows] = abs(_times(piece, bx) - _times(c[:, rows] / row_scales[:, rows] / column_scales, x))
        mass[:, rows] = 1 if norm_wise else _times(abs(piece), b_mass)
    doubt = np.where(doubt == 0, 0, doubt / mass)
    return np.argsort(doubt, axis=1)[:, -_SUSPECTS:]  # NaN sorts last


def _greatest_norm(x: np.ndarray, peak: Any) -> Any:
    return max(np.linalg.norm(x[:, rows] / peak, axis=2).max() for rows in _pieces(x)) * peak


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
