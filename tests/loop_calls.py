"""Count the calls that reach our inner loops through NumPy's functions."""

import collections
import ctypes
import functools

from tilewright.backends.cpu.loops import loops
from tilewright.backends.cpu.tensors import chains
from tilewright.dropin import dots, ufuncs
from tilewright.jit import INDEX, Pointer, call, gufunc, routine
from tilewright.jit.symbols import immortal

_counters = immortal(collections.defaultdict(ctypes.c_int64))


@routine
def _counting(counter: int, loop: int, operands: Pointer, lengths: Pointer, steps: Pointer, data: Pointer) -> None:
    Pointer.at(counter).to(INDEX).atomic("add", 1)
    call(Pointer.at(loop), operands, lengths, steps, data)


def _counted_loops(name, label=None):
    counter = ctypes.addressof(_counters[label or name])
    return {character: _counting.address(counter, loop) for character, loop in loops(name).items()}


@functools.cache
def _counted_gufunc():
    cores = ["(n?,k)", "(k,m?)", "(n?,m?)"]
    return gufunc.product_gufunc("matmul", cores, _counted_loops("matmul", "dot"), reads_output=False)


def _counted_entry(entry=chains.entry):
    _counters["contraction"].value += 1
    return entry()


def install(monkeypatch):
    """Call this before `accelerate`."""
    monkeypatch.setattr(ufuncs, "loops", _counted_loops)
    monkeypatch.setattr(dots, "matmul_gufunc", _counted_gufunc)
    monkeypatch.setattr(chains, "entry", _counted_entry)


def totals():
    """The calls so far, by the name of the ufunc, or "dot" (with `inner`), or "contraction"."""
    return collections.Counter({name: counter.value for name, counter in _counters.items()})
