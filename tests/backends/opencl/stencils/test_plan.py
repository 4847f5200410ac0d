import re
from dataclasses import replace

import pytest

from tilewright.backends.expression import Apply, Constant, Form, Load, Scalar
from tilewright.backends.opencl.limits import Limits
from tilewright.backends.opencl.stencils.plan import plan
from tilewright.backends.opencl.stencils.source import source

GPU = Limits(False, 20, 4, 1024, (1024, 1024, 64), 48 << 10, 1 << 30, 4 << 30, True, False)


def difference(reach=1):
    loads = Load(0, (0, -reach), "float32"), Load(0, (reach, 0), "float32")
    nodes = (*loads, Scalar(0), Apply("convert", (2,), "float32"))
    nodes += (Apply("subtract", (0, 1), "float32"), Apply("multiply", (3, 4), "float32"))
    return Form(nodes, ("float32",), (5,), (("sum", 5),), 1, ("wrap",) * 2, Constant("0.0", "float64"))


def planned(form=None, shape=(500, 500), strides=(500, 1), **limits):
    return plan(form or difference(), shape, [strides, strides], replace(GPU, **limits))


def test_a_cpu_gets_vectors_and_a_gpu_local_memory():
    cpu, gpu = planned(is_cpu=True, vector_bytes=32), planned()
    assert (cpu.items, cpu.lanes, cpu.stages) == (1, 8, ())
    assert [stage.shape for stage in gpu.stages] == [(gpu.tile[0] + 1, gpu.tile[1] + 1)]
    assert planned(strides=(1, -500)).axes == (1, 0)


@pytest.mark.parametrize("work_group", [1, 3, 100, 4096])
@pytest.mark.parametrize("local_bytes", [0, 100, 9000, 16384])
def test_plans_keep_within_the_devices_limits(work_group, local_bytes):
    found = planned(work_group=work_group, local_bytes=local_bytes)
    declared = re.findall(r"local (float|double) \w+\[(\d+)\]", source(difference(), found))
    assert 1 <= found.items <= work_group
    assert bool(declared) == (found.items > 1)
    assert sum(int(count) * (8 if kind == "double" else 4) for kind, count in declared) <= local_bytes


def test_a_halo_that_saves_no_loads_is_not_staged():
    assert not planned(difference(30)).stages


def test_a_thin_grid_gets_a_thin_tile():
    assert planned(shape=(2, 10**6), strides=(10**6, 1)).tile[0] == 2


def test_large_grids_of_any_size_share_one_kernel():
    assert len({planned(shape=(n, n + 1), strides=(n + 3, 1)) for n in (1000, 4096, 99999)}) == 1


@pytest.mark.parametrize("is_cpu", [True, False])
def test_a_device_without_float64_never_sees_a_double(is_cpu):
    assert "double" not in source(difference(), planned(is_cpu=is_cpu, float64=False))
