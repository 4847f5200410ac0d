"""Arrays that a call may write in place of the user's: the same strides and overlaps, in other memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilewright.backends import dlpack, registry
from tilewright.jit.system import CACHE_LINE


def host_view(x: Any, writing: bool = False) -> Any:
    """NumPy's view of another library's array on the host. Anything else passes through."""
    return x if registry.holder_of(x) else dlpack.view(dlpack.untracked(x), writing)


def moved(target: Any, operands: Sequence[Any] = ()) -> list[Any]:
    """A stand-in for the target, and then the operands, of which those that overlap it have moved with it."""
    if isinstance(target, np.ndarray):
        return _on_host(target, operands)
    if holder := registry.holder_of(target):
        return holder.arrays.stand_ins(target, operands)
    return [target, *operands]  # no array, so the call will refuse it


def _on_host(target: np.ndarray, operands: Sequence[Any]) -> list[Any]:
    stand_in, others = target.copy("K") if target.dtype.hasobject else target, list(operands)
    if target.size and not target.dtype.hasobject:
        near = {n: x for n, x in enumerate(operands) if isinstance(x, np.ndarray) and np.may_share_memory(x, target)}
        lows, highs = zip(*map(byte_bounds, (target, *near.values())), strict=True)
        memory = np.zeros(max(highs) - min(lows) + CACHE_LINE, np.uint8)
        shift = (min(lows) - memory.ctypes.data) % CACHE_LINE - min(lows)

        def twin(x: np.ndarray) -> np.ndarray:
            return np.ndarray(x.shape, x.dtype, memory, x.ctypes.data + shift, x.strides)

        stand_in = twin(target)
        for number, x in near.items():
            others[number] = twin(x)
            others[number][...] = x
    if not target.flags.writeable:
        stand_in.flags.writeable = False
    return [stand_in, *others]
