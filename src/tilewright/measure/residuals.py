"""The backward errors of solves and factorisations, in units of the result's rounding error.

They are computed in double precision with NumPy's own `dot`, so they depend on none of tilewright's kernels.
"""

from typing import Any

import numpy as np

from tilewright.measure.originals import originals


def _double(x: np.ndarray) -> np.ndarray:
    return x.astype(np.result_type(x, float), copy=False)


def product_error(left: np.ndarray, right: np.ndarray, wanted: np.ndarray) -> Any:
    """For each matrix of a stack, |left @ right - wanted| / (|left| |right|) in Frobenius's norm."""
    unit, (left, right) = np.finfo(np.result_type(left, right)).eps, map(_double, (left, right))
    with originals():
        product = left.dot(right) if left.ndim == right.ndim == 2 else np.einsum("...ij,...jk->...ik", left, right)
    error, first, second = (np.linalg.norm(x, axis=(-2, -1)) for x in (product - wanted, left, right))
    return error / np.maximum(first * second, np.finfo(float).tiny) / unit


def backward_error(function: str, operands: tuple[np.ndarray, ...], result: Any) -> Any:
    """Of "solve", "inv", "cholesky" (the lower factor) or "qr", for each matrix of a stack. A sound one is near 1."""
    a = operands[0]
    if function == "solve":
        x, b = (each[..., None] if operands[1].ndim == 1 else each for each in (result, operands[1]))
        return product_error(a, x, b)
    if function == "inv":
        return product_error(a, result, np.eye(a.shape[-1]))
    if function == "cholesky":
        return product_error(result, result.mT.conj(), a)
    q, r = result
    return np.maximum(product_error(q, r, a), product_error(q.mT.conj(), q, np.eye(q.shape[-1])))
