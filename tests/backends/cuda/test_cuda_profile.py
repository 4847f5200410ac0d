"""`tw.profile` on a CUDA GPU."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from triton.compiler import CompiledKernel

import tilewright as tw
from tilewright.backends.cuda import launch, profiling


@tw.stencil
def heat(new, old):
    new[0, 0] = 0.25 * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1]) + 0.789


def test_triton_still_has_the_step_that_is_marked_as_compiling():
    assert launch.kernels.multiply._do_compile.__wrapped__.__self__ is launch.kernels.multiply


def test_triton_still_has_the_step_that_loads_a_kernel():
    compiled = object.__new__(CompiledKernel)
    compiled.module = None
    profiling.mark_compiles(kernel := SimpleNamespace(_do_compile=lambda: compiled))
    assert kernel._do_compile()._init_handles.__wrapped__.__self__ is compiled


@pytest.mark.gpu
@pytest.mark.parametrize("run", [tw.matmul, tw.gemm, heat, lambda x, y: heat.iterate(x, steps=20)])
def test_the_kernel_time_of_resident_arrays_is_the_devices(run):
    x, y = torch.randn(2, 8192, 8192, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    run(x, y)
    torch.cuda.synchronize()
    with tw.profile() as p:
        start.record()
        run(x, y)
        assert torch.cuda.current_stream().query()
        end.record()
    end.synchronize()
    assert 0 < p.sites[0].parts["kernel"] <= start.elapsed_time(end) / 1e3


@pytest.mark.gpu
def test_host_arrays_show_their_copies_and_the_launch():
    a = np.ones((1000, 1000))
    with tw.config(device="cuda"), tw.profile() as p:
        tw.matmul(a, a)
        heat.iterate(a, steps=3)
    product, stencil = sorted(p.sites, key=lambda site: site.line)
    assert product.bytes == {"copy_in": 2 * a.nbytes, "copy_out": a.nbytes, "communication": 0}
    assert stencil.parts["compile"] > stencil.parts["kernel"] > 0
    assert "groups of" in str(stencil.launches)
