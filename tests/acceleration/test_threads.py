"""Under `accelerate`, products run on OpenBLAS's threads and within its limits."""

import pytest

from tilewright.machine.cores import usable_cores

SET_UP = """
        import os, threading, threadpoolctl
        from layouts import whole
        threadpoolctl.ThreadpoolController().select(internal_api="openblas").limit(limits=2)
        tw.accelerate()
        a = whole(600, 600)
        expected = a.dot(a)
        threads = lambda: len(os.listdir("/proc/self/task"))
"""


def test_no_thread_starts_while_openblas_has_enough(python):
    script = """
        before = threads()
        for count in (2, 3):
            with tw.config(threads=count):
                assert np.array_equal(a @ a, expected)
            print(threads() - before)
    """
    assert python(SET_UP + script).split() == ["0", "2"]


def test_a_borrowed_thread_reports_its_overflow_and_keeps_none(python):
    script = """
        import pytest
        b = a.copy()
        b[-1] = b[:, -1] = 1e200
        with np.errstate(all="raise"):
            for _ in range(5):
                with pytest.raises(FloatingPointError):
                    b @ b
                a @ a
    """
    python(SET_UP + script, TILEWRIGHT_THREADS="2")


def test_products_and_linalg_may_run_in_several_threads_at_once(python):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        def work(number):
            return np.array_equal(a @ a, expected) if number % 2 else np.allclose(np.linalg.solve(a, expected), a)
        print(all(ThreadPoolExecutor(3).map(work, range(12))))
    """
    assert python(SET_UP + script, TILEWRIGHT_THREADS="2") == "True"


def test_a_fork_while_another_thread_multiplies_does_not_hang(python):
    script = """
        done = threading.Event()
        def multiply():
            while not done.is_set():
                a @ a
        a @ a
        threading.Thread(target=multiply).start()
        for _ in range(10):
            if not (child := os.fork()):
                os._exit(not np.array_equal(a @ a, expected))
            print(os.waitpid(child, 0)[1])
        done.set()
    """
    assert python(SET_UP + script, TILEWRIGHT_THREADS="2").split() == ["0"] * 10


@pytest.mark.parametrize("variable", ["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"])
def test_the_variables_of_the_blas_count_while_we_stand_in_for_it(python, variable):
    script = """
        from tilewright.machine.cores import default_threads
        with tw.accelerate():
            print(default_threads())
        print(default_threads())
    """
    assert python(script, **{"OPENBLAS_NUM_THREADS": "", variable: "1"}).split() == ["1", str(usable_cores())]
