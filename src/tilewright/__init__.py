"""Matrix multiplication that beats the BLAS behind NumPy, and stencils that are written once and run at full speed."""

import importlib
from typing import TYPE_CHECKING

from tilewright.dropin import accelerate
from tilewright.jit import compiler as _compiler
from tilewright.machine import interrupts as _interrupts
from tilewright.machine.devices import DeviceError
from tilewright.products import gemm, matmul
from tilewright.settings import config

__all__ = [
    "DeviceError",
    "accelerate",
    "config",
    "counters",
    "einsum",
    "explain",
    "gemm",
    "index",
    "linalg",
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
    "einsum": "tilewright.products.contractions",
    "explain": "tilewright.explanation",
    "linalg": "tilewright.linalg",
    "profile": "tilewright.measure.profile",
    "verify": "tilewright.measure.verification",
    **dict.fromkeys(("index", "max", "maximum", "min", "minimum", "stencil", "step", "where"), "tilewright.stencils"),
    "stencils": "tilewright.stencils",  # for annotations such as `tw.stencils.Stencil`
}

if TYPE_CHECKING:
    from tilewright import linalg
    from tilewright.explanation import explain
    from tilewright.measure.counters import counters
    from tilewright.measure.profile import profile
    from tilewright.measure.verification import verify
    from tilewright.products.contractions import einsum
    from tilewright.stencils.language import index, max, maximum, min, minimum, step, where
    from tilewright.stencils.stencil import stencil
else:

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with _interrupts.deferred(), _compiler.lock:  # Neither Ctrl-C nor a fork may leave it half imported.
            module = importlib.import_module(_LATE[name])
            if name not in globals():  # Importing a subpackage has already bound its name.
                globals()[name] = getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATE})
