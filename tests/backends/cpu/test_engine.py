"""`gemm(context, problem)`, as native code calls it."""

import ctypes
import sys

import numpy as np
import pytest
from engine_calls import multiply, problem_of
from layouts import whole

import tilewright as tw
from tilewright.backends.cpu import contexts, preloading
from tilewright.backends.cpu.formats import format_of
from tilewright.backends.cpu.records import LOWER, UPPER, WHOLE
from tilewright.jit.outcome import CANCELLED, OK, Outcome
from tilewright.machine.processor import this_processor
from tilewright.settings import Settings

ARRANGEMENTS = [lambda x: x, lambda x: x, lambda x: x.mT.copy().mT, lambda x: x.repeat(2, -1)[..., ::-2][..., ::-1]]


def small_numbers(random, dtype, *shape):
    """Whole numbers, so that every order of summing gives the exact result."""
    x = random.integers(-2, 3, shape) + (1j * random.integers(-2, 3, shape) if dtype in "FD" else 0)
    return ARRANGEMENTS[random.integers(len(ARRANGEMENTS))](x.astype(dtype))


def random_case(random, dtype):
    """A problem with any of the options, and a check of its result."""
    m, k, n = (int(2 ** random.uniform(0, random.choice([3, 6, 8.5]))) for _ in "mkn")
    k = random.choice([k, k, k, k, k, 0, 9000 if m * n < 400 and dtype != "e" else k])
    triangle = random.choice([WHOLE, WHOLE, UPPER, LOWER])
    n = m if triangle != WHOLE and random.random() < 0.8 else n
    count = random.choice([1, 1, 3])
    a, b, c = (small_numbers(random, dtype, count, *sides) for sides in ((m, k), (k, n), (m, n)))
    factors = [0, 1, 1, -2, *([1j, 2 - 1j] if dtype in "FD" else [])]
    alpha, beta = (
        (factors[random.integers(len(factors))] for _ in "ab") if dtype in "efdFD" else (1, random.integers(2))
    )
    conjugates = (random.random(2) < 0.4).tolist()
    left, right = (x.conj() if flag else x for x, flag in zip((a, b), conjugates, strict=True))
    inside = {WHOLE: np.ones, UPPER: lambda shape: np.triu(np.ones(shape)), LOWER: lambda shape: np.tri(*shape)}
    inside = inside[triangle]((m, n)) > 0
    wide = np.result_type(dtype, "f") if dtype in "efdFD" else dtype
    expected = (alpha * (left.astype(wide) @ right.astype(wide)) + beta * c.astype(wide)).astype(dtype)
    if dtype in "efdFD":  # Whatever must not be read holds NaN.
        c[:, ~inside | (beta == 0)] = np.nan
        a[...] = np.nan if alpha == 0 else a
    expected = np.where(inside, expected, c)

    def check(keeping=(a, b)):
        np.testing.assert_array_equal(c, expected, err_msg=f"{m, k, n, triangle, alpha, beta, conjugates}")

    return problem_of(a, b, c, alpha, beta, triangle, conjugates), check


@pytest.mark.parametrize("dtype", "fdDei")
def test_factors_conjugates_and_triangles_in_any_layout(dtype):
    random = np.random.default_rng(ord(dtype))
    for number in range(150 if dtype == "D" else 50):
        problem, check = random_case(random, dtype)
        assert multiply(contexts.for_python(Settings(threads=number % 3 + 1)), [problem]) == [OK]
        check()


@pytest.mark.parametrize("dtype", "dF")
@pytest.mark.usefixtures("tiny_blocks", "isa")
def test_the_same_through_many_packed_blocks(dtype):
    random = np.random.default_rng(ord(dtype))
    for _ in range(40):
        problem, check = random_case(random, dtype)
        assert multiply(contexts.for_python(tw.settings.current()), [problem]) == [OK]
        check()


@pytest.mark.usefixtures("always_hot")
def test_exact_kernels_conjugate_too():
    random = np.random.default_rng(0)
    for _ in range(12):
        problem, check = random_case(random, "F")
        assert multiply(contexts.for_python(Settings(threads=1)), [problem]) == [OK]
        check()


@pytest.mark.parametrize("triangle", [UPPER, LOWER])
def test_a_triangle_is_paired_and_has_the_bits_of_the_whole_product(triangle, tuned):
    tuned(paired={"avx512": "registers", "avx2": "registers"})
    a, b = np.random.default_rng(0).standard_normal((2, 1, 401, 401))
    c = np.zeros_like(a)
    assert multiply(contexts.for_python(Settings(threads=3)), [problem_of(a, b, c, triangle=triangle)]) == [OK]
    assert np.array_equal(c, (np.triu if triangle == UPPER else np.tril)(tw.matmul(a, b)))


@pytest.mark.parametrize("dtype", "dF")
def test_other_threads_multiply_any_shape_while_python_holds_the_gil(python, dtype):
    """It is a new process, so that nothing is loaded but what `preloading` lists. Waiting for the GIL would hang it."""
    script = f"""
        import sys
        sys.path.append({str(__file__).rpartition("/")[0]!r})
        from test_engine import *
        chosen, random = Settings(threads=3), np.random.default_rng(1)
        problem, check = random_case(random, {dtype!r})
        print(*multiply(contexts.without_hooks(chosen), [problem]))
        preloading.load_for_any_thread(format_of({dtype!r}), this_processor())
        for way in ["on new threads", "as pool tasks"] * 40:
            problems, checks = zip(*(random_case(random, {dtype!r}) for _ in range(4)))
            assert multiply(contexts.without_hooks(chosen), problems, way) == [OK] * 4
            [check() for check in checks]
    """
    assert python(script) == str(tw.jit.outcome.NO_KERNEL)


def test_a_thread_without_python_gets_the_bits_that_numpys_caller_does():
    preloading.load_for_any_thread(format_of("d"), this_processor())
    random, context = np.random.default_rng(0), contexts.without_hooks(Settings())
    for m, k, n in (2 ** random.uniform(0, 10, (60, 3))).astype(int):
        a, b, c = (random.standard_normal((1, *sides)) for sides in ((m, k), (k, n), (m, n)))
        assert multiply(context, [problem_of(a, b, c)], "on new threads") == [OK]
        assert np.array_equal(c, tw.matmul(a, b))


def test_a_new_shape_runs_no_python():
    a, b, called = whole(200, 60), whole(60, 50), []
    for rows in (100, 101):
        tw.matmul(a[:rows], b)
    gufunc = tw.backends.cpu.loops.matmul_gufunc()
    sys.setprofile(lambda frame, event, argument: event == "call" and called.append(frame.f_code.co_name))
    try:
        for rows in range(102, 200):
            result = gufunc(a[:rows], b)
    finally:
        sys.setprofile(None)
    assert called == []
    assert np.array_equal(result, a[:199] @ b)


def test_a_hook_of_the_callers_cancels_a_long_product():
    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def cancel(outcome):
        Outcome.layout.from_address(outcome).status = CANCELLED

    context = contexts.for_python(Settings(threads=1))
    context.cancel_hook = ctypes.cast(cancel, ctypes.c_void_p)
    a, c = np.broadcast_to(1.0, (1, 500, 10**9)), np.zeros((1, 500, 500))
    assert multiply(context, [problem_of(a, a.mT, c)]) == [CANCELLED]
