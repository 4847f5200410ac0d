import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from layouts import whole

import tilewright as tw
from tilewright.backends.opencl import runtime


@tw.stencil
def smooth(new, old):
    new[0, 0] = old[-1, 0] + old[0, 1]


@pytest.fixture
def launches(monkeypatch):
    """The source, the groups and the work-items of each kernel that reaches the driver."""
    found, sources, build, enqueue = [], {}, runtime.kernel, cl.enqueue_nd_range_kernel

    def kernel(queue, source, name):
        sources[id(built := build(queue, source, name))] = source
        return built

    def record(queue, kernel, items, group, *rest, **keywords):
        found.append(group and (sources[id(kernel)], (items[0] // group[0], group[0])))
        return enqueue(queue, kernel, items, group, *rest, **keywords)

    monkeypatch.setattr(runtime, "kernel", kernel)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", record)
    return found


def test_the_plan_and_the_code_are_those_that_reach_the_driver(launches):
    rng = np.random.default_rng(8)
    for _ in range(8):
        m, k, n = map(int, rng.choice([2, 40, 90], 3))
        a, b = whole(m, k, dtype="f"), whole(k, n, dtype="f")
        for call, explained in ((tw.matmul, ()), (smooth, (smooth,))):
            arguments = (a, b) if call is tw.matmul else (np.zeros((m + 1, n), "f"), whole(m + 1, n, dtype="f"))
            with tw.config(device="opencl"):
                found = tw.explain(*explained, *arguments)
                launches.clear()
                call(*arguments)
            assert launches == [(found.code(), found.grid)]


def test_transfers_and_slabs_are_counted(limited):
    a = whole(40, 40, dtype="f")
    limited(shares_host_memory=False)
    with tw.config(device="opencl"):
        moved = {copy.kind: copy.bytes for copy in tw.explain(a, a).copies}
        assert (moved["upload"], moved["download"]) == (2 * a.nbytes, a.nbytes)
        assert "made once" in str(tw.explain(smooth, a, steps=10**9))
        limited(shares_host_memory=False, allocation_bytes=a.nbytes // 2)
        assert "slabs" in str(tw.explain(smooth, a, a))
    np.testing.assert_array_equal(a, whole(40, 40))


def test_arrays_on_the_device_stay_as_they_were(queue):
    x, y = (cl.array.to_device(queue, whole(40, 40, dtype="f")) for _ in range(2))
    assert [copy.kind for copy in tw.explain(x, y, out=x).copies] == ["overlap", "packing"]
    assert [copy.kind for copy in tw.explain(x, y).copies] == ["packing"]
    assert [copy.kind for copy in tw.explain(smooth, x, x).copies] == ["overlap"]
    assert not tw.explain(smooth, x, y).copies
    np.testing.assert_array_equal([x.get(), y.get()], [whole(40, 40)] * 2)
