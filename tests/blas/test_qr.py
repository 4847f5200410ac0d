"""QR, reflectors and the reductions to condensed form under LAPACK's names, beside the original's results."""

import ctypes
import itertools

import blas_cases
import numpy as np
import pytest
import scipy.linalg
from scipy.linalg import cython_lapack, lapack

import tilewright as tw
from tilewright.measure.originals import originals

LETTERS = pytest.mark.parametrize("letter", "dc")  # Between them they have both sizes of part and both kinds.


def normal(letter, *shape):
    values = np.random.default_rng(shape).standard_normal((2, *shape))
    return np.asfortranarray(values[0] + 1j * values[1] if letter in "cz" else values[0], blas_cases.DTYPES[letter])


def call(name, *arguments):
    """A routine with Fortran's own arguments, since SciPy wraps only some. It returns changed copies of the arrays."""
    capsule, api = ctypes.py_object(cython_lapack.__pyx_capi__[name]), ctypes.pythonapi
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", api))
    copies = [np.array(x, np.intc if isinstance(x, int) else None, order="F") for x in arguments]
    ctypes.CFUNCTYPE(None)(unwrap(capsule, signature))(*(ctypes.c_void_p(x.ctypes.data) for x in copies))
    return [x for x in copies if x.ndim]


def agree(served, name, *arguments):
    """The last array is a workspace, whose contents may differ."""
    if name[0] in "cz":
        name = name.replace("or", "un").replace("sy", "he")
    before = served(name)
    results = call(name, *arguments)[:-1]
    assert served(name) == before + 1
    with originals():
        expected = call(name, *arguments)[:-1]
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=3000 * np.finfo(ours.dtype).eps * abs(theirs).max())
    return expected


def workspace(letter):
    return np.zeros(20_000, blas_cases.DTYPES[letter]), 20_000, 0


def factorise(served, letter, a, rows):
    tau = np.zeros(min(rows, a.shape[1]), a.dtype)
    return agree(served, f"{letter}geqrf", rows, a.shape[1], a, len(a), tau, *workspace(letter))


def errors(a):
    """The greatest backward error of a column, and the loss of orthogonality."""
    q, r = (x.astype("D") for x in scipy.linalg.qr(a, mode="economic"))
    sizes = np.maximum(abs(a).max(0), np.finfo(a.dtype).tiny)
    return np.linalg.norm((q @ r - a) / sizes), np.linalg.norm(q.conj().T @ q - np.eye(len(r)))


@LETTERS
def test_qr_has_lapacks_factors_and_leaves_the_padding_alone(letter, served):
    for m, n in [(1, 1), (1, 40), (40, 1), (7, 7), (17, 33), (33, 17), (70, 150), (260, 230), (2100, 37), (3, 4200)]:
        factors, tau = factorise(served, letter, normal(letter, m + 3, n), m)
        for count in {len(tau), len(tau) // 2}:
            agree(served, f"{letter}orgqr", m, len(tau), count, factors, m + 3, tau, *workspace(letter))


@LETTERS
def test_q_is_applied_from_either_side(letter, served):
    factors, tau = factorise(served, letter, normal(letter, 90, 41), 90)
    for side, operation in itertools.product((b"L", b"R"), (b"N", b"C" if letter == "c" else b"T")):
        c = normal(letter, 90, 23) if side == b"L" else normal(letter, 23, 90)
        for name, v in (("ormqr", factors), ("ormlq", factors.T)):
            agree(served, letter + name, side, operation, *c.shape, 41, v, len(v), tau, c, len(c), *workspace(letter))
        for direction, (storage, v) in itertools.product((b"F", b"B"), ((b"C", factors), (b"R", factors.T))):
            options, t = (side, operation, direction, storage), normal(letter, 20, 19)
            agree(
                served,
                f"{letter}larfb",
                *options,
                *c.shape,
                19,
                v,
                len(v),
                t,
                20,
                c,
                len(c),
                normal(letter, 90, 19),
                90,
            )


@LETTERS
def test_hard_matrices_are_factorised_as_accurately_as_by_lapack(letter, served):
    a, extreme = normal(letter, 700, 60), 1e200 if letter == "d" else 1e30
    grades, mixing = np.geomspace(1, np.finfo(a.dtype).eps, 60), normal(letter, 60, 60)
    ill_conditioned, deficient = a * grades @ mixing, a[:, :9] @ mixing[:9]
    graded_rows, scaled = (
        a * np.geomspace(1, 1 / extreme, 700)[:, None],
        a * np.resize([extreme, 1 / extreme, 0, 1], 60),
    )
    for hard in (
        x.astype(a.dtype) for x in (ill_conditioned, deficient, graded_rows, scaled, np.vander(a[:, 0] / 5, 20))
    ):
        with originals():
            bounds = errors(hard)
        np.testing.assert_array_less(errors(hard), 2 * np.array(bounds))


@LETTERS
def test_columns_that_need_no_reflector_get_none(letter, served):
    a = np.triu(normal(letter, 50, 40))
    a[:, [0, 20]] = 0
    _, tau = factorise(served, letter, a, 50)
    assert tau[0] == tau[20] == 0


def test_nans_spread_to_later_columns_only(served):
    a = normal("d", 1500, 40)
    a[1400, 21] = np.nan
    factors, tau, *_ = lapack.dgeqrf(a)
    assert np.isfinite(factors[:, :21]).all()
    assert np.isnan(tau[21:]).all()


@LETTERS
def test_condensed_forms_are_lapacks(letter, served):
    for m, n in [(1, 1), (2, 2), (1, 9), (9, 1), (16, 16), (35, 21), (21, 35)]:
        a, d, tau = normal(letter, m + 2, n), np.ones(40, "d" if letter == "d" else "f"), normal(letter, 40)
        for scale in (1, np.finfo(a.dtype).max ** 0.7, np.finfo(a.dtype).tiny ** 0.7):
            agree(served, f"{letter}gebrd", m, n, a * scale, m + 2, d * 0, d * 0, tau, tau, *workspace(letter))
        for triangle in (b"U", b"L"):
            agree(served, f"{letter}sytrd", triangle, min(m, n), a, m + 2, d, d, tau, *workspace(letter))


def test_numpy_decomposes_through_the_condensed_forms(served):
    a = normal("d", 450, 430)
    u, s, v = np.linalg.svd(a, full_matrices=False)
    np.testing.assert_allclose(u * s @ v, a, atol=1e-12)
    values, vectors = np.linalg.eigh(square := a @ a.T / 430)
    np.testing.assert_allclose(vectors * values @ vectors.T, square, atol=1e-13)
    assert all(map(served, ("dgebrd", "dsytrd", "dormqr", "dormlq")))


def test_queries_suit_the_original(served):
    a = normal("d", 300, 200)
    for query in (
        lambda: lapack.dgeqrf(a, lwork=-1)[2],
        lambda: lapack.dorgqr(a, a[0], lwork=-1)[1],
        lambda: lapack.dormqr("L", "N", a, a[0], a, lwork=-1)[1],
        lambda: lapack.dsytrd_lwork(300),
    ):
        with originals():
            least = query()[0]
        assert query()[0] >= least


def test_the_bits_do_not_depend_on_the_threads(served):
    tall, square, results = normal("d", 6000, 70), normal("d", 600, 600), []
    for threads in (1, 2, 7):
        with tw.config(threads=threads):
            condensed = call("dgebrd", 600, 600, square, 600, *square[:4], *workspace("d"))
            results.append([*scipy.linalg.qr(tall, mode="economic"), *lapack.dsytrd(square), *condensed])
    np.testing.assert_equal(results[1:], results[:1] * 2)


def test_every_instruction_set(isa, served):
    a = normal("d", 50, 37)
    factorise(served, "d", a, 50)
    agree(served, "dsytrd", b"L", 37, a, 50, *a[:3], *workspace("d"))
