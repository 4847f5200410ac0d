"""See other libraries' GPU arrays as PyTorch tensors without a copy."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from tilewright.backends import dlpack


@contextmanager
def callers_stream(arrays: Sequence[Any], index: int) -> Iterator[None]:
    """Make PyTorch's work follow what the arrays' libraries have queued, and precede what they queue next.

    It also selects the GPU, because PyTorch exports a tensor only from the current one.
    """
    cupy = sys.modules.get("cupy")
    with torch.cuda.device(index):
        if cupy and all(isinstance(x, cupy.ndarray) for x in arrays):
            with cupy.cuda.Device(index):
                handle = cupy.cuda.get_current_stream().ptr
                stream = torch.cuda.ExternalStream(handle, index) if handle else torch.cuda.default_stream(index)
                with torch.cuda.stream(stream):
                    yield
        else:
            # DLPack orders the hand-over to PyTorch's stream, but has no way back.
            yield
            torch.cuda.current_stream(index).synchronize()


class Borrowed:
    """A foreign array's memory. PyTorch has no negative strides, so axes that have them are seen in reverse."""

    def __init__(self, x: Any) -> None:
        interface = {} if isinstance(x, Tensor) else getattr(x, "__cuda_array_interface__", {})
        self.read_only = "data" in interface and interface["data"][1]
        self.reversed = [axis for axis, step in enumerate(interface.get("strides") or ()) if step < 0]
        if self.reversed:
            x = x[tuple(slice(None, None, -1 if axis in self.reversed else 1) for axis in range(x.ndim))]
        # PyTorch takes managed memory only through the CUDA array interface.
        direct = isinstance(x, Tensor) or x.__dlpack_device__()[0] == dlpack.CUDA_MANAGED
        self.memory = torch.as_tensor(x, device=dlpack.gpu_index(x)) if direct else from_dlpack(x)

    def read(self) -> Tensor:
        """The values: the memory itself, unless an axis is reversed."""
        return self.memory.flip(self.reversed) if self.reversed else self.memory

    def write(self, values: Tensor) -> None:
        """Finish a change to the tensor that `read` gave."""
        if self.reversed:
            self.memory.copy_(values.flip(self.reversed))


def stand_ins(target: Any, operands: Sequence[Any]) -> list[Any]:
    if not dlpack.is_tensor(target):
        if (borrowed := Borrowed(target)).read_only:
            return [target, *operands]
        target = borrowed.memory
    home = dlpack.untracked(target).untyped_storage()
    memory = home.clone()

    def shares(x: Any) -> bool:
        return dlpack.is_tensor(x) and dlpack.untracked(x).untyped_storage().data_ptr() == home.data_ptr()

    return [
        x.new_empty(0).set_(memory, x.storage_offset(), x.shape, x.stride()) if shares(x) else x
        for x in (target, *operands)
    ]


def reducible(x: Any) -> Any:
    return x
