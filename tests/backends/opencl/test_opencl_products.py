"""`tw.matmul` and `tw.gemm` keep NumPy's contract on an OpenCL device, with the tiles for CPUs and for GPUs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools
import pytest
from layouts import LAYOUTS, ORDERS, assert_same, whole

import tilewright as tw
from tilewright.backends.opencl import host, launch, plan


@pytest.fixture(params=["cpu", "gpu"])
def tiles(request, limited):
    limited(**({"is_cpu": False, "local_bytes": 32 << 10} if request.param == "gpu" else {}))


@pytest.fixture
def put(queue):
    """Copies a NumPy view to the device with all the memory behind it, so that its offset and strides survive."""

    def put(x):
        base = x if x.base is None else x.base
        memory = cla.to_device(queue, base.ravel("K")).base_data
        offset = x.ctypes.data - base.ctypes.data if x.size else 0
        return cla.Array(queue, x.shape, x.dtype, data=memory, offset=offset, strides=x.strides)

    return put


@pytest.fixture
def chosen(monkeypatch):
    """The tiles of the plans that are made."""
    tiles, real = [], plan.plan
    monkeypatch.setattr(plan, "plan", lambda *problem: tiles.append(real(*problem).tile) or real(*problem))
    return tiles


def fetch(x):
    if not x.size:
        return np.empty(x.shape, x.dtype)
    memory = np.empty(x.base_data.size, np.uint8)
    cl.enqueue_copy(x.queue, memory, x.base_data, wait_for=x.events)
    return np.ndarray(x.shape, x.dtype, memory, x.offset, x.strides)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((70,), (70,)),
        ((70,), (70, 90)),
        ((1, 300), (300, 5003)),
        ((90, 70), (70,)),
        ((7,), (2, 7, 3)),
        ((2, 5, 7), (7,)),
        ((4, 15, 17), (17, 33)),
        ((15, 17), (4, 17, 33)),
        ((2, 1, 3, 15, 17), (4, 1, 17, 33)),
        ((9, 1, 40), (40, 40)),
        ((131, 530), (530, 600)),
        ((3, 5, 20001), (20001, 9)),
        ((2, 0), (0, 3)),
        ((50, 0), (0, 50)),
        ((0, 7), (7, 3)),
        ((0, 5, 7), (7, 3)),
    ],
)
def test_shapes_follow_numpy(tiles, put, a_shape, b_shape):
    a, b = whole(*a_shape), whole(*b_shape, seed=1)
    expected = np.asarray(a @ b)
    assert_same(fetch(tw.matmul(put(a), put(b))), expected)
    out = put(np.full_like(expected, np.nan))
    assert tw.matmul(put(a), put(b), out=(out,)) is out
    assert_same(fetch(out), expected)
    with tw.config(device="opencl"):
        assert_same(tw.matmul(a, b), a @ b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_shapes_layouts_and_factors_are_exact(tiles, put, dtype):
    random, layouts = np.random.default_rng(1), [*ORDERS.values(), LAYOUTS["padded"], LAYOUTS["reversed"]]
    for _ in range(150):
        m, n, k = np.exp(random.uniform(0, 5.8, 3)).astype(int)
        stack = tuple(random.integers(1, 4, random.integers(3)))
        a_stack, b_stack = (tuple(random.choice([1, length]) for length in stack) for _ in "ab")
        shapes = (*a_stack, m, k), (*b_stack, k, n), (*stack, m, n)
        a, b, c = (layouts[random.integers(5)](whole(*shape, dtype=dtype)) for shape in shapes)
        alpha, beta = int(random.choice([1, -2])), int(random.choice([0, 1, 3]))
        result = fetch(tw.gemm(put(a), put(b), put(c), alpha, beta))
        c[...] = alpha * a @ b + beta * c
        assert_same(result.base.view(dtype), (c if c.base is None else c.base).ravel("K"))  # and nothing beside c


@pytest.mark.parametrize(
    ("limits", "kind", "group"),
    [
        ({}, plan.Packed, 1),
        ({"vector_bytes": 32, "local_bytes": 32 << 10, "compute_units": 7}, plan.Packed, 1),
        ({"is_cpu": False}, plan.Shared, 256),
        ({"is_cpu": False, "work_group": 128}, plan.Shared, 64),
        ({"is_cpu": False, "local_bytes": 1024, "work_items": (16, 16, 16)}, plan.Dots, 16),
    ],
)
def test_the_tile_fits_the_device(limited, put, chosen, limits, kind, group):
    limited(**limits)
    a = whole(150, 300, dtype="f4")
    assert_same(tw.matmul(put(a), put(a.T)).get(), a @ a.T)
    assert (type(chosen[-1]), chosen[-1].group) == (kind, group)


def test_the_tile_fits_the_built_kernel(limited, put, chosen, monkeypatch):
    limited(is_cpu=False)
    monkeypatch.setattr(launch.Chain, "_group_limit", lambda *_: 100)
    a = whole(150, 150, dtype="f4")
    assert_same(tw.matmul(put(a), put(a)).get(), a @ a)
    assert [tile.group for tile in chosen] == [256, 64]


@pytest.mark.parametrize(("m", "n", "k"), [(100, 100, 5000), (1, 1, 100_000), (1, 70, 40_000), (70, 70, 40_000)])
def test_the_error_is_at_the_level_of_a_blas(tiles, put, m, n, k):
    random = np.random.default_rng(0)
    a, b = random.random((m, k), "f4"), random.random((k, n), "f4")
    exact = a.astype(float) @ b
    assert np.max(abs(tw.matmul(put(a), put(b)).get() - exact) / exact) < 6 * np.finfo("f4").eps


def test_a_sum_of_more_than_two_billion_ones_does_not_stall(queue, put):
    step, ones = 2**16, put(np.ones(2**16, "f4"))
    repeated = cla.Array(queue, (2**31 + step,), "f4", data=ones.base_data, strides=(0,))
    assert tw.matmul(repeated, repeated).get() == 2**31 + step


def test_rows_may_lie_gigabytes_apart(tiles, queue):
    """Only the pages that hold the rows are ever touched."""
    a, step = whole(40, 40, dtype="f4"), min(queue.device.max_mem_alloc_size, 10 << 30) // 160 * 4
    memory = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 39 * step + 160)
    for i, row in enumerate(a):
        cl.enqueue_copy(queue, memory, row, dst_offset=i * step)
    far = cla.Array(queue, a.shape, a.dtype, data=memory, strides=(step, 4))
    tw.matmul(far, far, far)
    assert_same(tw.matmul(far, far[39]).get(), a @ a @ (a @ a)[39])


def test_what_is_multiplied_by_zero_is_not_read_but_zeros_are_not_skipped(tiles, put):
    c, nans = whole(37, 37), np.full((37, 37), np.nan)
    assert_same(tw.gemm(put(nans), put(nans), put(c), 0, 2).get(), 2 * c)
    assert_same(tw.gemm(put(nans), put(nans), put(nans), 0, 0).get(), 0 * abs(c))
    assert_same(tw.gemm(put(c[:, :0]), put(c[:0]), put(c), np.inf, 2).get(), 2 * c)
    c[0, 0] = np.inf
    with np.errstate(invalid="ignore"):
        assert_same(tw.matmul(put(np.eye(37)), put(c)).get(), np.eye(37) @ c)


@pytest.mark.parametrize("memory", ["buffer", "sub-buffer", "pool", "shared virtual", "host"])
def test_the_output_may_overlap_an_operand(queue, memory):
    a, flags = whole(300, 300), cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
    allocator = {
        "pool": cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue)),
        "shared virtual": cl.tools.SVMAllocator(queue.context, queue=queue),
    }.get(memory)
    x = out = cla.to_device(queue, a, allocator=allocator)
    if memory == "sub-buffer":
        out = cla.Array(queue, a.shape, a.dtype, data=x.base_data.get_sub_region(0, a.nbytes))
    elif memory == "host":
        shared = a.copy()
        x, out = (cla.Array(queue, a.shape, a.dtype, data=cl.Buffer(queue.context, flags, 0, shared)) for _ in "xo")
    assert_same(tw.gemm(x, x.T, out, 1, 2).get(), a @ a.T + 2 * a)


def test_other_dtypes_are_converted_as_in_numpy(put):
    a, b = whole(2, 5, 7, dtype="i4"), whole(7, 3, dtype="f4")
    assert_same(tw.matmul(put(a), put(b)).get(), a @ b)
    assert_same(tw.matmul(put(b.T), put(b), put(np.zeros((3, 3)))).get(), (b.T @ b).astype(float))
    assert_same(tw.matmul(put(b.T), put(b), dtype=float).get(), (b.T @ b).astype(float))


def test_events_are_awaited_and_extended_on_a_queue_that_is_out_of_order(queue):
    unordered = cl.CommandQueue(queue.context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    a, gate = whole(3, 20000), cl.UserEvent(queue.context)
    x = cla.to_device(unordered, 0 * a)
    x.add_event(cl.enqueue_copy(queue, x.base_data, a, wait_for=[gate], is_blocking=False))
    try:
        result = tw.matmul(x, x.T)
        unordered.flush()
        assert result.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert (result.queue, result.events[-1]) == (unordered, x.events[-1])
    assert_same(result.get(), a @ a.T)


@pytest.mark.parametrize("limit", [{"memory_bytes": 60_000}, {"allocation_bytes": 9000}])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_host_arrays_stream_through_a_small_device(limited, monkeypatch, limit, layout):
    limited(**limit)
    sizes, empty = [], host.Streamer.empty
    monkeypatch.setattr(host.Streamer, "empty", lambda self, shape: sizes.append(np.prod(shape)) or empty(self, shape))
    a, c = layout(whole(2, 50, 50)), layout(whole(2, 50, 50, seed=1))
    expected = 2 * a @ c[0] - c
    with tw.config(device="opencl"):
        assert tw.gemm(a, c[0], c, 2, -1) is c
    np.testing.assert_array_equal(c, expected)
    assert 0 < 8 * max(sizes) <= 9000


def test_threads_multiply_at_once(put):
    arrays = [whole(60, 60, seed=seed) for seed in range(24)]
    with ThreadPoolExecutor(6) as pool:
        for a, result in zip(arrays, pool.map(lambda x: tw.matmul(x, x).get(), map(put, arrays)), strict=True):
            assert_same(result, a @ a)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: tw.matmul(x, x[:2]), ValueError, "cannot be multiplied"),
        (lambda x: tw.matmul(x, x, x[:2]), ValueError, "but the output has"),
        (lambda x: tw.matmul(x, np.eye(4)), ValueError, "one place"),
        (lambda x: tw.gemm(np.eye(4), np.eye(4), x), ValueError, "one place"),
        (lambda x: tw.matmul(x, cla.empty(cl.Context([x.queue.device]), 4, float)), ValueError, "contexts"),
        (lambda x: tw.matmul(x.with_queue(None), x.with_queue(None)), ValueError, "has a queue"),
        (lambda x: tw.matmul(x.view("i8"), x.view("i8")), TypeError, "not int64"),
        (lambda x: tw.gemm(x, x, alpha=1j), TypeError, "not complex128"),
        (lambda x: tw.matmul(x.view("f2").T, x), TypeError, "convert an OpenCL array of float16"),
        (lambda x: tw.matmul(x, x, axes=[]), TypeError, "not axes"),
        (lambda x: tw.matmul(x, x, restrided(x, 0, 8)), ValueError, "share memory"),
        (lambda x: tw.matmul(x, x, restrided(x, 24, 8)), ValueError, "share memory"),
        (lambda x: tw.matmul(x, x, read_only(x)), ValueError, "read-only"),
        (lambda x: tw.matmul(x, restrided(x, 12, 8)), ValueError, "whole elements"),
        (lambda x: tw.matmul(x, restrided(x, 64, 8)), ValueError, "leave its buffer"),
    ],
)
def test_bad_input_is_refused_by_name(put, call, error, message):
    with pytest.raises(error, match=message):
        call(put(np.eye(4)))


@pytest.mark.parametrize("strides", [(0, 32, 8), (64, 32, 8), (128, 8, 8), (128, 32, 4)])
def test_a_host_output_whose_elements_share_memory_is_refused_untouched(strides):
    memory, x = np.zeros(32), np.ones((2, 4, 4))
    with tw.config(device="opencl"), pytest.raises(ValueError, match="share memory"):
        tw.gemm(x, x, np.ndarray(x.shape, float, memory, strides=strides), beta=1)
    assert not memory.any()


def test_a_host_output_may_interleave_its_rows():
    x, c = whole(3, 3), np.ndarray((3, 3), float, np.zeros(15), strides=(32, 24))
    with tw.config(device="opencl"):
        np.testing.assert_array_equal(tw.gemm(x, x, c, beta=1), x @ x)


def read_only(x):
    return cla.Array(x.queue, x.shape, x.dtype, data=cl.Buffer(x.context, cl.mem_flags.READ_ONLY, x.nbytes))


def restrided(x, *strides):
    return cla.Array(x.queue, x.shape, x.dtype, data=x.base_data, strides=strides)


def test_what_the_device_lacks_is_named(limited, put):
    limited(float64=False, allocation_bytes=1000)
    with pytest.raises(tw.DeviceError, match="has no float64"):
        tw.matmul(put(np.eye(2)), put(np.eye(2)))
    with pytest.raises(tw.DeviceError, match="has no float64"), tw.config(device="opencl"):
        tw.matmul(np.eye(2), np.eye(2))
    with pytest.raises(MemoryError, match="50x50 float32 exceeds the largest allocation"):
        tw.matmul(put(np.ones((50, 1), "f4")), put(np.ones((1, 50), "f4")))


def test_a_missing_library_names_the_extra():
    code = "import sys; sys.modules['pyopencl'] = None; from tilewright.backends.opencl import products"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "tilewright[opencl]" in error
