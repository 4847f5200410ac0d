from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import tilewright as tw
from tilewright.backends.opencl import runtime
from tilewright.machine.devices import DeviceError

SOURCE = "kernel void nothing(global float *x) {}"


@pytest.mark.parametrize("name", ["opencl:pocl", "opencl:PoCL:cpu", "opencl:portable computing:cpu:0"])
def test_a_device_is_chosen_by_platform_and_type(name):
    with tw.config(device=name):
        assert runtime.find(name).platform.name == "Portable Computing Language"


def test_an_index_counts_over_all_platforms():
    assert [runtime.find(f"opencl:{n}") for n in range(len(runtime.devices()))] == list(runtime.devices())


@pytest.mark.parametrize("name", ["opencl:99", "opencl:pocl:gpu", "opencl:nobody", "opencl:pocl:cpu:99"])
def test_a_missing_device_is_an_error_that_lists_the_others(name):
    with pytest.raises(DeviceError, match=f"device {name} is missing: opencl:0 is "):
        runtime.find(name)


@pytest.mark.parametrize(
    ("preamble", "message"),
    [
        ("import sys; sys.modules['pyopencl'] = None", "install the extra tilewright[opencl]"),
        ("import os; os.environ['OCL_ICD_VENDORS'] = os.devnull", "no OpenCL driver was found"),
    ],
)
def test_what_is_not_installed_is_named(python, preamble, message):
    printed = python(f"""
        {preamble}
        import tilewright as tw
        try:
            with tw.config(device="opencl"):
                tw.matmul([[1.0]], [[1.0]])
        except ValueError as error:
            print(error)
    """)
    assert message in printed


def test_a_forked_child_is_refused_where_it_would_hang(python):
    printed = python("""
        import os
        from tilewright.backends.opencl import runtime
        runtime.queues("opencl")
        if os.fork() == 0:
            try:
                runtime.queues("opencl")
            except ValueError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "spawn" in printed


def test_threads_share_a_context_but_no_queue_or_kernel(queue):
    def own():
        return runtime.queues("opencl").kernels, runtime.kernel(queue, SOURCE, "nothing")

    with ThreadPoolExecutor(1) as pool:
        other_queue, other_kernel = pool.submit(own).result()
    assert own() == own()
    assert other_queue.context == queue.context
    assert other_queue != queue
    assert other_kernel != own()[1]


def test_arrays_must_share_a_context_and_name_a_queue(queue):
    x = cl.array.empty(queue, 3, np.float32)
    assert runtime.queue_of([x.with_queue(None), x]) == queue
    stranger = cl.array.empty(cl.CommandQueue(cl.Context([queue.device])), 3, np.float32)
    for arrays, message in [
        ([x, stranger], "contexts"),
        ([x, np.ones(3)], "only some"),
        ([x.with_queue(None)], "has a"),
    ]:
        with pytest.raises(ValueError, match=message):
            runtime.queue_of(arrays)


def test_plans_leave_a_gpus_driver_some_local_memory(monkeypatch):
    device = runtime.find("opencl:pocl")
    monkeypatch.setattr(runtime, "type_name", lambda device: "gpu")
    assert 16 <= device.local_mem_size - runtime.limits.__wrapped__(device).local_bytes <= 1024
