"""`tw.profile` on an OpenCL device."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import tilewright as tw

A = np.random.default_rng(0).standard_normal((300, 300), np.float32)


@tw.stencil
def heat(new, old):
    new[0, 0] = 0.25 * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1])


@pytest.mark.parametrize(
    ("run", "sent", "fetched"),
    [
        (lambda: tw.matmul(A, A), 2 * A.nbytes, A.nbytes),
        (lambda: heat(A.copy(), A), A.nbytes, A[1:-1, 1:-1].nbytes),
        (lambda: heat.iterate(A, steps=5), A.nbytes, A.nbytes),
    ],
)
def test_host_arrays_show_their_copies_and_the_launch(run, sent, fetched, limited):
    limited(shares_host_memory=False)
    with tw.config(device="opencl"), tw.profile() as p:
        run()
    (site,) = p.sites
    assert site.bytes == {"copy_in": sent, "copy_out": fetched, "communication": 0}
    assert all(site.parts[part] > 0 for part in ("copy_in", "kernel", "copy_out"))
    assert sum(site.parts.values()) <= site.total
    assert all("group" in launch for launch in site.launches)


def test_a_build_counts_as_compiling():
    @tw.stencil
    def shift(new, old):
        new[0, 0] = old[0, 1] + 0.456

    with tw.config(device="opencl"), tw.profile() as p:
        for _ in range(2):
            shift(A.copy(), A)
        shift(A.copy(), A)
    first, later = sorted(p.sites, key=lambda site: site.line)
    assert first.parts["compile"] > later.parts["compile"] == 0


@pytest.mark.parametrize(
    "run", [lambda x, y: tw.gemm(x, x, y), lambda x, y: heat(y, x) or y, lambda x, y: heat.iterate(x, steps=50).grid]
)
def test_the_kernel_time_of_resident_arrays_covers_the_devices_own(run, queue):
    x, y = (cl.array.to_device(queue, A) for _ in range(2))
    run(x, y)
    with tw.profile() as p:
        event = run(x, y).events[-1]
        assert event.command_execution_status == cl.command_execution_status.COMPLETE
    (site,) = p.sites
    assert site.parts["kernel"] >= (event.profile.end - event.profile.start) / 1e9
    assert not any(site.bytes.values())
