"""Matrix multiplication that beats the BLAS behind NumPy, and stencils that are written once and run at full speed."""

import importlib
from typing import TYPE_CHECKING

from tilewright.dropin import accelerate
from tilewright.jit import compiler as _compiler
from tilewright.machine import interrupts as _interrupts
from tilewright.machine.devices import DeviceError
from tilewright.measure.verification import verify
from tilewright.products import gemm, matmul
from tilewright.settings import config
from tilewright.stencils import index, max, maximum, min, minimum, stencil, step, where

__all__ = [
    "DeviceError",
    "accelerate",
    "config",
    "counters",
    "explain",
    "gemm",
    "index",
    "matmul",
    "max",
    "maximum",
    "min",
    "minimum",
    "profile",
    "stencil",
    "step",
    "verify",
    "where",
]

# Loaded on first use, to keep the import quick.
_LATE = {
    "counters": "tilewright.measure.counters",
    "explain": "tilewright.explanation",
    "profile": "tilewright.measure.profile",
}

if TYPE_CHECKING:
    from tilewright.explanation import explain
    from tilewright.measure.counters import counters
    from tilewright.measure.profile import profile
else:

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with _interrupts.deferred(), _compiler.lock:  # Neither Ctrl-C nor a fork may leave it half imported.
            globals()[name] = getattr(importlib.import_module(_LATE[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATE})
