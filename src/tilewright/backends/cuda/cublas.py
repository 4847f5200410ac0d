"""cuBLAS through PyTorch, at the full precision of the dtype whatever shortcuts the process has allowed."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

# cuBLAS counts rows and columns in 32 bits. The number of elements is not limited.
MAX_LENGTH = 2**31 - 1

# PyTorch's switches are global, so one of our threads must not restore them under another.
_lock = threading.Lock()
_switches = torch.backends.cuda.matmul
_cpu_switches = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
_SINGLE, _HALF = {torch.float32, torch.complex64}, {torch.float16, torch.bfloat16}


def multiply(a: Tensor, b: Tensor, c: Tensor, alpha: complex, beta: complex) -> None:
    """c = alpha * a @ b + beta * c for three matrices, or three stacks of one length."""
    # Operations in place are exempt from autocast.
    at_full_precision(c.addmm_ if c.ndim == 2 else c.baddbmm_, a, b, alpha=alpha, beta=beta)


def at_full_precision(product: Callable[..., Tensor], a: Tensor, b: Tensor, **factors: complex) -> Tensor:
    undo: list[Callable[[], None]] = []
    with _lock:
        try:
            if a.dtype in _SINGLE and _switches.fp32_precision == "tf32":
                _forbid_tf32(undo)
            elif a.dtype in _HALF:
                _forbid_half_sums(a.dtype, undo)
            return product(a, b, **factors)
        finally:
            while undo:
                undo.pop()()


def _forbid_tf32(undo: list[Callable[[], None]]) -> None:
    """PyTorch has an older and a newer setting for TF32, and a read of the older one raises while they disagree.

    Another thread may read it at any moment, so no step here or in `undo` makes settings disagree that did not.
    """
    _set_to_ieee(_cpu_switches, undo)  # The older setting covers the CPU too, and "ieee" always agrees.
    try:
        level = torch.get_float32_matmul_precision()
    except RuntimeError:  # The program has used only the newer setting.
        _set_to_ieee(_switches, undo)
        return
    if level == "medium":
        undo.append(partial(torch.set_float32_matmul_precision, level))
    else:
        undo.append(partial(setattr, _switches, "allow_tf32", True))
    _switches.allow_tf32 = False  # This changes both settings at once.


def _set_to_ieee(switches: Any, undo: list[Callable[[], None]]) -> None:
    # The switch reads the same whether it was set or follows `torch.backends`; clearing it tells which.
    before, switches.fp32_precision = switches.fp32_precision, "none"
    undo.append(partial(setattr, switches, "fp32_precision", "none" if switches.fp32_precision == before else before))
    switches.fp32_precision = "ieee"


def _forbid_half_sums(dtype: torch.dtype, undo: list[Callable[[], None]]) -> None:
    reduction = f"allow_{'fp16' if dtype == torch.float16 else 'bf16'}_reduced_precision_reduction"
    for name in (reduction, "allow_fp16_accumulation"):
        if getattr(_switches, name):
            undo.append(partial(setattr, _switches, name, True))
            setattr(_switches, name, False)
