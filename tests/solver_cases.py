"""Operands for the functions of `tw.linalg`, and the comparison of their results with NumPy's."""

import numpy as np

FUNCTIONS = ("solve", "inv", "det", "slogdet", "cholesky", "qr")
# Each dtype meets every method. The unrolled sides are shared out, since each compiles kernels of its own.
SIDES = {"f": (4, 5, 16, 17), "d": (3, 1, 5, 16, 17, 70), "F": (2, 9, 17), "D": (3, 16, 35)}


def normal(dtype, *shape):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def operands(function, dtype, *shape):
    """Well conditioned, though each matrix needs pivots of its own."""
    side = shape[-1]
    a = normal(dtype, *shape) / (side + 3) + np.eye(side, dtype=dtype) * 2
    if function == "cholesky":
        return (a @ a.mT.conj(),)
    order = np.random.default_rng(shape).random(shape[:-1]).argsort()
    a = np.take_along_axis(a, order[..., None], -2)
    return (a, normal(dtype, *shape[:-1], 5)) if function == "solve" else (a,)


def outputs(result):
    return result if isinstance(result, tuple) else (result,)


def assert_close(ours, theirs):
    assert type(ours) is type(theirs)
    for x, y in zip(outputs(ours), outputs(theirs), strict=True):
        assert (type(x), x.dtype, x.shape) == (type(y), y.dtype, y.shape)
        x, y = np.asarray(x), np.asarray(y)
        tolerance = 1000 * np.finfo(y.dtype).eps * np.abs(y).max(initial=0, where=np.isfinite(y))
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance)
