"""What the front end does with PyOpenCL's arrays, besides computing on them."""

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from tilewright.backends.opencl.views import View
from tilewright.machine.devices import is_opencl


def stand_ins(target: Any, operands: Sequence[Any]) -> list[Any]:
    """No plan depends on the values, so they stay behind."""
    if not target.size or View.of(target).read_only:
        return [target, *operands]
    home = target.base_data
    memory = cl.Buffer(target.context, cl.mem_flags.READ_WRITE, home.size)

    def twin(x: Any) -> Any:
        return cl.array.Array(x.queue or x.context, x.shape, x.dtype, data=memory, offset=x.offset, strides=x.strides)

    return [twin(x) if is_opencl(x) and x.base_data is home else x for x in (target, *operands)]


def reducible(x: Any) -> Any:
    return x.get()
