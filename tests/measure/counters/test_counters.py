"""`tw.counters` on the real kernel."""

import mmap
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilewright as tw
from tilewright.machine.cgroups import ROOT
from tilewright.measure import counters
from tilewright.measure.counters import kernel, reasons

PAGES = 2000


def touch(pages=PAGES):
    """Causes one fault for each page."""
    with mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(pages):
            memory[page * mmap.PAGESIZE] = 1


def about(pages):
    return pytest.approx(pages + 100, abs=100)


def open_files():
    return len(os.listdir("/proc/self/fd"))


def test_counts_are_those_of_the_block_alone():
    touch()
    with tw.counters("page-faults", "minor-faults", "major-faults", "task-clock", "faults", "faults") as counts:
        start = time.thread_time_ns()
        touch()
        spent = time.thread_time_ns() - start
    touch()
    assert (counts["page-faults"], counts["minor-faults"], counts["faults"]) == (about(PAGES),) * 3
    assert counts["major-faults"] < 100
    assert counts["task-clock"] > 0.9 * spent
    assert (len(counts), counts.reasons, counts.scaled) == (5, {}, {})
    assert f"{counts['task-clock']:,} ns" in str(counts)


def test_threads_count_once_whenever_they_start_or_end():
    with ThreadPoolExecutor(1) as staying, ThreadPoolExecutor(1) as ending, ThreadPoolExecutor(1) as new:
        staying.submit(int).result(), ending.submit(int).result()
        with ThreadPoolExecutor(1) as orphan, tw.counters("page-faults") as counts:
            for pool in (staying, ending, new):
                pool.submit(touch).result()
            ending.submit(orphan.submit, int).result()
            ending.shutdown()
            orphan.submit(touch).result()
            (brief := threading.Thread(target=touch)).start()
            brief.join()
    assert counts["page-faults"] == about(5 * PAGES)


def test_a_thread_that_starts_during_the_set_up_counts_once(monkeypatch):
    real = kernel.open_event
    with ThreadPoolExecutor(1) as late:

        def open_event(code, thread):
            late.submit(int).result()
            return real(code, thread)

        monkeypatch.setattr(kernel, "open_event", open_event)
        with tw.counters("page-faults", "minor-faults") as counts:
            late.submit(touch).result()
    assert dict(counts) == {"page-faults": about(PAGES), "minor-faults": about(PAGES)}


def test_threads_that_never_stop_starting_give_a_reason(monkeypatch):
    listings = iter([{0}, {0, 1}])
    monkeypatch.setattr(kernel, "threads", lambda: next(listings))
    monkeypatch.setattr(counters, "_TIMEOUT_SECONDS", 0)
    with tw.counters("page-faults") as counts:
        pass
    assert (counts["page-faults"], counts.reasons) == (None, {"page-faults": reasons.RESTLESS})


def test_a_thread_that_ends_during_the_set_up_is_no_error(monkeypatch):
    ended = subprocess.Popen(["true"])
    ended.wait()
    monkeypatch.setattr(kernel, "threads", lambda real=kernel.threads: real() | {ended.pid})
    with tw.counters("page-faults") as counts:
        touch()
    assert counts["page-faults"] == about(PAGES)


def test_blocks_nest_and_an_exception_leaves_counts_and_no_files():
    before = open_files()
    with tw.counters("page-faults") as outer:
        touch()
        with pytest.raises(ZeroDivisionError), tw.counters("page-faults") as inner:
            touch() or 1 / 0
        with pytest.raises(RuntimeError, match="after the `with` block"):
            outer["page-faults"]
        touch()
    assert (outer["page-faults"], inner["page-faults"], open_files()) == (about(3 * PAGES), about(PAGES), before)


@pytest.mark.parametrize(
    ("name", "words"),
    [("PAPI_TOT_CYCS", "mean 'PAPI_TOT_CYC'"), ("papi_fp_ops", "mean 'PAPI_FP_OPS'"), ("", "The events are PAPI_")],
)
def test_a_misspelt_name_is_an_error_with_a_suggestion(name, words):
    with pytest.raises(ValueError, match=words), tw.counters("task-clock", name):
        pytest.fail("the block ran")


def test_a_list_of_names_is_refused():
    with pytest.raises(TypeError, match="not a list"), tw.counters(["task-clock"]):
        pytest.fail("the block ran")


def test_more_counters_than_the_limit_on_files_leave_the_program_its_own(python):
    printed = python("""
        import os, resource, threading
        done = threading.Event()
        for _ in range(100):
            threading.Thread(target=done.wait, daemon=True).start()
        for hard in (1000, 250):
            resource.setrlimit(resource.RLIMIT_NOFILE, (100, hard))
            with tw.counters("task-clock", "cpu-clock", "page-faults") as counts:
                assert resource.getrlimit(resource.RLIMIT_NOFILE) == (100, hard)
                for file in [os.dup(0) for _ in range(50)]:
                    os.close(file)
            print(counts["task-clock"] > 0, counts.reasons.get("page-faults"))
    """)
    roomy, tight = printed.splitlines()
    assert roomy == "True None"
    assert tight.startswith("True")
    assert "ulimit -Hn" in tight


def test_without_privileges_a_kernel_event_is_none_and_never_zero(python):
    printed = python("""
        import os, time
        from tilewright import counters  # while its files can still be read
        if os.getuid() == 0:
            import ctypes
            os.setuid(65534)
            ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE, as for a process that the user started
        with counters("context-switches", "task-clock") as counts:
            time.sleep(0.001)
        print(*(counts.reasons.get(name) or counts[name] > 0 for name in counts), sep="\\n")
    """)
    level = reasons.paranoia(ROOT)
    for line, allowed in zip(printed.splitlines(), (1, 2), strict=True):
        assert (f"kernel.perf_event_paranoid={allowed}" if level > allowed else "True") in line


def test_a_seccomp_filter_like_dockers_is_named(python):
    printed = python("""
        import ctypes, platform, struct
        from tilewright.measure.counters.kernel import SYSCALLS
        # Load the call's number; if it is ours return EPERM, and otherwise allow it.
        steps = [(0x20, 0, 0, 0), (0x15, 0, 1, SYSCALLS[platform.machine()]), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        prctl = ctypes.CDLL(None).prctl
        assert prctl(38, 1, 0, 0, 0) == 0  # PR_SET_NO_NEW_PRIVS
        assert prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0) == 0  # PR_SET_SECCOMP
        with tw.counters("task-clock") as counts:
            pass
        print(counts)
    """)
    assert "None  a seccomp filter blocks" in printed


def test_hardware_events_are_counted_or_explained():
    with tw.counters() as counts:
        touch()
    for name in ("PAPI_TOT_CYC", "PAPI_TOT_INS"):
        assert counts.reasons[name] in str(counts) if counts[name] is None else counts[name] > PAGES
    assert counts["task-clock"] > 0


@pytest.mark.parametrize("event", ["page-faults", "instructions", "branches", "cycles"])
def test_counts_agree_with_perf_stat(event):
    if event != "page-faults" and len(kernel.units(ROOT)) != 1:
        pytest.skip("needs hardware counters, on cores of one kind")
    work = "import mmap; m = mmap.mmap(-1, 20000 * 4096); m[::4096] = bytes(20000); sum(range(3_000_000))"
    command = ["perf", "stat", "-x,", "-e", f"{event}:u", sys.executable, "-S", "-c", work]
    theirs = int(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split(",")[0])
    with tw.counters(event) as counts:
        subprocess.run(command[5:], check=True)
    assert counts[event] == pytest.approx(theirs, rel=0.3 if event == "cycles" else 0.05)
