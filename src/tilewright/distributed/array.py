"""The distributed array that users hold, which takes over the products and stencils that it is passed to."""

import os
from typing import Any

from tilewright import products
from tilewright.distributed import saving
from tilewright.distributed.blocks import BlockedArray
from tilewright.distributed.products import summa


class DistributedArray(BlockedArray):
    """Made by `scatter`, `zeros`, `fromfunction` and `load`. Every rank must call each of its methods together."""

    def __matmul__(self, other: Any) -> Any:
        return products.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return products.matmul(other, self)

    def __tilewright_matmul__(self, a: Any, b: Any, out: Any = None, **keywords: Any) -> Any:
        return summa.multiply(self.group, a, b, _refusal(out, keywords))

    def __tilewright_gemm__(self, a: Any, b: Any, *_: Any) -> Any:
        refusal = "gemm does not take distributed arrays: write c.local = alpha * (a @ b).local + beta * c.local"
        return summa.multiply(self.group, a, b, refusal)

    # Explanations and stencils are imported at their first use, since many programs only multiply.

    def __tilewright_explain__(self, a: Any, b: Any, out: Any = None, **keywords: Any) -> Any:
        from tilewright.distributed import explaining

        return explaining.product(self.group, a, b, _refusal(out, keywords))

    def __stencil_sweep__(self, prepare: Any) -> Any:
        from tilewright.distributed.stencils import calls

        return calls.sweep(self, prepare)

    def __stencil_iterate__(self, prepare: Any) -> Any:
        from tilewright.distributed.stencils import calls

        return calls.iterate(self, prepare)

    def __stencil_explain__(self, prepare: Any, iterates: bool, describe: Any) -> Any:
        from tilewright.distributed import explaining

        return explaining.stencil(self, prepare, iterates, describe)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one ordinary .npy file, each rank its own part. A failure on any leaves the old file."""
        saving.save(self, path)


def _refusal(out: Any, keywords: dict[str, Any]) -> str | None:
    return "matmul: distributed arrays take no out and no other keyword" if out is not None or keywords else None
