"""Watch and steer the CPU engine's planner."""

import ctypes
from contextlib import contextmanager

import pytest

from tilewright.backends.cpu import contexts, kernels
from tilewright.backends.cpu.packed import verdicts
from tilewright.backends.cpu.planning import cache
from tilewright.backends.cpu.planning.summary import dense_outline, plan_only, summarise
from tilewright.backends.cpu.records import Job
from tilewright.jit import compiler, routine
from tilewright.machine.processor import this_processor
from tilewright.settings import Settings

_heard = []


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
def _hear(plan, outcome):
    found = summarise(plan)
    if not _heard[-1] or found._replace(calls_until_specialised=0) != _heard[-1][-1]._replace(
        calls_until_specialised=0
    ):
        _heard[-1].append(found)


def forget():
    """Every product is planned afresh, under a new context."""
    ctypes.memset(cache.entries, 0, len(cache.entries))
    contexts._forget()


def forget_kernels():
    """Every family is asked afresh for its members."""
    with compiler.lock:
        kernels._table.clear()
    forget()


@routine
def always_pair(long: int, job: Job) -> None:
    job.survey.update(verdict=verdicts.PAIRED, has_long_chunks=long)


@contextmanager
def watching():
    """A list of the plans that run in the block. One that runs again and again is listed once."""
    usual = contexts.for_python

    def with_hook(*arguments):
        context = usual(*arguments)
        context.plan_hook = ctypes.cast(_hear, ctypes.c_void_p)
        return context

    _heard.append([])
    forget()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(contexts, "for_python", with_hook)
            yield _heard[-1]
    finally:
        forget()
        _heard.pop()


def planned(format, m, k, n, count=1, orders="CCC", threads=1, arithmetic="classical", hot=False, **processor_fields):
    """The plan for a product that need not fit in memory, on a machine that need not exist."""
    context = contexts.for_python(Settings(threads, arithmetic), this_processor()._replace(**processor_fields))
    return plan_only(context, format, dense_outline(format, count, m, k, n, orders), hot)
