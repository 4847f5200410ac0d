"""cuBLAS through PyTorch, at the full precision of the dtype whatever shortcuts the process has allowed."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# cuBLAS counts rows and columns in 32 bits. The number of elements is not limited.
MAX_LENGTH = 2**31 - 1

# PyTorch's switches are global, so one of our threads must not restore them under another.
_lock = threading.Lock()
_switches = torch.backends.cuda.matmul
_SINGLE, _HALF = {torch.float32, torch.complex64}, {torch.float16, torch.bfloat16}


def multiply(a: Tensor, b: Tensor, c: Tensor, alpha: complex, beta: complex) -> None:
    """c = alpha * a @ b + beta * c for three matrices, or three stacks of one length."""
    # Operations in place are exempt from autocast.
    at_full_precision(c.addmm_ if c.ndim == 2 else c.baddbmm_, a, b, alpha=alpha, beta=beta)


def at_full_precision(product: Callable[..., Tensor], a: Tensor, b: Tensor, **factors: complex) -> Tensor:
    with _lock:
        changed = _forbid_shortcuts(a.dtype)
        try:
            return product(a, b, **factors)
        finally:
            for name, value in changed.items():
                setattr(_switches, name, value)


def _forbid_shortcuts(dtype: torch.dtype) -> dict[str, Any]:
    """Turn off what would lower the precision of this dtype, and return the values that undo it."""
    changed: dict[str, Any] = {}
    if dtype in _SINGLE and _switches.fp32_precision == "tf32":
        # The switch reads the same whether it was set or follows `torch.backends`; clearing it tells which.
        _switches.fp32_precision = "none"
        changed["fp32_precision"] = "none" if _switches.fp32_precision == "tf32" else "tf32"
        _switches.fp32_precision = "ieee"
    elif dtype in _HALF:
        reduction = f"allow_{'fp16' if dtype == torch.float16 else 'bf16'}_reduced_precision_reduction"
        changed = {name: True for name in (reduction, "allow_fp16_accumulation") if getattr(_switches, name)}
        for name in changed:
            setattr(_switches, name, False)
    return changed
