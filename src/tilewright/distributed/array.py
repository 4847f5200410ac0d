"""An array of which each rank holds one block."""

import os
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tilewright import products
from tilewright.distributed import layout, transfers
from tilewright.distributed.group import Group
from tilewright.measure import workloads
from tilewright.measure.events import call, in_call, profiles


class DistributedArray:
    """Made by `scatter`, `zeros`, `fromfunction` and `load`. Every rank must call each of its methods together."""

    __array_ufunc__ = None  # NumPy would otherwise treat it as one opaque element

    def __init__(self, group: Group, shape: tuple[int, ...], local: NDArray[Any]) -> None:
        self.group, self.shape, self._local = group, shape, local
        self.layout = layout.layout_of(shape, group.size)
        self.region = self.layout.region(group.rank)
        self.origin = f"the one from distributed step {group.agreements}"  # All ranks must pass the same array.

    @property
    def local(self) -> NDArray[Any]:
        """This rank's block, which may be read and written at will."""
        return self._local

    @local.setter
    def local(self, values: Any) -> None:
        self._local[...] = values

    @property
    def slices(self) -> tuple[slice, ...]:
        """Where `local` lies in the whole array."""
        return layout.slices(self.region)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._local.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        grid = " x ".join(map(str, self.layout.grid[:2]))
        return f"DistributedArray(shape={self.shape}, dtype={self.dtype}, on {grid} ranks)"

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError("a distributed array is not a NumPy array: use its gather(), or its local block")

    def __matmul__(self, other: Any) -> Any:
        return products.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return products.matmul(other, self)

    def __tilewright_matmul__(self, a: Any, b: Any, out: Any = None, **keywords: Any) -> Any:
        from tilewright.distributed.products import summa

        return summa.multiply(self.group, a, b, _refusal(out, keywords))

    def __tilewright_explain__(self, a: Any, b: Any, out: Any = None, **keywords: Any) -> Any:
        from tilewright.distributed import explaining

        return explaining.product(self.group, a, b, _refusal(out, keywords))

    def __tilewright_gemm__(self, a: Any, b: Any, *_: Any) -> Any:
        from tilewright.distributed.products import summa

        refusal = "gemm does not take distributed arrays: write c.local = alpha * (a @ b).local + beta * c.local"
        return summa.multiply(self.group, a, b, refusal)

    def __stencil_sweep__(self, prepare: Any) -> Any:
        from tilewright.distributed.stencils import calls

        return calls.sweep(self, prepare)

    def __stencil_iterate__(self, prepare: Any) -> Any:
        from tilewright.distributed.stencils import calls

        return calls.iterate(self, prepare)

    def __stencil_explain__(self, prepare: Any, iterates: bool, describe: Any) -> Any:
        from tilewright.distributed import explaining

        return explaining.stencil(self, prepare, iterates, describe)

    def copy(self) -> "DistributedArray":
        from tilewright.distributed.creation import created  # which imports this module

        return created("copy", self.group, self.shape, lambda region: self.local.copy())

    def gather(self) -> NDArray[Any] | None:
        """The whole array on rank 0, and None on the others."""
        if profiles and not in_call():
            return call("gather", workloads.transfer, DistributedArray.gather, (self,), {})
        group = self.group

        def make() -> tuple[NDArray[Any] | None, tuple[Any, ...]]:
            return None if group.rank else np.empty(self.shape, self.dtype), (self.shape, self.dtype, self.origin)

        whole, arrays = group.prepare("gather", make)
        alike("gather", "the array", arrays)
        with group.moving("gather"):
            if whole is None:
                transfers.wait([group.send(self.local, 0)])
            else:
                blocks = {peer: whole[layout.slices(self.layout.region(peer))] for peer in range(1, group.size)}
                arrivals = [group.receive(block, peer) for peer, block in blocks.items()]
                transfers.in_background()
                whole[self.slices] = self.local
                transfers.wait(arrivals)
        return whole

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one ordinary .npy file, each rank its own part. A failure on any leaves the old file."""
        from tilewright.distributed import files  # which makes arrays

        files.save(self, path)


def _refusal(out: Any, keywords: dict[str, Any]) -> str | None:
    return "matmul: distributed arrays take no out and no other keyword" if out is not None or keywords else None


def alike(operation: str, what: str, values: Sequence[Any]) -> Any:
    """The value that every rank gave. Every rank has the same list, so all raise if one does."""
    for rank, value in enumerate(values):
        if value != values[0]:
            raise ValueError(f"{operation}: {what} is {values[0]} on rank 0, but {value} on rank {rank}")
    return values[0]
