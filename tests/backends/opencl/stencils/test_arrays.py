"""PyOpenCL's arrays with their queues and events, host arrays, and devices with tight limits."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest
from device_sweeps import assert_same, fetch, normal
from layouts import LAYOUTS
from pyopencl.array import Array, to_device

import tilewright as tw
from tilewright.backends.opencl.stencils import host
from tilewright.bench.of_stencils import heat2d, heat3d, steps_are_right, sweep, sweep_is_right

heat, sweep_and_sum = tw.stencil(heat2d), tw.stencil(sweep)


def test_a_sweep_waits_for_events_of_other_queues_and_adds_its_own(queue):
    values, other = normal(30, 40), cl.CommandQueue(queue.context)
    new, old = to_device(queue, values), to_device(other, np.zeros_like(values))
    heat(new, old)
    gate = cl.UserEvent(queue.context)
    try:
        old.add_event(cl.enqueue_copy(other, old.data, values, wait_for=[gate], is_blocking=False))
        heat(new, old)
        assert new.events[-1] == old.events[-1]
        assert new.events[-1].command_queue == queue
        assert new.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert steps_are_right(heat2d, values, 1, new.get(other))


def test_mixed_places_and_unusable_arrays_are_refused(queue):
    x = to_device(queue, normal(64))
    with pytest.raises(ValueError, match="one place"):
        sweep_and_sum(x, normal(64))
    with pytest.raises(ValueError, match="different OpenCL contexts"):
        sweep_and_sum(x, to_device(cl.CommandQueue(cl.Context([queue.device])), normal(64)))
    with pytest.raises(ValueError, match="whole elements"):
        sweep_and_sum(x[:9], Array(queue, 9, np.float32, data=x.data, offset=2))
    with pytest.raises(ValueError, match="read-only"):
        sweep_and_sum(Array(queue, 64, np.float32, data=cl.Buffer(queue.context, cl.mem_flags.READ_ONLY, 256)), x)
    with pytest.raises(ValueError, match="share memory"):
        sweep_and_sum(Array(queue, 64, np.float32, data=x.data, strides=(0,)), x)


def test_overlap_is_seen_through_a_sub_buffer(queue):
    values, start = normal(2000), queue.device.mem_base_addr_align // 8
    whole = to_device(queue, values)
    part = Array(queue, 900, np.float32, data=whole.data.get_sub_region(start, 3600))
    sweep_and_sum(part, whole[start // 4 :][:900])
    sweep_and_sum(values[start // 4 :][:900], values[start // 4 :][:900])
    np.testing.assert_array_equal(part.get(), values[start // 4 :][:900])


@pytest.mark.parametrize("layout", ["rows", "columns", "scattered"])
def test_iterate_leaves_its_result_on_the_device(place, layout):
    values = LAYOUTS[layout](normal(30, 40))
    result = heat.iterate(start := place(values), steps=15)
    assert_same(result.grid, heat.iterate(values, steps=15).grid)
    assert_same(start, values)
    assert not result.diverged
    assert heat.iterate(place(values[:0]), steps=2).grid.shape == (0, 40)


@pytest.mark.parametrize("layout", ["rows", "columns", "scattered", "unaligned"])
def test_host_arrays_in_any_layout(layout):
    x = LAYOUTS[layout](normal(30, 40))
    once, twice = (heat.iterate(x, steps=steps).grid for steps in (1, 2))
    with tw.config(device="opencl"):
        np.testing.assert_array_equal(heat.iterate(x, steps=2).grid, twice, strict=True)
        assert heat.iterate(x[:0], steps=2).grid.shape == (0, 40)
        heat(x, x)
    np.testing.assert_array_equal(x, once)


def test_a_device_that_shares_memory_gets_no_copies(limited, monkeypatch):
    limited(shares_host_memory=True)
    monkeypatch.delattr(host.Sweeper, "upload")
    y = normal(500, seed=1)
    y.flags.writeable = False
    with tw.config(device="opencl"):
        assert sweep_is_right(sweep_and_sum, normal(501)[1:], y)


def test_no_buffer_passes_the_limit_on_one_allocation(limited, monkeypatch):
    sizes, empty = [], host.Sweeper.empty
    monkeypatch.setattr(host.Sweeper, "empty", lambda *all: sizes.append(math.prod(all[1])) or empty(*all))
    limited(allocation_bytes=400)
    with tw.config(device="opencl"):
        assert sweep_is_right(sweep_and_sum, normal(500), normal(500, seed=1))
    assert 0 < 4 * max(sizes) <= 400


def test_threads_stream_side_by_side(gpu_memory):
    def run(seed):
        with tw.config(device="opencl"):
            return sweep_is_right(sweep_and_sum, normal(20_000, seed=seed), normal(20_000, seed=seed + 9))

    gpu_memory(24_000)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, range(8)))


def test_the_real_tiles_cover_a_grid_larger_than_one(place, kind):
    values = normal(35, 34, 70)
    assert steps_are_right(heat3d, values, 2, fetch(tw.stencil(heat3d).iterate(place(values), steps=2).grid))


@pytest.mark.parametrize("is_cpu", [True, False])
def test_float32_stencils_need_no_float64(place, limited, is_cpu):
    @tw.stencil
    def scale(new, old, h):
        new[0] = old[1] * (h * h / tw.step()) + tw.index(0)
        return old[0], old[0] > 0, tw.max(new[0])

    limited(float64=False, is_cpu=is_cpu)
    old = normal(100_000) + 1
    new, placed = np.zeros_like(old), place(np.zeros_like(old))
    assert scale(placed, place(old), 0.1, step=3) == pytest.approx(scale(new, old, 0.1, step=3), rel=1e-11)
    assert_same(placed, new)
    for large in (3e38, np.inf):
        old[:3000] = large
        assert scale(placed, place(old), 0.1, step=3)[0] == pytest.approx(3000 * large, rel=1e-4)
    with pytest.raises(tw.DeviceError, match="no float64"):
        scale(placed, place(old.astype(float)), 0.1)


def test_a_missing_device_or_library_is_an_error(python):
    with tw.config(device="opencl:99"), pytest.raises(tw.DeviceError, match="opencl:99 is missing"):
        sweep_and_sum(normal(4), normal(4))
    script = """
        import sys
        sys.modules["pyopencl"] = None
        try:
            tw.stencil(lambda x: x[0])(np.ones(4))
        except tw.DeviceError as error:
            print(error)
    """
    assert "tilewright[opencl]" in python(script, TILEWRIGHT_DEVICE="opencl")


@pytest.mark.parametrize(("function", "dtype"), [(np.sin, np.float32), (np.power, np.float64), (np.fmod, np.float64)])
def test_a_function_is_right_beside_very_large_neighbours(function, dtype):
    @tw.stencil
    def apply(new, x, y):
        new[0] = function(*(x[0], y[0])[: function.nin])

    random = np.random.default_rng(0)
    x, y = (normal(2, 2000) * random.choice([1, 1, 1, 1e-20, 1e20, np.inf], (2, 2000))).astype(dtype)
    with tw.config(device="opencl"), np.errstate(all="ignore"):
        apply(new := np.empty_like(x), x, y)
        np.testing.assert_allclose(new, function(*(x, y)[: function.nin]), rtol=16 * np.finfo(dtype).eps)


def test_offsets_pass_two_to_the_31(kind, limited):
    limited(is_cpu=kind == "cpu", shares_host_memory=True)
    rows = np.zeros((3, 2**30 + 64), np.int8)[:, :64]  # Pages that are never touched take no memory.
    rows[...] = [[1], [2], [4]]
    with tw.config(device="opencl"):
        assert tw.stencil(lambda x: x[1, 0])(rows) == 6 * 64


def test_two_buffers_over_the_same_host_memory_are_seen_to_overlap(queue):
    @tw.stencil
    def shift(new, old):
        new[0] = old[-1]

    host = np.arange(4096, dtype=np.float32)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
    new, old = (cl.array.Array(queue, 4096, "f4", data=cl.Buffer(queue.context, flags, hostbuf=host)) for _ in "ab")
    shift(new, old)
    assert new.get().tolist() == [0, *range(4095)]
