"""Arrays that a call may write in place of the user's: the same strides and overlaps, in other memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilewright.backends import dlpack
from tilewright.jit.system import CACHE_LINE
from tilewright.machine.devices import is_opencl


def untracked(x: Any) -> Any:
    """The same memory. Autograd does not hear that this was opened for writing, and so spoilt."""
    if not dlpack.is_tensor(x):
        return x
    dlpack.check_tensor(x)
    return x.data


def host_view(x: Any, writing: bool = False) -> Any:
    """NumPy's view of another library's array on the host. Anything else passes through."""
    return x if dlpack.holder_of(x) else dlpack.view(untracked(x), writing)


def moved(target: Any, operands: Sequence[Any] = ()) -> list[Any]:
    """A stand-in for the target, and then the operands, of which those that overlap it have moved with it."""
    if isinstance(target, np.ndarray):
        return _on_host(target, operands)
    if is_opencl(target):
        return _on_opencl(target, operands)
    if dlpack.gpu_index(target) is not None:
        return _on_cuda(target, operands)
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


def _on_opencl(target: Any, operands: Sequence[Any]) -> list[Any]:
    """No plan depends on the values, so they stay behind."""
    import pyopencl as cl

    from tilewright.backends.opencl.views import View

    if not target.size or View.of(target).read_only:
        return [target, *operands]
    home = target.base_data
    memory = cl.Buffer(target.context, cl.mem_flags.READ_WRITE, home.size)

    def twin(x: Any) -> Any:
        return cl.array.Array(x.queue or x.context, x.shape, x.dtype, data=memory, offset=x.offset, strides=x.strides)

    return [twin(x) if is_opencl(x) and x.base_data is home else x for x in (target, *operands)]


def _on_cuda(target: Any, operands: Sequence[Any]) -> list[Any]:
    if not dlpack.is_tensor(target):
        from tilewright.backends.cuda.arrays import Borrowed

        if (borrowed := Borrowed(target)).read_only:
            return [target, *operands]
        target = borrowed.memory
    home = untracked(target).untyped_storage()
    memory = home.clone()

    def shares(x: Any) -> bool:
        return dlpack.is_tensor(x) and untracked(x).untyped_storage().data_ptr() == home.data_ptr()

    return [
        x.new_empty(0).set_(memory, x.storage_offset(), x.shape, x.stride()) if shares(x) else x
        for x in (target, *operands)
    ]
