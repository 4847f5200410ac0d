"""`tw.matmul` and `tw.gemm` on an OpenCL device: check the arguments, and see where the arrays live."""

import functools
from typing import Any

import numpy as np

from tilewright.backends import overlaps
from tilewright.backends.offload import contract
from tilewright.backends.offload.contract import Call
from tilewright.machine.devices import is_opencl, naming_the_extra
from tilewright.measure.events import queued
from tilewright.settings import Settings

with naming_the_extra("opencl"):
    import pyopencl.array

    from tilewright.backends.opencl import dialect, host, runtime
    from tilewright.backends.opencl.launch import Chain
    from tilewright.backends.opencl.views import View

_SUPPORTED = contract.SupportedDtypes("an OpenCL device", ("float32", "float64"))


def matmul(a: Any, b: Any, out: Any, settings: Settings, **keywords: Any) -> Any:
    """a @ b under numpy.matmul's contract. Of its keywords, `dtype` and `casting` apply."""
    return _dispatch(a, b, contract.only_output(out), Call.of_matmul(_SUPPORTED, keywords), settings)


def gemm(a: Any, b: Any, c: Any, alpha: complex, beta: complex, settings: Settings) -> Any:
    """c = alpha * a @ b + beta * c, in place."""
    return _dispatch(a, b, c, Call.of_gemm(_SUPPORTED, alpha, beta), settings)


def _dispatch(a: Any, b: Any, c: Any, call: Call, settings: Settings) -> Any:
    given = (a, b) if c is None else (a, b, c)
    if not any(map(is_opencl, given)):
        return contract.on_host(a, b, c, call, functools.partial(host.multiply, device=settings.device))
    chain = Chain(runtime.queue_of(given), [event for x in given for event in x.events])
    shape, name = call.resolve(a, b, c)
    dtype = np.dtype(name)
    for x in given:
        if contract.dtype_name(x.dtype) not in dialect.STORED:
            raise TypeError(f"tilewright cannot convert an OpenCL array of {x.dtype}: use float32 or float64")
        chain.check((), x.dtype)
    if c is None:
        chain.check(shape, dtype)
        c = pyopencl.array.empty(chain.queue, shape, dtype, allocator=a.allocator)
    elif not c.flags.forc:
        overlaps.check_output_layout(c.shape, c.strides, c.dtype.itemsize)
    left, right, target = map(View.of, contract.as_matrices(a, b, c))
    if target.read_only:
        raise ValueError("the output array is read-only")
    try:
        with queued(chain.queue.finish):
            _multiply(chain, left, right, target, call.alpha.real, call.beta.real, dtype)
    finally:
        for event in chain.events[-1:]:
            for x in (a, b, c):  # The operands too: whatever overwrites them next must wait.
                x.add_event(event)
    return c


def _multiply(chain: Chain, a: View, b: View, c: View, alpha: float, beta: float, dtype: np.dtype[Any]) -> None:
    """Arrays of another dtype, and a c that overlaps an operand, go through copies."""
    a, b = (x if x.dtype == dtype else chain.copy(x, chain.empty(x.shape, dtype)) for x in (a, b))
    if c.dtype == dtype and not c.may_overlap(a) and not c.may_overlap(b):
        return chain.multiply(a, b, c, alpha, beta)
    result = chain.empty(c.shape, dtype)
    chain.multiply(a, b, chain.copy(c, result) if beta != 0 else result, alpha, beta)
    chain.copy(result, c)
