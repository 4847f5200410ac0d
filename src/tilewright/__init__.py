"""Matrix multiplication that beats the BLAS behind NumPy."""

from tilewright.measure.verification import verify
from tilewright.products import gemm, matmul
from tilewright.settings import config

__all__ = ["config", "gemm", "matmul", "verify"]
