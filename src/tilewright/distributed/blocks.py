"""An array of which each rank holds one block, as the algorithms see it. `array` adds the methods that call them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from tilewright.backends import dlpack
from tilewright.distributed import layout, transfers
from tilewright.distributed.group import Group
from tilewright.distributed.layout import Region
from tilewright.measure import workloads
from tilewright.measure.events import call, in_call, profiles


class BlockedArray:
    """Every rank must call each of its methods together."""

    __array_ufunc__ = None  # NumPy would otherwise treat it as one opaque element

    def __init__(self, group: Group, shape: tuple[int, ...], local: NDArray[Any]) -> None:
        self.group, self.shape, self._local = group, shape, local
        self.layout = layout.layout_of(shape, group.size)
        self.region = self.layout.region(group.rank)
        self.origin = f"the one from distributed step {group.agreements}"  # All ranks must pass the same array.

    @classmethod
    def created(cls, operation: str, group: Group, shape: Any, block: Callable[[Region], NDArray[Any]]) -> Self:
        """An array of which each rank makes its own block. A failure on any rank is raised on all."""

        def make() -> tuple[Self, tuple[Any, ...]]:
            lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
            if not lengths or min(lengths) < 0:
                raise ValueError(f"{operation}: a shape needs at least one axis and no negative length, not {lengths}")
            local = numeric_array(operation, block(layout.layout_of(lengths, group.size).region(group.rank)))
            return cls(group, lengths, local), (lengths, local.dtype)

        array: Self
        array, forms = group.prepare(operation, make)
        shapes, dtypes = zip(*forms, strict=True)
        require_same(operation, "the shape", shapes)
        require_same(operation, "the dtype", dtypes)
        return array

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
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype}, on {grid} ranks)"

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError("a distributed array is not a NumPy array: use its gather(), or its local block")

    def copy(self) -> Self:
        return self.created("copy", self.group, self.shape, lambda region: self.local.copy())

    def gather(self) -> NDArray[Any] | None:
        """The whole array on rank 0, and None on the others."""
        if profiles and not in_call():
            return call("gather", workloads.transfer, BlockedArray.gather, (self,), {})
        group = self.group

        def make() -> tuple[NDArray[Any] | None, tuple[Any, ...]]:
            return None if group.rank else np.empty(self.shape, self.dtype), (self.shape, self.dtype, self.origin)

        whole, arrays = group.prepare("gather", make)
        require_same("gather", "the array", arrays)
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


def require_same(operation: str, what: str, values: Sequence[Any]) -> Any:
    """The value that every rank gave. Every rank has the same list, so all raise if one does."""
    for rank, value in enumerate(values):
        if value != values[0]:
            raise ValueError(f"{operation}: {what} is {values[0]} on rank 0, but {value} on rank {rank}")
    return values[0]


def numeric_array(operation: str, x: Any) -> NDArray[Any]:
    """A user's array in a form that can travel."""
    if x is None:
        raise TypeError(f"{operation}: rank 0 must pass an array, not None")
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{operation}: a masked array would lose its mask; pass its filled() data")
    array = np.asarray(dlpack.view(x))
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{operation}: only numbers can be distributed, not {array.dtype}")
    return array
