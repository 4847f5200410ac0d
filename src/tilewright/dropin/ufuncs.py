"""Redirect `@` and NumPy's product ufuncs, by giving them our inner loops. NumPy still does everything else.

The loops go in at a ufunc's first call, so that a program compiles only those that it uses.
"""

import ctypes
from typing import Any

import numpy as np

from tilewright.backends.cpu.loops import loops
from tilewright.dropin.device import require_cpu
from tilewright.dropin.interception import Interception
from tilewright.jit import compiler
from tilewright.jit.gufunc import replace_loop
from tilewright.jit.symbols import immortal
from tilewright.products import overrides_ufuncs

# The shapes of a trial call, and the lengths and the steps in elements that our loops expect NumPy to pass for it.
_TRIALS = {
    "matmul": ((2, 3, 5), (2, 5, 7), [2, 3, 5, 7], [15, 35, 21, 5, 1, 7, 1, 7, 1]),
    "matvec": ((2, 3, 5), (2, 5), [2, 3, 5], [15, 5, 3, 5, 1, 1, 1]),
    "vecmat": ((2, 5), (2, 5, 7), [2, 5, 7], [5, 35, 7, 1, 7, 1, 1]),
    "vecdot": ((2, 5), (2, 5), [2, 5], [5, 5, 1, 1, 1]),
}
NAMES = tuple(_TRIALS)

_TRIAL_DTYPE = np.dtype(np.longdouble)  # the one that another thread is least likely to be using
_Table = ctypes.POINTER(ctypes.c_ssize_t)
_Loop = ctypes.CFUNCTYPE(None, _Table, _Table, _Table, ctypes.c_void_p)


class UfuncRedirect(Interception):
    def __init__(self, name: str) -> None:
        super().__init__(name, getattr(np, name))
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
                for character, loop in loops(self.name).items():
                    self._originals.setdefault(character, replace_loop(self.target, character, loop))
                self._loops_due = False
            return super().check()

    def possible(self) -> bool:
        """Try it out: NumPy must call a loop that we put in, and with the arguments that ours expect."""
        if not isinstance(self.target, np.ufunc) or not super().possible():
            return False
        left, right, lengths, steps = _TRIALS[self.name]
        seen = []

        def spy(operands: Any, given_lengths: Any, given_steps: Any, data: int) -> None:
            seen.append((given_lengths[: len(lengths)], given_steps[: len(steps)]))
            with compiler.lock:  # held by the trial, so another thread that comes here waits until `original` is known
                _Loop(original)(operands, given_lengths, given_steps, data)

        address = ctypes.cast(immortal(_Loop(spy)), ctypes.c_void_p).value or 0
        if original := replace_loop(self.target, _TRIAL_DTYPE.char, address):
            try:
                self.target(np.zeros(left, _TRIAL_DTYPE), np.zeros(right, _TRIAL_DTYPE))
            finally:
                replace_loop(self.target, _TRIAL_DTYPE.char, original)
        return (lengths, [step * _TRIAL_DTYPE.itemsize for step in steps]) in seen
