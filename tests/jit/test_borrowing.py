"""While OpenBLAS's threads spin, products run on them."""

# `spin` makes them spin for about 0.1 s, and every product that borrows them does so again.
SET_UP = """
        import os, threading, threadpoolctl
        from layouts import whole
        from tilewright.measure.timing import wait_for_quiet
        a = whole(600, 600)
        expected = a.dot(a)
        tw.accelerate()
        a @ a
        threadpoolctl.ThreadpoolController().select(internal_api="openblas").limit(limits=2)
        spin = lambda: a.dot(a)
        spin()
"""
TWO = {"TILEWRIGHT_THREADS": "2"}
AWAKE_AFTER = """
        import ctypes, time
        from tilewright.machine import openblas
        def awake_after(*spinners):
            # How many copies of OpenBLAS still spin after products that go on for longer than they would.
            wait_for_quiet()
            for spinner in spinners:
                spinner()
            end = time.monotonic() + 0.4
            while time.monotonic() < end:
                product = a @ a
            states = [tuple((ctypes.c_long * 2).from_address(pool.state)) for pool in openblas.pools()]
            assert np.array_equal(product, expected)
            return states.count(openblas.SPINNING)
"""


def test_threads_are_borrowed_if_they_spin_and_are_enough(python):
    """There are five tries, because a busy machine may hold us up until they sleep, or keep them from it."""
    script = """
        print(any(awake_after(spin) for _ in range(5)), int(all(awake_after() for _ in range(5))))
        with tw.config(threads=3):
            a @ a
            print(int(all(awake_after(spin) for _ in range(5))))
    """
    assert python(SET_UP + AWAKE_AFTER + script, **TWO).split() == ["True", "0", "0"]


def test_a_second_openblas_is_noticed_and_never_kept_spinning_beside_the_first(python):
    script = """
        from scipy.linalg.blas import dgemm
        threadpoolctl.ThreadpoolController().select(internal_api="openblas").limit(limits=2)
        spin_scipy = lambda: dgemm(1, a, a)
        print(any(awake_after(spin_scipy) for _ in range(5)), awake_after(spin, spin_scipy) < 2)
    """
    assert python(SET_UP + AWAKE_AFTER + script, **TWO).split() == ["True", "True"]


def test_a_borrowed_thread_reports_its_overflow_and_keeps_none(python):
    script = """
        import pytest
        b = a.copy()
        b[-1] = b[:, -1] = 1e200
        with np.errstate(all="raise"):
            for _ in range(5):
                spin()
                with pytest.raises(FloatingPointError):
                    b @ b
                a @ a
    """
    python(SET_UP + script, **TWO)


def test_products_and_linalg_may_run_in_several_threads_at_once(python):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        def work(number):
            return np.array_equal(a @ a, expected) if number % 2 else np.allclose(np.linalg.solve(a, expected), a)
        print(all(ThreadPoolExecutor(3).map(work, range(12))))
    """
    assert python(SET_UP + script, **TWO) == "True"


def test_a_fork_while_another_thread_multiplies_does_not_hang(python):
    script = """
        done = threading.Event()
        def multiply():
            while not done.is_set():
                a @ a
        threading.Thread(target=multiply).start()
        for _ in range(10):
            spin()
            if not (child := os.fork()):
                os._exit(not np.array_equal(a @ a, expected))
            print(os.waitpid(child, 0)[1])
        done.set()
    """
    assert python(SET_UP + script, **TWO).split() == ["0"] * 10
