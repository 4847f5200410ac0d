"""Matrix multiplication that beats the BLAS behind NumPy."""

from tilewright.acceleration import accelerate
from tilewright.measure.verification import verify
from tilewright.products import gemm, matmul
from tilewright.settings import config

__all__ = ["accelerate", "config", "gemm", "matmul", "verify"]
