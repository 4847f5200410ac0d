"""Which BLAS NumPy runs on, and with which kernel."""

from typing import Any

import threadpoolctl


def numpy_blas() -> dict[str, Any]:
    """NumPy loads its BLAS first, so it is the first that is not ours."""
    libraries = [info for info in threadpoolctl.threadpool_info() if info["user_api"] == "blas"]
    others = [info for info in libraries if info["internal_api"] != "tilewright"]
    blas: dict[str, Any] = next((info for info in others if "numpy" in info["filepath"]), others[0] if others else {})
    return {
        "library": f"{blas.get('internal_api', 'unknown')} {blas.get('version') or ''}".strip(),
        "kernel": blas.get("architecture") or "unknown",
        "threads": blas.get("num_threads"),
    }
