"""Under OMP_PROC_BIND, a real OpenMP runtime pins the first thread as it loads."""

import os
import textwrap

import pytest

CORES = os.sched_getaffinity(0)
pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")

PRELUDE = f"""
import ctypes, os, subprocess
from tilewright.machine import affinity, cgroups, cores
cgroups.cpu_quota = lambda: None
CORES = {CORES}
def load_openmp():
    ctypes.CDLL("libgomp.so.1")
    assert len(os.sched_getaffinity(0)) == 1
def other_threads():
    threads = set(map(int, os.listdir("/proc/self/task"))) - {{os.getpid()}}
    return [os.sched_getaffinity(thread) for thread in threads]
"""


@pytest.fixture
def bound(python):
    return lambda script: python(PRELUDE + textwrap.dedent(script), OMP_PROC_BIND="true")


def test_every_core_is_counted_and_children_run_on_them(bound):
    bound("""
        load_openmp()
        assert cores.default_threads() == len(CORES)
        with affinity.unpinned():
            assert int(subprocess.check_output("nproc")) == len(CORES)
        if (pid := os.fork()) == 0:
            os._exit(os.sched_getaffinity(0) != CORES)
        assert os.waitpid(pid, 0)[1] == 0
        assert len(os.sched_getaffinity(0)) == 1
    """)


@pytest.mark.parametrize("before", ["", "with tw.config(threads=1): tw.matmul(x, x)"], ids=["first", "later"])
def test_workers_run_on_every_core_whenever_openmp_loads(bound, before):
    bound(f"""
        import time
        x = np.ones((900, 900), np.float32)
        {before}
        load_openmp()
        with tw.config(threads=2):
            tw.matmul(x, x)
        deadline = time.monotonic() + 10  # The caller does not wait for a worker that starts late.
        while other_threads() != [CORES]:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    """)


def test_the_programs_own_pinning_is_kept(bound):
    bound("""
        load_openmp()
        os.sched_setaffinity(0, {max(CORES)})
        affinity.unpin()
        assert affinity.allowed() == os.sched_getaffinity(0) == {max(CORES)}
    """)


def test_pocls_threads_run_on_every_core(bound):
    bound("""
        load_openmp()
        from tilewright.backends.opencl import runtime
        runtime.devices()
        assert other_threads() and all(mask == CORES for mask in other_threads())
    """)
