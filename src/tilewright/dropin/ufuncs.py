"""Redirect `@`, NumPy's product ufuncs and its solvers' gufuncs, by giving them our inner loops. NumPy does the rest.

The loops go in at a ufunc's first call, so that a program compiles only those that it uses.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.backends.cpu.linalg.calls import GUFUNCS
from tilewright.backends.cpu.loops import loops
from tilewright.dropin.device import require_cpu
from tilewright.dropin.interception import Interception
from tilewright.jit import compiler
from tilewright.jit.gufunc import loops_of, replace_loop
from tilewright.jit.symbols import immortal
from tilewright.machine import interrupts
from tilewright.measure import events, workloads
from tilewright.measure.originals import originals
from tilewright.products import overrides_ufuncs

# The shapes of a trial call, and the lengths and the steps in elements that our loops expect NumPy to pass for it.
_TRIALS = {
    "matmul": ((2, 3, 5), (2, 5, 7), [2, 3, 5, 7], [15, 35, 21, 5, 1, 7, 1, 7, 1]),
    "matvec": ((2, 3, 5), (2, 5), [2, 3, 5], [15, 5, 3, 5, 1, 1, 1]),
    "vecmat": ((2, 5), (2, 5, 7), [2, 5, 7], [5, 35, 7, 1, 7, 1, 1]),
    "vecdot": ((2, 5), (2, 5), [2, 5], [5, 5, 1, 1, 1]),
}
NAMES = tuple(_TRIALS)
SOLVERS = tuple(name for name in GUFUNCS if name != "qr")

_TRIAL_DTYPE = np.dtype(np.longdouble)  # the one that another thread is least likely to be using
_Table = ctypes.POINTER(ctypes.c_ssize_t)
_Loop = ctypes.CFUNCTYPE(None, _Table, _Table, _Table, ctypes.c_void_p)


class UfuncRedirect(Interception):
    def __init__(self, name: str, module: Any = np) -> None:
        super().__init__(name, getattr(module, name, None))
        self._loops_due = False
        self._originals: dict[str, int] = {}

    def start(self) -> None:
        self._loops_due = True
        super().start()

    def stop(self) -> None:
        self._loops_due = False
        super().stop()
        while self._originals:
            replace_loop(self.target, *self._originals.popitem())

    def check(self, /, *arguments: Any, **keywords: Any) -> Any:
        if overrides_ufuncs(*arguments):  # another library will multiply, on a device of its choice
            return NotImplemented
        require_cpu()
        with compiler.lock:
            if self._loops_due:
                for character, loop in self.loops().items():
                    self._originals.setdefault(character, replace_loop(self.target, character, loop))
                self._loops_due = False
            return super().check()

    def loops(self) -> dict[str, int]:
        return loops(self.name)

    def possible(self) -> bool:
        left, right, lengths, steps = _TRIALS[self.name]
        inputs = [np.zeros(shape, _TRIAL_DTYPE) for shape in (left, right)]
        steps = [step * _TRIAL_DTYPE.itemsize for step in steps]
        return isinstance(self.target, np.ufunc) and super().possible() and self._passes_trial(inputs, lengths, steps)

    def _passes_trial(self, inputs: list[np.ndarray], lengths: list[int], steps: list[int]) -> bool:
        """NumPy must call a loop that we put in, and with the arguments that ours expect."""
        seen, dtype = [], inputs[0].dtype

        def spy(operands: Any, given_lengths: Any, given_steps: Any, data: int) -> None:
            seen.append((given_lengths[: len(lengths)], given_steps[: len(steps)]))
            with compiler.lock:  # held by the trial, so another thread that comes here waits until `original` is known
                numpys_loop = _Loop(original)
            with originals():  # A redirected call of LAPACK might compile on another thread, which needs the lock.
                numpys_loop(operands, given_lengths, given_steps, data)

        address = ctypes.cast(immortal(_Loop(spy)), ctypes.c_void_p).value or 0
        if original := replace_loop(self.target, dtype.char, address):
            try:
                self.target(*inputs)
            finally:
                replace_loop(self.target, dtype.char, original)
        return (lengths, steps) in seen


class SolverRedirect(UfuncRedirect):
    """For a gufunc behind `numpy.linalg`. Its trial waits for its first call, and if that fails, NumPy keeps it."""

    def __init__(self, name: str) -> None:
        super().__init__(name, getattr(np.linalg, "_umath_linalg", None))
        self._loops: dict[str, int] | None = None

    def possible(self) -> bool:
        return isinstance(self.target, np.ufunc) and Interception.possible(self)

    def loops(self) -> dict[str, int]:
        if self._loops is None:
            self._loops = self._first_loops()
        return self._loops

    @interrupts.deferred()
    def _first_loops(self) -> dict[str, int]:
        from tilewright.dropin import solver_loops

        Interception.stop(self)  # The trial's own call must not come back here.
        try:
            is_known = self.target.nin == len(GUFUNCS[self.name].inputs)
            is_known = is_known and self._passes_trial(*solver_loops.trial(self.name))
        except ValueError:  # The shapes do not suit its signature.
            is_known = False
        finally:
            Interception.start(self)
        numpys = loops_of(self.target) if is_known else {}
        return {x: solver_loops.stand_in(self.name, x, numpys[x]) for x in solver_loops.SERVED if x in numpys}

    def _begin_event(self, /, *arguments: Any, **keywords: Any) -> Callable[[Any], None] | None:
        if events.in_call():
            return None
        name, sign = f"linalg.{GUFUNCS[self.name].function}", functools.partial(workloads.solver, self.name)
        return functools.partial(events.end_call, events.begin_call(), name, sign, arguments, keywords)
