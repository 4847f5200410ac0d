"""New distributed arrays: from one on rank 0, of zeros, or from a function of the indices."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilewright.backends import dlpack
from tilewright.distributed import layout, transfers
from tilewright.distributed.array import DistributedArray, alike
from tilewright.distributed.group import Group
from tilewright.distributed.groups import group_of
from tilewright.distributed.layout import Region
from tilewright.measure import workloads
from tilewright.measure.events import call, in_call, profiles


def scatter(a: Any, *, comm: Any = None) -> DistributedArray:
    """Share out rank 0's array. What the other ranks pass is ignored."""
    if profiles and not in_call():
        return call("scatter", workloads.transfer, scatter, (a,), {"comm": comm})
    group = group_of(comm)

    def describe() -> Any:
        nonlocal a
        if group.rank:
            return None
        a = numbers("scatter", a)
        return a.shape, a.dtype

    shape, dtype = group.agree("scatter", describe)[0]
    result = created("scatter", group, shape, lambda region: np.empty(layout.extent(region), dtype))
    with group.moving("scatter"):
        if group.rank:
            transfers.wait([group.receive(result.local, 0)])
        else:
            sends = [group.send(a[layout.slices(result.layout.region(peer))], peer) for peer in range(1, group.size)]
            transfers.in_background()
            result.local = a[result.slices]
            transfers.wait(sends)
    return result


def zeros(shape: Any, dtype: DTypeLike = float, *, comm: Any = None) -> DistributedArray:
    return created("zeros", group_of(comm), shape, lambda region: np.zeros(layout.extent(region), dtype))


def fromfunction(
    function: Callable[..., Any], shape: Any, dtype: DTypeLike = float, *, comm: Any = None
) -> DistributedArray:
    """As `numpy.fromfunction`: `function` gets one array of global indices for each axis, of `dtype`.

    Each rank calls it once, for its own block. The index arrays are read-only, and take no memory.
    """

    def block(region: Region) -> NDArray[Any]:
        extent = layout.extent(region)
        axes = np.ix_(*(np.arange(part.start, part.stop).astype(dtype) for part in region))
        values = np.asarray(function(*(np.broadcast_to(axis, extent) for axis in axes)))
        return np.array(np.broadcast_to(values, extent), order="C")

    return created("fromfunction", group_of(comm), shape, block)


def created(operation: str, group: Group, shape: Any, block: Callable[[Region], NDArray[Any]]) -> DistributedArray:
    """An array of which each rank makes its own block. A failure on any rank is raised on all."""

    def make() -> tuple[DistributedArray, tuple[Any, ...]]:
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        if not lengths or min(lengths) < 0:
            raise ValueError(f"{operation}: a shape needs at least one axis and no negative length, not {lengths}")
        local = numbers(operation, block(layout.layout_of(lengths, group.size).region(group.rank)))
        return DistributedArray(group, lengths, local), (lengths, local.dtype)

    array, forms = group.prepare(operation, make)
    shapes, dtypes = zip(*forms, strict=True)
    alike(operation, "the shape", shapes)
    alike(operation, "the dtype", dtypes)
    return array


def numbers(operation: str, x: Any) -> NDArray[Any]:
    """A user's array in a form that can travel."""
    if x is None:
        raise TypeError(f"{operation}: rank 0 must pass an array, not None")
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{operation}: a masked array would lose its mask; pass its filled() data")
    array = np.asarray(dlpack.view(x))
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{operation}: only numbers can be distributed, not {array.dtype}")
    return array
