"""The engine's `Context` for each choice of settings."""

import ctypes
import functools
from typing import Any

from tilewright import settings
from tilewright.backends.cpu import kernels, tuning
from tilewright.backends.cpu.records import Context
from tilewright.jit import Value, Variable, compiler, when
from tilewright.jit.interpreter import call_python, poll_signals, scoped_settings
from tilewright.jit.symbols import callback, immortal
from tilewright.jit.table import Table
from tilewright.machine import cores
from tilewright.machine.processor import Processor, this_processor
from tilewright.settings import ARITHMETICS, Settings

_known = Table("contexts", words=1, bits=10)  # by what `scoped_settings` gives


def without_hooks(chosen: Settings, processor: Processor | None = None) -> Any:
    """A new `Context.layout`, under which `gemm` never needs Python. See `preloading` for its kernels."""
    processor = processor or this_processor()
    tuned = tuning.record(processor, processor.instruction_set(chosen.isa))
    return Context.layout(cores.threads_for(chosen), ARITHMETICS.index(chosen.arithmetic), ctypes.addressof(tuned))


def for_python(chosen: Settings, processor: Processor | None = None) -> Any:
    """A new `Context.layout` for a thread that may wait for the GIL. It compiles what it lacks, and hears Ctrl-C."""
    context = without_hooks(chosen, processor)
    context.cancel_hook, context.compile_hook = poll_signals.address(), kernels.compile_in_python.address()
    return context


def current() -> Value:
    """Writes the search for the context of this thread's settings. It gives its address, or -1 if Python raised."""
    scope = scoped_settings()
    address = Variable(_known.get(scope))
    with when(address == 0):
        address.set(call_python(_make_known.pointer, scope))
    return address


def lasting(context: Any) -> int:
    """The address of a copy that is never freed, since other threads may still read one that is no longer current."""
    return _lasting(bytes(context))


@functools.cache
def _lasting(content: bytes) -> int:
    return ctypes.addressof(immortal(Context.layout.from_buffer_copy(content)))


@callback
def _make_known(scope: int) -> int:
    with compiler.lock:
        address = lasting(for_python(settings.current()))
        _known.put([scope], address)
    return address


def _forget() -> None:
    with compiler.lock:
        _known.clear()


cores.on_change.append(_forget)
