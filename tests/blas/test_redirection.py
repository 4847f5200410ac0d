"""Which calls `accelerate()` takes over, and from which threads."""

import concurrent.futures
import subprocess

import numpy as np
import pytest
import scipy.linalg
import threadpoolctl

import tilewright as tw
from tilewright.backends.cpu.packed.tile_counts import _tally

# Each of four threads fills one result.
CALLER = """
#include <pthread.h>
enum { N = 200 };
void dgemm_(const char*, const char*, int*, int*, int*, double*, double*, int*, double*, int*, double*, double*, int*);
static double a[N * N], c[4][N * N];
static void *square(void *result) {
    int n = N; double one = 1, zero = 0;
    dgemm_("N", "N", &n, &n, &n, &one, a, &n, a, &n, &zero, result, &n);
    return 0;
}
int multiply(int with_openmp) {
    for (int i = 0; i < N * N; i++) a[i] += 0.5;
    pthread_t threads[4];
    if (with_openmp) {
        #pragma omp parallel for num_threads(4)
        for (int i = 0; i < 4; i++) square(c[i]);
    } else {
        for (int i = 0; i < 4; i++) pthread_create(threads + i, 0, square, c[i]);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
    }
    int wrong = 0;
    for (int i = 0; i < 4; i++) for (int j = 0; j < N * N; j++) wrong += c[i][j] != N * a[0] * a[0];
    return wrong;
}
"""


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """A library that calls the system's BLAS through slots that are read-only."""
    path = tmp_path_factory.mktemp("caller") / "caller.so"
    options = ["-shared", "-fPIC", "-fopenmp", "-fno-plt", "-Wl,-z,relro,-z,now", "-l:libblas.so.3"]
    subprocess.run(["gcc", "-xc", "-", "-o", path, *options], input=CALLER, text=True, check=True)
    return path


def reaches_us(work):
    before = _tally.tiles
    work()
    return _tally.tiles != before


def test_it_starts_and_ends_with_the_block():
    a = np.random.default_rng(0).random((400, 400))
    for work in (lambda: a.dot(a), lambda: scipy.linalg.blas.dgemm(1, a, a)):
        for _ in range(2):
            assert not reaches_us(work)
            with tw.accelerate():
                assert reaches_us(work)
        assert not reaches_us(work)


def test_verify_stays_with_the_original():
    a = np.random.default_rng(0).random((700, 700))
    c = a @ a
    with tw.accelerate(), tw.profile() as profile, tw.config(device="opencl"):
        assert tw.verify(a, a, c)
    assert "dgemm" in {x.name for x in profile.routines}
    assert not any(x.is_served for x in profile.routines)
    assert not profile.sites


def test_a_profile_lists_what_was_served_and_what_was_left():
    a = np.random.default_rng(0).random((300, 300))
    expected = scipy.linalg.blas.zdotc(a[0] * 1j, a[1]), scipy.linalg.blas.idamax(a[0]), scipy.linalg.eig(a[:9, :9])[0]
    with tw.accelerate(), tw.profile() as profile:
        scipy.linalg.blas.dgemm(1, a, a), scipy.linalg.blas.dgemm(1, a[:9, :9], a[:9, :9])
        found = scipy.linalg.blas.zdotc(a[0] * 1j, a[1]), scipy.linalg.blas.idamax(a[0]), scipy.linalg.eig(a[:9, :9])[0]
    np.testing.assert_equal(found, expected)
    calls = {(x.name, x.is_served): x.calls for x in profile.routines}
    assert calls["dgemm", True] == calls["dgemm", False] == calls["idamax", False] == 1
    assert calls["dgeev", False] >= 1
    assert 0 < profile.seconds <= profile.elapsed
    assert "dgeev" in profile.report()


def test_a_library_that_is_imported_later_is_reached_and_ctrl_c_waits_for_the_call(python):
    printed = python(
        """
        import signal
        from tilewright.backends.cpu.packed.tile_counts import _tally
        tw.accelerate()
        from scipy.linalg.blas import dgemm
        a, c = np.full((400, 400), 0.5, order="F"), np.zeros((400, 400), order="F")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        try:
            dgemm(1, a, a, 0, c, overwrite_c=True)
        except KeyboardInterrupt:
            print(*np.unique(c), _tally.tiles > 0)
        """,
        TILEWRIGHT_CACHE="off",
    )
    assert printed == "100.0 True"


def test_a_call_from_inside_a_compile_goes_to_the_original(python):
    printed = python("""
        from tilewright.jit import compiler
        a = np.full((300, 300), 0.5, order="F")
        from scipy.linalg.blas import dgemm
        with tw.accelerate(), compiler.lock:
            print(*np.unique(dgemm(1, a, a)))
        """)
    assert printed == "75.0"


def test_the_threads_of_openmp_each_work_alone(python, caller):
    printed = python(f"""
        import ctypes, os, time
        library = ctypes.CDLL("{caller}")
        with tw.accelerate(), tw.profile() as profile:
            before = len(os.listdir("/proc/self/task"))
            print(library.multiply(1), [(x.name, x.is_served, x.calls) for x in profile.routines])
            time.sleep(0.1)
            print(len(os.listdir("/proc/self/task")) - before)
        print(library.multiply(1))
        """)
    assert printed.splitlines() == ["0 [('dgemm', True, 4)]", "3", "0"]


def test_threads_whose_caller_keeps_the_gil_do_not_hang(python, caller):
    printed = python(f"""
        import ctypes, time
        from tilewright.jit import errands
        library = ctypes.PyDLL("{caller}")
        tw.accelerate()
        for _ in range(2):
            with tw.profile() as profile:
                print(library.multiply(0), [(x.is_served, x.calls) for x in profile.routines])
            while errands._abandoned.value:
                time.sleep(0.01)
        """)
    assert printed.splitlines() == ["0 [(False, 4)]", "0 [(True, 4)]"]


@pytest.mark.parametrize("ours", [1, 3])
def test_openblas_gets_a_thread_for_each_job_while_the_pool_is_busy_or_small(ours):
    a = np.random.default_rng(0).random((300, 300))
    works = [lambda: np.linalg.eigh(a)[0], lambda: np.linalg.inv(a), lambda: scipy.linalg.svdvals(a), lambda: a @ a]
    with threadpoolctl.threadpool_limits(3):
        expected = [work() for work in works]
        with tw.accelerate(), concurrent.futures.ThreadPoolExecutor(4) as threads:

            def limited(work):
                with tw.config(threads=ours):
                    return work()

            for found, right in zip(threads.map(limited, works), expected, strict=True):
                np.testing.assert_allclose(found, right, atol=1e-8)


def test_openblas_leaves_its_own_threads_asleep_and_a_forked_child_works(python):
    printed = python(
        """
        import os, psutil, time
        from tilewright.jit import pool
        a = np.random.default_rng(0).random((600, 600))
        tw.accelerate()
        time.sleep(0.3)
        own = lambda: {x.id: x.user_time + x.system_time for x in psutil.Process().threads() if x.id != os.getpid()}
        before, expected = own(), np.linalg.eigvalsh(a)
        time.sleep(0.2)
        print(pool._pool.workers, sum(own()[thread] - spent for thread, spent in before.items()) < 0.02, flush=True)
        if not os.fork():
            os._exit(np.allclose(np.linalg.eigvalsh(a), expected) + 2 * np.allclose(a.dot(a), a @ a))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        """,
        OPENBLAS_NUM_THREADS="2",
    )
    assert printed.split() == ["1", "True", "3"]
