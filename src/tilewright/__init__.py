"""Matrix multiplication that beats the BLAS behind NumPy, and stencils that are written once and run at full speed."""

from tilewright.acceleration import accelerate
from tilewright.devices import DeviceError
from tilewright.measure.profile import profile
from tilewright.measure.verification import verify
from tilewright.products import gemm, matmul
from tilewright.settings import config
from tilewright.stencils import index, max, maximum, min, minimum, stencil, step, where

__all__ = [
    "DeviceError",
    "accelerate",
    "config",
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
