"""Level-3 BLAS, through SciPy's wrappers and NumPy's calls of CBLAS."""

import ctypes

import blas_cases
import numpy as np
import planning
import pytest
from scipy.linalg import blas, cython_blas

import tilewright as tw
from tilewright.backends.cpu import engine
from tilewright.backends.cpu.planning import cache


@pytest.mark.parametrize("name", blas_cases.NAMES)
def test_random_calls_give_the_exact_result_and_read_nothing_that_they_must_not(name, served):
    random = np.random.default_rng(list(name.encode()))
    for largest in [30] * 16 + [700 if name[1:] in ("trsm", "trmm", "symm", "hemm") else 200] * 4:
        np.testing.assert_array_equal(*blas_cases.random_call(random, name, largest))
    assert served(name) == 20


@pytest.mark.parametrize("name", ["strsm", "ztrsm", "dtrmm"])
def test_triangles_on_every_instruction_set(name, isa, served):
    random = np.random.default_rng(0)
    for _ in range(10):
        np.testing.assert_array_equal(*blas_cases.random_call(random, name, 120))
    assert served(name) == 10


def test_the_bits_of_a_solve_do_not_depend_on_the_threads(served):
    a, b = np.random.default_rng(0).standard_normal((2, 600, 600))
    results = []
    for threads in (1, 2, 7):
        with tw.config(threads=threads):
            results.append(blas.dtrsm(1.5, a / 30, b, diag=1))
    assert served("dtrsm") == 3
    assert all(np.array_equal(results[0], other) for other in results)


def test_ndarray_dot_passes_rows_and_real_factors_by_value(served):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 40, 40))
    for letter, dtype in blas_cases.DTYPES.items():
        x, y = a.astype(dtype), b.astype(dtype)
        assert np.array_equal(x[:30].dot(y.T), a[:30] @ b.T)
        assert np.array_equal(x.T.dot(x), a.T @ a)
        assert served(f"{letter}gemm") == served(f"{letter}syrk") == 1


def call_as_cython_does(name, *arguments):
    capsule = cython_blas.__pyx_capi__[name]
    title = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, title)
    held = [np.asarray(x, {str: "S1", int: "i4"}.get(type(x))) for x in arguments]
    ctypes.CFUNCTYPE(None)(address)(*(ctypes.c_void_p(x.ctypes.data) for x in held))


def test_padding_stays_and_a_leading_dimension_that_is_too_small_gets_the_librarys_report(served, capfd):
    a, b, c = (np.full((9, 9), x, order="F") for x in (2.0, 3.0, 7.0))
    call_as_cython_does("dgemm", "n", "t", 5, 4, 3, 1.0, a, 9, b, 9, 0.0, c, 9)
    assert (c[:5, :4] == 18).all()
    assert (c != 7).sum() == 20
    try:
        call_as_cython_does("dgemm", "n", "t", 5, 4, 3, 2.0, a, 4, b, 9, 0.0, c, 9)
        ctypes.CDLL(None).fflush(None)
        report = "".join(capfd.readouterr())
    except (ValueError, SystemError) as error:  # NumPy's own handler may be the one that is bound.
        report = f"{error} {error.__cause__}"
    assert "DGEMM" in report
    assert c.max() == 18
    assert served("dgemm") == 1


@pytest.mark.parametrize("name", ["dgemm", "zher2k", "dsymm", "ctrsm"])
def test_a_call_is_completed_even_if_no_product_can_be_compiled(name, served, monkeypatch):
    """The first step leaves it to the original, and any later one does without a kernel."""
    for family in (cache.MAKE_PLAN, engine.TINY_KERNEL):
        monkeypatch.setattr(family, "select", lambda *_: 1 / 0)
    planning.forget_kernels()
    random = np.random.default_rng(1)
    for _ in range(10):
        np.testing.assert_array_equal(*blas_cases.random_call(random, name, 400))
    assert (served(name) == 10) == (name[1:] in ("symm", "trsm"))


def test_threads_that_are_refused_memory_take_turns_with_the_callers_reserve(python):
    printed = python("""
        import resource, psutil
        from scipy.linalg import blas
        a, c = np.ones((900, 900), order="F"), np.ones((900, 900), order="F")
        tw.accelerate()
        with tw.config(threads=2):
            blas.dgemm(1, a, a, 1, c, overwrite_c=True)
        with tw.config(threads=16), tw.profile() as profile:
            tw.matmul(np.ones((10**5, 4, 4)), np.ones((10**5, 4, 4)))  # It starts the threads, with no workspace.
            blas.dgemm(1, a[:70, :70], a[:70, :70])
            resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**20, -1))
            blas.dgemm(1, a, a, 1, c, overwrite_c=True)
            resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))
        print(*np.unique(c), [x.calls for x in profile.routines if x.is_served])
        """)
    assert printed == "1801.0 [2]"
