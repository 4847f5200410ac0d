"""Ctrl-C, forks and a shortage of memory in the middle of a compile. tests/stress/mix.py goes on for longer."""

import signal
import time

import pytest

from tilewright.machine import interrupts


def test_a_handler_runs_after_the_block_and_is_in_place_again():
    steps = []
    with pytest.raises(KeyboardInterrupt), interrupts.deferred():  # noqa: PT012
        with interrupts.deferred():
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.001)
        steps.append("last")
    assert steps == ["last"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_native_librarys_handler_stays_in_front(python):
    script = """
        import faulthandler, signal, sys
        signal.signal(signal.SIGUSR1, lambda *_: print("Python's"))
        faulthandler.register(signal.SIGUSR1, sys.stdout, chain=True)
        from tilewright.machine import interrupts
        with interrupts.deferred():
            pass
        signal.raise_signal(signal.SIGUSR1)
    """
    assert python(script).startswith("Current thread")


def test_ctrl_c_at_any_call_into_llvm_is_raised_and_leaves_no_lock_held(python):
    script = """
        import signal, threading
        from llvmlite import binding, ir
        from tilewright.jit import compiler
        from tilewright.machine.instruction_sets import GENERIC
        press = lambda: signal.raise_signal(signal.SIGINT)
        binding.ffi.register_lock_callback(press, press)
        try:
            compiler.translate(ir.Module("empty"), GENERIC, False)
        except KeyboardInterrupt:
            binding.ffi.unregister_lock_callback(press, press)
            other = threading.Thread(target=binding.get_host_cpu_name, daemon=True)
            other.start(), other.join(5)
            print(other.is_alive())
    """
    assert python(script) == "False"


def test_a_fork_waits_for_a_compile_in_spite_of_ctrl_c(python):
    script = """
        import os, signal, threading, time
        from tilewright.jit import compiler
        def compile():
            with compiler.lock:
                held.set(), time.sleep(0.1), os.kill(os.getpid(), signal.SIGINT), time.sleep(0.1)
        held, parent = threading.Event(), os.getpid()
        threading.Thread(target=compile).start(), held.wait()
        try:
            os.fork()
            time.sleep(0.01)
        except KeyboardInterrupt:
            print("heard")
        if os.getpid() != parent:
            os._exit(not compiler.lock.acquire(blocking=False))
        print(os.wait()[1])
    """
    assert python(script).split() == ["heard", "0"]


def test_no_memory_to_compile_in_is_a_memory_error(python):
    script = """
        import psutil, resource
        a, unlimited = np.ones((9, 9)), resource.getrlimit(resource.RLIMIT_AS)
        for megabytes in (1, 2, 4, 8):
            cap = psutil.Process().memory_info().vms + (megabytes << 20)
            resource.setrlimit(resource.RLIMIT_AS, (cap, unlimited[1]))
            try:
                tw.matmul(a, a)
            except MemoryError:
                print("refused")
            resource.setrlimit(resource.RLIMIT_AS, unlimited)
        print(tw.matmul(a, a).min())
    """
    assert python(script).split() == ["refused"] * 4 + ["9.0"]
