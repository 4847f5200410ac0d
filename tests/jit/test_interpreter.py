"""Generated code and the interpreter: Ctrl-C, exceptions, the GIL, and running out of memory."""

import os
import signal
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import planning
import pytest
from layouts import whole

import tilewright as tw
from tilewright.backends.cpu import kernels


def ones(*shape):
    """Only the first axis has a stride, so NumPy cannot merge the axes of a stack into one call of the loop."""
    return np.broadcast_to(np.ones(shape[0] if len(shape) > 2 else 1, np.float32), shape[::-1]).T


# Each would take minutes, and needs next to no memory.
ENDLESS = {
    "one large product": (ones(2000, 10**7), ones(10**7, 2000)),
    "a small, deep product": (ones(2, 10**11), ones(10**11, 2)),
    "a long stack": (ones(10**6, 2, 10**5), ones(10**5, 2)),
    "a broadcast stack": (ones(1000, 1, 2, 10**5), ones(1000, 10**5, 2)),
    "a broadcast stack of brief products": (ones(10**6, 1, 1, 20_000), ones(2, 20_000, 1)),
}


@contextmanager
def signalled(number, delay=0.15):
    """Another thread sends the signal, which it can do only if the product has let go of the GIL."""
    sent = []
    timer = threading.Timer(delay, lambda: (sent.append(time.monotonic()), os.kill(os.getpid(), number)))
    timer.start()
    try:
        yield sent
    finally:
        timer.cancel()
        timer.join()


@pytest.mark.timeout(30)
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("work", ENDLESS)
def test_ctrl_c_stops_a_product_within_a_second(work, threads):
    with tw.config(threads=threads):
        with signalled(signal.SIGINT) as sent, pytest.raises(KeyboardInterrupt):
            tw.matmul(*ENDLESS[work])
        assert time.monotonic() - sent[0] < 1
        assert (tw.matmul(ones(300, 300), ones(300, 300)) == 300).all()


def test_a_signal_handler_may_multiply_in_the_middle_of_a_product():
    x, inner = whole(600, 600), []
    stack, expected = np.broadcast_to(x, (8, 600, 600)), x @ x
    tw.matmul(stack, x), tw.matmul(x[:100], -x)  # a handler that compiled would be interrupted by the next signal
    deadline = time.monotonic() + 0.35
    previous = signal.signal(signal.SIGVTALRM, lambda *_: inner.append(tw.matmul(x[:100], -x)))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
    try:
        while time.monotonic() < deadline or not inner:
            assert (tw.matmul(stack, x) == expected).all()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert (np.array(inner) == -expected[:100]).all()


def test_an_exception_during_any_compile_is_raised_and_the_next_call_recovers(python):
    script = """
        import itertools
        from tilewright.jit import compiler
        translate, errors, failed = compiler.translate, itertools.cycle([KeyboardInterrupt, MemoryError]), set()
        def translate_at_the_second_try(module, *rest):
            if (name := module.name.rpartition("-")[0]) not in failed:
                failed.add(name)
                raise next(errors)
            return translate(module, *rest)
        compiler.translate = translate_at_the_second_try
        for caught in itertools.count():
            try:
                product = tw.matmul(np.ones((3, 1, 70, 70)), np.ones((2, 70, 70)))
                break
            except (KeyboardInterrupt, MemoryError):
                pass
        print((product == 70).all(), caught == len(failed) > 3)
    """
    assert python(script, TILEWRIGHT_CACHE="off") == "True True"


@pytest.mark.parametrize("shape", [(40, 40), (300, 300), (9, 1, 40, 40)])
def test_an_exception_in_planning_is_raised_once_and_leaves_out_alone(monkeypatch, shape):
    a, b = ones(*shape), ones(2, *shape[-2:])
    out, calls = np.zeros_like(a @ b), []

    def fail(*arguments):
        calls.append(arguments)
        raise ZeroDivisionError

    planning.forget()
    kernels._table.clear()
    monkeypatch.setattr(kernels, "load", fail)
    with pytest.raises(ZeroDivisionError):
        tw.matmul(a, b, out)
    assert (len(calls), out.any()) == (1, False)


def test_a_repeated_product_leaks_no_reference():
    a = whole(30, 30)
    with tw.config(threads=1) as chosen:
        before = tw.matmul(a, a).size, sys.getrefcount(chosen), sys.getrefcount(a)
        for _ in range(100):
            planning.forget()
            tw.matmul(a, a)
        after = a.size, sys.getrefcount(chosen), sys.getrefcount(a)
    assert after == before


def test_no_memory_for_the_workspace_is_a_memory_error(python):
    script = """
        import ctypes, planning
        from tilewright.backends.cpu import plans
        @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
        def make_greedy(plan, outcome):
            plans.Plan.layout.from_address(plan).main.method.grid.workspace = 1 << 60
        planning._hear = make_greedy
        x = np.ones((900, 900))
        try:
            with planning.watching():
                tw.matmul(x, x)
        except MemoryError:
            print((tw.matmul(x[1:], x) == 900).all())
    """
    assert python(script, TILEWRIGHT_THREADS="3") == "True"


def test_a_product_goes_on_with_the_threads_that_the_system_grants(python):
    script = """
        import ctypes, os
        attributes = ctypes.create_string_buffer(128)
        ctypes.pythonapi.pthread_attr_init(attributes)
        ctypes.pythonapi.pthread_attr_setstacksize(attributes, ctypes.c_size_t(1 << 60))
        assert ctypes.pythonapi.pthread_setattr_default_np(attributes) == 0
        x = np.ones((900, 900))
        print((tw.matmul(x, x) == 900).all(), len(os.listdir("/proc/self/task")))
    """
    assert python(script, TILEWRIGHT_THREADS="8") == "True 1"
