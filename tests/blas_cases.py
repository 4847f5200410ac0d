"""Random calls of level-3 BLAS through SciPy's wrappers, on whole numbers, so that the right results are exact."""

import numpy as np
from scipy.linalg import blas

from tilewright.measure.originals import originals

NAMES = [
    letter + name
    for name in ("gemm", "syrk", "herk", "syr2k", "her2k", "symm", "hemm", "trmm", "trsm")
    for letter in ("cz" if name.startswith("he") else "sdcz")
]
DTYPES = dict(zip("sdcz", "fdFD", strict=True))


def whole(random, dtype, *shape):
    values = random.integers(-2, 3, (2, *shape))
    return np.array(values[0] + 1j * values[1] if dtype in "FD" else values[0], dtype, order="F")


def operated(x, how):
    return (x, x.T, x.T.conj())[how]


@originals()
def times(a, b):
    return a.dot(b)


def stored(x, lower, with_diagonal=True):
    """NaN wherever the routine must not read."""
    mask = np.tri(len(x), k=with_diagonal - 1, dtype=bool)
    return np.asfortranarray(np.where(mask if lower else mask.T, x, np.nan))


def random_call(random, name, largest):
    """Makes the call, and returns its result and the right one."""
    routine, kind, dtype = getattr(blas, name), name[1:], DTYPES[name[0]]
    m, n, k = (int(largest ** random.uniform(0.2, 1)) for _ in "mnk")
    lower, right, unit = random.integers(2, size=3).tolist()
    alpha, beta = (random.choice([0, 1, 1, 1, whole(random, dtype)[()]]).item() for _ in range(2))
    adjoint = 2 if kind.startswith("he") else 1

    def operand(rows, columns, how=0):
        x = whole(random, dtype, rows, columns)
        return x, np.asfortranarray(operated(x, how)) * (1 if alpha else np.nan)

    def output(rows, columns):
        c = whole(random, dtype, rows, columns)
        return c, c * (1 if beta else np.nan)

    if kind == "gemm":
        on_a, on_b = random.integers(3, size=2).tolist()
        (a, given_a), (b, given_b), (c, given_c) = operand(m, k, on_a), operand(k, n, on_b), output(m, n)
        return routine(alpha, given_a, given_b, beta, given_c, on_a, on_b), alpha * times(a, b) + beta * c
    if kind.endswith("k"):
        how = adjoint * right
        alpha, beta = alpha.real if kind == "herk" else alpha, beta.real if adjoint == 2 else beta
        (a, given_a), (b, given_b), (c, given_c) = operand(n, k, how), operand(n, k, how), output(n, n)
        half = alpha * times(a, operated(b if "2" in kind else a, adjoint))
        expected = half + beta * c + (operated(half, adjoint) if "2" in kind else 0)
        if adjoint == 2 and (alpha != 0 or beta != 1):
            np.fill_diagonal(expected, expected.diagonal().real)
        operands = (given_a, given_b)[: 1 + ("2" in kind)]
        return routine(alpha, *operands, beta, stored(given_c, lower), how, lower), stored(expected, lower)
    side = n if right else m
    if kind in ("symm", "hemm"):
        (half, _), (b, given_b), (c, given_c) = operand(side, side), operand(m, n), output(m, n)
        s = half + operated(half, adjoint)
        given_s = stored(s + (7j * np.eye(side, dtype=dtype) if adjoint == 2 else 0), lower)
        expected = alpha * (times(b, s) if right else times(s, b)) + beta * c
        return routine(alpha, given_s, given_b, beta, given_c, right, lower), expected
    how, x = int(random.integers(3)), whole(random, dtype, m, n)
    t = (np.tril if lower else np.triu)(whole(random, dtype, side, side))
    np.fill_diagonal(t, 1 if unit else random.choice([2, -1, 4j if dtype in "FD" else 4], side))
    b = times(x, operated(t, how)) if right else times(operated(t, how), x)
    given, expected = (b, x) if kind == "trsm" else (x, b)
    given = given * (1 if alpha else np.nan)
    return routine(alpha, stored(t, lower, not unit), given, right, lower, how, unit), alpha * expected
