"""New distributed arrays: from one on rank 0, of zeros, from a function of the indices, or from a file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilewright.distributed import layout, transfers
from tilewright.distributed.array import DistributedArray
from tilewright.distributed.blocks import numeric_array, require_same
from tilewright.distributed.groups import group_of
from tilewright.distributed.layout import Region
from tilewright.machine import storage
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
        a = numeric_array("scatter", a)
        return a.shape, a.dtype

    shape, dtype = group.agree("scatter", describe)[0]
    result = DistributedArray.created("scatter", group, shape, lambda region: np.empty(layout.extent(region), dtype))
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
    return DistributedArray.created(
        "zeros", group_of(comm), shape, lambda region: np.zeros(layout.extent(region), dtype)
    )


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

    return DistributedArray.created("fromfunction", group_of(comm), shape, block)


def load(path: str | os.PathLike[str], *, comm: Any = None) -> DistributedArray:
    """The array in a .npy file, in native byte order. Each rank reads its own block, so all must see the file."""
    group = group_of(comm)

    def open_file() -> tuple[np.ndarray, tuple[Any, ...]]:
        with storage.naming(Path(path)):
            mapped = storage.map_npy(Path(path))
        return mapped, (os.fspath(path), mapped.shape)

    whole, files = group.prepare("load", open_file)
    require_same("load", "the path and shape", files)
    native = whole.dtype.newbyteorder("=")
    return DistributedArray.created(
        "load", group, whole.shape, lambda region: whole[layout.slices(region)].astype(native, order="C")
    )
