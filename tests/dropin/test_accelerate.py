"""`tw.accelerate`: what it reaches, when, and what it leaves as it was."""

import operator
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from layouts import assert_same, whole
from numpy import dot

import tilewright as tw
from tilewright.dropin import ufuncs
from tilewright.jit import gufunc
from tilewright.machine.cores import usable_cores

A, B = whole(130, 130), whole(130, 130, seed=1)
PRODUCTS = {
    "@": operator.matmul,
    "@=": lambda a, b: operator.imatmul(a.copy(), b),
    "tensordot": lambda a, b: np.tensordot(a, b, 1),
    "dot, imported earlier": dot,
    "linalg.matrix_power": lambda a, b: np.linalg.matrix_power(a, 2),
} | {name: getattr(np, name) for name in ("matmul", "matvec", "vecmat", "vecdot", "dot", "inner")}
products = pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)


@products
def test_a_product_is_ours_inside_the_block_only(reaches_us, product):
    expected = product(A, B)
    with tw.accelerate():
        assert reaches_us(product, A, B)
        assert_same(product(A, B), expected)
    assert not reaches_us(product, A, B)


def test_the_call_alone_lasts_and_a_later_block_does_not_undo_it(python):
    script = """
        import loop_calls, pytest
        loop_calls.install(pytest.MonkeyPatch())
        tw.accelerate()
        with tw.accelerate():
            pass
        np.eye(3) @ np.eye(3)
        print(loop_calls.totals()["matmul"])
    """
    assert python(script) == "1"


def test_blocks_may_end_in_any_order_and_by_an_exception(reaches_us):
    first, second = tw.accelerate(), tw.accelerate()
    for _ in range(2):
        with pytest.raises(KeyError), first:
            raise KeyError
    with second:
        assert reaches_us(np.matmul, A, B)
    assert not reaches_us(np.matmul, A, B)


def test_other_threads_are_reached(reaches_us):
    with ThreadPoolExecutor(1) as executor, tw.accelerate():
        assert executor.submit(reaches_us, np.matmul, A, B).result()


def test_threads_may_start_and_end_blocks_while_others_multiply(reaches_us):
    expected, barrier = A.dot(B), threading.Barrier(6)

    def work(number):
        barrier.wait()
        for _ in range(30):
            with tw.accelerate(), tw.config(threads=1 + number % 2):
                assert reaches_us(np.matmul, A, B)
            assert np.array_equal(A @ B, expected)
            assert np.array_equal(np.dot(A, B), expected)

    with ThreadPoolExecutor(6) as executor:
        list(executor.map(work, range(6)))
    assert not reaches_us(np.matmul, A, B)


def test_numpys_functions_stay_the_same_objects():
    functions = [np.matmul, np.vecdot, np.dot, np.inner, np.tensordot]
    pickled = pickle.dumps(functions)
    with tw.accelerate():
        assert pickle.dumps(functions) == pickled
        assert all(map(operator.is_, pickle.loads(pickled), functions))


def test_overrides_see_numpys_own_functions():
    class Other(np.ndarray):
        def __array_function__(self, function, *rest):
            return function

        __array_ufunc__ = __array_function__

    with tw.accelerate():
        for function in (np.matmul, np.matvec, np.dot, np.inner, np.tensordot):
            assert function(A.view(Other), B) is function


def test_the_saved_loops_stay_numpys():
    before = gufunc.numpy_loops()
    with tw.accelerate():
        A @ B
        assert gufunc.numpy_loops() == before


def test_verify_finds_out_a_wrong_kernel(monkeypatch):
    right = ufuncs.loops("matmul")
    monkeypatch.setattr(ufuncs, "loops", lambda name: {"d": right["f"]})
    with tw.accelerate(), np.errstate(all="ignore"):
        assert not tw.verify(A, B, A @ B)
        assert tw.verify(A, B, A.dot(B))


@pytest.mark.parametrize("dtype", "?lfD")
@pytest.mark.parametrize("stack", [(), (20,)])
def test_verify_runs_none_of_our_loops(reaches_us, dtype, stack):
    a = whole(*stack, *[40 if stack else 400] * 2, dtype=dtype)
    c = a @ a
    with tw.accelerate():
        assert not reaches_us(tw.verify, a, a, c)


@products
def test_a_gpu_that_was_asked_for_is_not_passed_over(product):
    with tw.accelerate():
        product(A, B)
        for size in (2, 130):
            with tw.config(device="cuda:1"), pytest.raises(ValueError, match=r"device is cuda:1.*CPU only"):
                product(A[:size, :size], B[:size, :size])


def test_accelerate_refuses_while_a_gpu_is_chosen(reaches_us):
    with tw.config(device="cuda"), pytest.raises(ValueError, match="CPU only"):
        tw.accelerate()
    assert not reaches_us(np.matmul, A, B)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("np.__version__ = '3.0.0'", "matmul"),
        ("np.matvec = np.vecmat.__call__", "matvec"),
        ("np.vecdot = np.add; tw.dropin.ufuncs._TRIALS['vecdot'] = (2, 2, [2], [1, 2])", "vecdot"),
        ("np.dot = lambda a, b: 0", "dot"),
        ("inner = lambda a, b: 0; inner.__wrapped__ = np.inner.__wrapped__; np.inner = inner", "inner"),
    ],
)
def test_an_unknown_numpy_is_refused_and_left_alone(python, change, name):
    script = f"""
        import loop_calls, pytest
        loop_calls.install(pytest.MonkeyPatch())
        {change}
        with pytest.raises(RuntimeError, match="how to redirect numpy.{name} in NumPy"):
            tw.accelerate()
        a = np.ones((3, 3))
        print((a @ a).sum(), tw.matmul(a, a).sum(), loop_calls.totals().total())
    """
    assert python(script) == "27.0 27.0 0"


def test_an_interrupted_first_compile_raises_and_the_next_call_works(reaches_us, monkeypatch):
    def interrupted(name):
        raise KeyboardInterrupt

    with tw.accelerate():
        with monkeypatch.context() as patch:
            patch.setattr(ufuncs, "loops", interrupted)
            with pytest.raises(KeyboardInterrupt):
                A @ B
        assert reaches_us(np.matmul, A, B)


@pytest.mark.parametrize("variable", ["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"])
def test_the_variables_of_the_blas_count_while_we_stand_in_for_it(python, variable):
    script = """
        from tilewright.machine.cores import default_threads
        with tw.accelerate():
            print(default_threads())
        print(default_threads())
    """
    assert python(script, **{"OPENBLAS_NUM_THREADS": "", variable: "1"}).split() == ["1", str(usable_cores())]
