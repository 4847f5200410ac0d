"""The thread pool, as a program that multiplies meets it."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from layouts import LAYOUTS

import tilewright as tw
from tilewright.machine import cgroups, cores

# A script starts with this. OpenBLAS has no threads there, so all but the first are the pool's.
PRELUDE = """
        import os, signal, threading, time, threadpoolctl
        x = np.ones((900, 900), np.float32)
        def multiply():
            assert (tw.matmul(x, x) == 900).all()
        def threads():
            return len(os.listdir("/proc/self/task"))
        def pretend_cores(count):
            from tilewright.machine import cgroups
            os.sched_getaffinity, cgroups.cpu_quota = lambda pid: range(count), lambda: None
        def in_child(work):
            if (pid := os.fork()) == 0:
                signal.alarm(10)
                work()
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
"""


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape, dtype)


def test_workers_start_when_needed_and_burn_nothing_while_idle(python):
    script = """
        counts = [threads()]
        with tw.config(threads=4):
            for size in (4, 900, 900):
                tw.matmul(x[:size, :size], x[:size, :size])
                counts.append(threads())
        time.sleep(0.1)
        before = time.process_time()
        time.sleep(0.3)
        print(*counts, time.process_time() - before < 0.01)
    """
    assert python(PRELUDE + script) == "1 1 4 4 True"


def test_a_worker_does_a_share_of_the_work(python):
    script = """
        with tw.config(threads=2):
            multiply()
            process, caller = time.process_time(), time.thread_time()
            while time.process_time() - process < 0.3:
                tw.matmul(x, x)
        print((time.thread_time() - caller) / (time.process_time() - process))
    """
    assert float(python(PRELUDE + script)) < 0.9


@pytest.mark.parametrize(
    ("setup", "variables", "count"),
    [
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {}, 1),
        ("pretend_cores(6)", {}, 6),
        ("pretend_cores(6)", {"OMP_NUM_THREADS": "3,1"}, 3),
        ("pretend_cores(6)", {"OMP_NUM_THREADS": "64"}, 6),
        ("pretend_cores(6)", {"OMP_NUM_THREADS": "many"}, 6),
        ("pretend_cores(6)", {"OMP_NUM_THREADS": "1", "TILEWRIGHT_THREADS": "8"}, 8),
    ],
)
def test_the_default_team_follows_the_environment(python, setup, variables, count):
    assert python(f"{PRELUDE}        {setup}; multiply(); print(threads())", **variables) == str(count)


@pytest.mark.parametrize(("quota", "count"), [("200000", 2), ("150000", 2), ("1000", 1), ("max", 64)])
def test_the_quota_of_an_outer_cgroup_limits_the_cores(monkeypatch, tmp_path, quota, count):
    files = {
        "proc/self/cgroup": "0::/job/step",
        "proc/self/mountinfo": "30 1 0:26 / /cg rw - cgroup2 none rw",
        "cg/job/cpu.max": f"{quota} 100000",
        "cg/job/step/cpu.max": "max 100000",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups.cpu_quota, "__defaults__", (tmp_path,))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    assert cores.usable_cores() == count


def test_threadpoolctl_sees_the_pool_and_limits_it_for_a_while(python):
    script = """
        pretend_cores(6)
        ours = threadpoolctl.ThreadpoolController().select(internal_api="tilewright")
        def report():
            multiply()
            print(ours.info()[0]["num_threads"], threads())
        for limit in (1, 3):
            with ours.limit(limits=limit, user_api="blas"):
                report()
        report()
    """
    assert python(PRELUDE + script).splitlines() == ["1 1", "3 3", "6 6"]


def test_a_forked_child_starts_a_pool_of_its_own(python):
    script = """
        pretend_cores(3)
        def report():
            multiply()
            print(threads(), flush=True)
        report()
        in_child(lambda: (report(), in_child(report)))
        in_child(lambda: (pretend_cores(1), report()))
        report()
    """
    assert python(PRELUDE + script).split() == ["3", "3", "3", "1", "3"]


def test_a_fork_while_another_thread_compiles_or_multiplies_does_not_hang(python):
    script = """
        from tilewright.jit import compiler
        load, compiling, done = compiler.load, threading.Event(), threading.Event()
        def slow_load(*arguments):
            compiler.load = load
            compiling.set()
            time.sleep(0.2)
            return load(*arguments)
        def keep_multiplying():
            while not done.is_set():
                multiply()
        compiler.load = slow_load
        other = threading.Thread(target=keep_multiplying, daemon=True)
        other.start()
        compiling.wait()
        for _ in range(6):
            in_child(multiply)
        done.set()
        other.join()
        print("done")
    """
    assert python(PRELUDE + script, TILEWRIGHT_THREADS="3") == "done"


def test_a_fork_while_another_thread_imports_a_planner_does_not_hang(python):
    script = """
        import sys
        importing = threading.Event()
        class SlowFinder:
            def find_spec(name, path, target):
                if name.endswith("planning.choice") and not importing.is_set():
                    importing.set()
                    time.sleep(0.2)
        sys.meta_path.insert(0, SlowFinder)
        other = threading.Thread(target=multiply)
        other.start()
        assert importing.wait(30)
        in_child(multiply)
        other.join()
        print("done")
    """
    assert python(PRELUDE + script) == "done"


def test_a_fork_in_a_signal_handler_or_a_subprocess_does_not_hang_after_numpys_linalg(python):
    """OpenBLAS stops its threads for a fork, so none of them may be at work for us."""
    script = """
        import subprocess
        threadpoolctl.ThreadpoolController().select(internal_api="openblas").limit(limits=2)
        large, done = np.ones((2500, 2500), np.float32), threading.Event()
        tw.matmul(large, large)
        signal.signal(signal.SIGALRM, lambda *_: in_child(lambda: None))
        np.linalg.inv(x + 900 * np.eye(900))
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        assert (tw.matmul(large, large) == 2500).all()

        creep = tw.stencil(lambda new, old: new.__setitem__((0, 0), old[-1, 0] + 1))
        def keep_stepping():
            while not done.is_set():
                creep.iterate(x, steps=200)
        creep.iterate(x, steps=200)
        np.linalg.inv(x + 900 * np.eye(900))
        threading.Thread(target=keep_stepping).start()
        for _ in range(10):
            subprocess.run(["true"], user=os.getuid(), check=True)
        done.set()
        print("done")
    """
    assert python(PRELUDE + script, TILEWRIGHT_THREADS="2") == "done"


def test_the_process_may_exit_while_a_daemon_thread_multiplies(python):
    script = """
        multiply()
        line = np.broadcast_to(np.float32(1), (500, 10**9))
        threading.Thread(target=tw.matmul, args=(line, line.T), daemon=True).start()
        time.sleep(0.3)
        print("done")
    """
    assert python(PRELUDE + script, TILEWRIGHT_THREADS="2") == "done"


@pytest.mark.parametrize("arithmetic", ["classical", "guarded"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_thread_count_gives_the_same_bits(isa, dtype, arithmetic):
    shapes = [((301, 1300), (1300, 333)), ((3, 5000), (5000, 700)), ((700, 2000), (2000,)), ((90, 30, 70), (70, 50))]
    for pair in shapes:
        a, b = (normal(*shape, dtype=dtype) for shape in pair)
        a.flat[::100_003] = 1e4  # some panels fail the guard
        results = set()
        for threads in (1, 2, 3, 7, 128):
            with tw.config(threads=threads, arithmetic=arithmetic):
                results.add(tw.matmul(a, b).tobytes())
        assert len(results) == 1, pair


def test_twelve_callers_at_once_each_get_their_own_result():
    operands = [
        (normal(20 + 25 * i, 200), layout(normal(200, 150))) for i, layout in enumerate(2 * [*LAYOUTS.values()])
    ]
    operands, start = operands[:12], threading.Barrier(12)
    serial = [tw.matmul(*pair) for pair in operands]

    def agrees(i):
        start.wait()
        with tw.config(threads=1 + i):
            return all(np.array_equal(tw.matmul(*operands[i]), serial[i]) for _ in range(50))

    with ThreadPoolExecutor(12) as callers:
        assert all(callers.map(agrees, range(12)))


def test_teams_of_changing_size_lose_no_task():
    a, b, c = np.ones((200, 100)), np.ones((100, 200)), np.zeros((200, 200))
    for threads in np.random.default_rng(0).integers(1, 30, 1000):
        with tw.config(threads=threads):
            tw.gemm(a, b, c, beta=1)
    assert (c == 100_000).all()
