"""LU, Cholesky and triangles under LAPACK's names, beside the original's results."""

import blas_cases
import numpy as np
import pytest
from scipy.linalg import lapack

import tilewright as tw
from tilewright.measure.originals import originals

LETTERS = pytest.mark.parametrize("letter", "sdcz")


def normal(letter, *shape):
    values = np.random.default_rng(shape).standard_normal((2, *shape))
    return np.asfortranarray(values[0] + 1j * values[1] if letter in "cz" else values[0], blas_cases.DTYPES[letter])


def positive(letter, n):
    x = normal(letter, n, 2 * n)
    return x @ x.T.conj()


def agree(served, name, *arguments, **keywords):
    """Floats must be close, and pivots and `info` equal."""
    routine, before = getattr(lapack, name), served(name)
    with originals():
        expected = routine(*arguments, **keywords)
    for ours, theirs in zip(routine(*arguments, **keywords), expected, strict=True):
        if np.asarray(ours).dtype.kind == "i":
            np.testing.assert_array_equal(ours, theirs)
        else:
            tolerance = 3000 * np.finfo(ours.dtype).eps * np.nanmax(abs(theirs))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
    assert served(name) == before + 1
    return expected


@LETTERS
def test_lu_has_lapacks_factors_and_pivots(letter, served):
    for shape in [(1, 1), (1, 40), (40, 1), (7, 7), (16, 16), (17, 33), (33, 17), (100, 100), (150, 310), (3001, 37)]:
        agree(served, f"{letter}getrf", normal(letter, *shape))


@LETTERS
@pytest.mark.parametrize("n", [1, 13, 70, 290])
def test_solves_and_inverses_from_lu(letter, n, served):
    a = normal(letter, n, n) + np.eye(n, dtype="f")[::-1] * 3 * n**0.5
    factors, pivots, *_ = agree(served, f"{letter}gesv", a, normal(letter, n, 3))
    for operation, count in ((0, 1), (1, 30), (2, 100)):
        agree(served, f"{letter}getrs", factors, pivots, normal(letter, n, count), operation)
    agree(served, f"{letter}getri", factors, pivots)


@LETTERS
@pytest.mark.parametrize("lower", [0, 1])
@pytest.mark.parametrize("n", [1, 13, 70, 350])
def test_cholesky_and_triangles_leave_the_other_triangle_alone(letter, lower, n, served):
    factor, _ = agree(served, f"{letter}potrf", blas_cases.stored(positive(letter, n), lower), lower, clean=0)
    agree(served, f"{letter}potrs", factor, normal(letter, n, 9), lower)
    agree(served, f"{letter}potri", factor, lower)
    for unit in (0, 1):
        agree(served, f"{letter}trtri", factor / n, lower, unit)
        agree(served, f"{letter}trtrs", factor / n, normal(letter, n, 20), lower, 2 * unit, unit)


@pytest.mark.parametrize("place", [0, 5, 100, 199])
def test_info_names_the_first_failure(place, served):
    a = positive("d", 200)
    a[:, place] = a[place] = a[:, -1] = 0
    agree(served, "dgetrf", a)
    assert lapack.dpotrf(a)[1] == lapack.dtrtri(a)[1] == lapack.dpotri(a)[1] == place + 1
    assert lapack.dgesv(a, a)[3] == lapack.dtrtrs(a, a)[1] == place + 1


@pytest.mark.parametrize("letter", "dc")
def test_tiny_and_huge_pivots_overflow_nothing(letter, served):
    a, limits = normal(letter, 40, 40), np.finfo(blas_cases.DTYPES[letter])
    factors, pivots, _ = getattr(lapack, f"{letter}getrf")(a)
    for scale in (limits.tiny / 64, limits.max / 256):
        with np.errstate(under="ignore"):
            scaled, same_pivots, info = getattr(lapack, f"{letter}getrf")(a * scale)
        assert (info, same_pivots.tolist()) == (0, pivots.tolist())
        np.testing.assert_allclose(np.tril(scaled, -1), np.tril(factors, -1), atol=1e4 * limits.eps)


def test_the_bits_do_not_depend_on_the_threads(served):
    tall, square, results = normal("d", 6000, 70), positive("d", 500), []
    tall[::2] = tall[1::2]  # Each pivot ties with another row.
    for threads in (1, 2, 7):
        with tw.config(threads=threads):
            results.append([*lapack.dgetrf(tall), *lapack.dpotrf(square), *lapack.dgesv(square, square[::-1])])
    np.testing.assert_equal(results[1:], results[:1] * 2)


def test_every_instruction_set(isa, served):
    agree(served, "sgetrf", normal("s", 90, 70))
    agree(served, "zgetrf", normal("z", 90, 70))
    agree(served, "cpotrf", positive("c", 70))
