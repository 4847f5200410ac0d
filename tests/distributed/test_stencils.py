"""Stencils on distributed arrays, against the same calls on whole arrays."""

import contextlib
import io
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import sliced

import tilewright as tw
from tilewright import distributed
from tilewright.distributed import transfers
from tilewright.distributed.stencils import parts
from tilewright.stencils import iteration

SHAPES = {1: [(1,), (3,), (90,)], 2: [(2, 1), (3, 3), (41, 37), (3, 50)], 3: [(2, 2, 3), (19, 21, 4)]}


def spread(*arrays):
    return [distributed.scatter(x) for x in arrays]


def assert_same(grids, wholes):
    for grid, whole in zip(grids, wholes, strict=True):
        assert (grid.shape, grid.dtype) == (whole.shape, whole.dtype)
        assert grid.local.tobytes() == whole[grid.slices].tobytes()


def assert_same_reductions(ours, expected):
    assert ours is expected is None or ours == pytest.approx(expected, rel=1e-12, abs=1e-9)
    assert len(set(distributed.world.share(repr(ours)))) == 1


def heat(new, old, rate=0.25):
    new[0, 0] = rate * (old[-1, 0] + old[1, 0] + old[0, -1] + old[0, 1])
    return tw.max(abs(new[0, 0] - old[0, 0]))


def compare_a_random_stencil(seed):
    random, axes = np.random.default_rng(seed), (2, 1, 2, 3)[seed % 4]
    modes = [sliced.MODES[(seed + 3 * axis + seed // 6 * axis) % 6] for axis in range(axes)]
    offsets, here = [*sliced.random_offsets(random, axes, 3, 3), (-1,) * axes], (0,) * axes

    @tw.stencil(mode=modes, cval=1.5)
    def formula(new, now, before, weight, scale):
        place = sum(tw.index(axis) / (3 + axis) for axis in range(axes)) + tw.step()
        new[here] = scale * (now[offsets[0]] - now[offsets[3]]) + before[offsets[1]] / weight[offsets[2]] + place
        return new[here], tw.min(new[here])

    for shape in SHAPES[axes]:
        new, now, before = random.standard_normal((3, *shape)).astype("df"[seed % 3 == 0])
        weight = random.integers(2, 9, shape, np.int8)
        dnew, dnow, dbefore, dweight = spread(new, now, before, weight)
        for depth, steps in [(1, 3), (3, 8), (50, 1), (50, 9), (2, 0)]:
            expected = formula.iterate(now, before, weight=weight, scale=0.3, steps=steps, first_step=2)
            with mock.patch.object(parts, "depth", return_value=depth):
                ours = formula.iterate(dnow, dbefore, weight=dweight, scale=0.3, steps=steps, first_step=2)
            assert_same(ours.grids, expected.grids)
            assert_same_reductions(ours.residual, expected.residual)
            for grid in ours.grids:
                grid.local = 0
        assert_same_reductions(formula(dnew, dnow, dbefore, dweight, 2), formula(new, now, before, weight, 2))
        # An array that is written and also read at an offset.
        expected = formula(now, now, before, weight, 0.5, step=7)
        assert_same_reductions(formula(dnow, dnow, dbefore, dweight, 0.5, step=7), expected)
        assert_same([dnew, dnow, dbefore], [new, now, before])


@pytest.mark.parametrize(
    ("transport", "ranks", "seed"),
    [("mpi", 4, 0), ("shmem", 3, 1), ("mpi", 2, 2), ("shmem", 4, 3), ("mpi", 3, 4), ("shmem", 2, 5), ("shmem", 4, 14)],
)
def test_random_stencils_give_the_bits_of_one_process(jobs, transport, ranks, seed):
    jobs(transport, ranks).run(compare_a_random_stencil, seed)


def test_every_rank_stops_at_the_step_where_one_process_would(job):
    def converge():
        stencil, u = tw.stencil(heat), np.random.default_rng(0).random((12, 13))
        ours, expected = (stencil.iterate(x, steps=10_000, tol=1e-6, check_every=20) for x in (*spread(u), u))
        assert (ours.steps, ours.residual, ours.converged) == (expected.steps, expected.residual, True)
        assert_same(ours.grids, expected.grids)

    job.run(converge)


def test_ranks_of_a_users_communicator_step_on_several_threads_each(jobs):
    def in_pairs():
        from mpi4py import MPI

        pair, stencil = MPI.COMM_WORLD.Split(distributed.rank % 2), tw.stencil(heat)
        u = np.random.default_rng(distributed.rank % 2).random((700, 900))
        du = distributed.scatter(u, comm=pair)
        with tw.config(threads=3):
            assert_same(stencil.iterate(du, steps=70).grids, stencil.iterate(u, steps=70).grids)
        with pytest.raises(ValueError, match="old was made with another communicator"):
            stencil(du, distributed.zeros(u.shape))

    jobs("mpi", 4).run(in_pairs)


def test_two_fields_evolve_and_one_ranks_nan_shows_on_all(jobs):
    def react():
        @tw.stencil(mode="wrap")
        def mix(new_u, new_v, u, v):
            new_u[0], new_v[0] = u[-1] - v[0] / 2, v[1] / 3 + u[0]

        u, v = np.random.default_rng(0).random((2, 300))
        du, dv = spread(u, v)
        result = mix.iterate(du, dv, steps=120)
        assert_same(result.grids, mix.iterate(u, v, steps=120).grids)
        du.local[50] = np.nan if distributed.rank == 1 else 0
        return result.diverged, mix.iterate(du, dv, steps=2).diverged

    assert jobs("mpi", 3).run(react) == [(False, True)] * 3


def test_progress_keeps_ranks_in_step_whatever_their_clocks_and_wishes(jobs, transport):
    def watch():
        stencil, u, heard = tw.stencil(heat), np.random.default_rng(0).random((12, 13)), []
        listen = distributed.rank == 1 and (lambda steps, residual: heard.append(steps))
        for seconds in (99, 0 if distributed.rank == 2 else 99):
            with mock.patch.object(iteration, "_REPORT_SECONDS", seconds):
                assert_same(
                    stencil.iterate(*spread(u), steps=5, progress=listen).grids, [stencil.iterate(u, steps=5).grid]
                )
        with contextlib.redirect_stderr(io.StringIO()) as shown:
            stencil.iterate(*spread(u), steps=5, progress=True)
        return heard, "step 5" in shown.getvalue()

    assert jobs(transport, 3).run(watch) == [([], True), ([1, 3, 5, 1, 2, 3, 4, 5], False), ([], False)]


def test_the_block_is_swept_before_its_halos_are_awaited(jobs):
    def overlap():
        stencil, (new, old) = tw.stencil(heat), spread(np.ones((40, 9)), np.zeros((40, 9)))
        seen, wait = [], transfers.wait
        with mock.patch.object(transfers, "wait", lambda moving: (seen.append(new.local[10, 4]), wait(moving))):
            stencil(new, old)
        return seen

    assert jobs("mpi", 2).run(overlap) == [[0], [0]]


def test_halos_are_deep_and_a_rank_needs_little_more_than_its_share(jobs):
    def measure():
        from tilewright.backends.cpu.stencils import memory

        stencil, u = tw.stencil(heat), distributed.zeros((8000, 500))
        stencil.iterate(u, steps=100)
        tracemalloc.start()
        with (
            mock.patch.object(memory, "new_grids", lambda shape, layouts: [np.empty(shape) for _ in layouts]),
            mock.patch.object(transfers, "in_background", wraps=transfers.in_background) as rounds,
        ):
            stencil.iterate(u, steps=200)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return rounds.call_count, peak / u.local.nbytes

    for rounds, shares in jobs("mpi", 2).run(measure):
        assert 1 < rounds < 10
        assert 2 < shares < 2.3


def on_1(odd, usual):
    return odd if distributed.rank == 1 else usual


def fails_in_its_kernel(stencil, u, v):
    from tilewright.backends.cpu.stencils import launch

    with on_1(mock.patch.object(launch, "launch_for", side_effect=MemoryError("no room")), contextlib.nullcontext()):
        stencil.iterate(u, steps=30)


MISTAKES = [
    (lambda s, u, v: s(u, on_1(distributed.zeros((8, 9)), v)), r"old has shape \(8, 9\)"),
    (lambda s, u, v: s(*on_1([distributed.zeros((8, 9))] * 2, [u, v])), r"the shape is \(8, 8\) on rank 0"),
    (lambda s, u, v: s(u, on_1(distributed.zeros((8, 8), "f4"), v)), "dtypes.*float32.* on rank 1"),
    (lambda s, u, v: s(distributed.zeros((8, 8), int), v), "must be float32 or float64"),
    (lambda s, u, v: s(on_1(np.zeros((8, 8)), u), v), "new is not distributed"),
    (lambda s, u, v: s(u, v, on_1(0.5, 0.25)), "the scalar rate is 0.25 on rank 0, but 0.5 on rank 1"),
    (lambda s, u, v: s(u, v, on_1("fast", 0.25)), "rate must be an array or a real number"),
    (lambda s, u, v: s(*on_1([u], [u, v])), "missing a required argument"),
    (lambda s, u, v: s(u, v, step=on_1(1, 0)), "step is 0 on rank 0"),
    (lambda s, u, v: tw.stencil(heat, mode=on_1("wrap", "mirror"))(u, v), "the stencil is formula"),
    (lambda s, u, v: s.iterate(u, steps=on_1(4, 5)), "steps is 5 on rank 0, but 4 on rank 1"),
    (lambda s, u, v: s.iterate(u, steps=on_1(-1, 5)), "steps must be from 0"),
    (lambda s, u, v: s.iterate(u, steps=5, tol=on_1(0.1, None)), "tol is None on rank 0"),
    (lambda s, u, v: s.iterate(u, steps=5, progress=lambda *_: 1 / on_1(0, 1)), "division by zero"),
    (lambda s, u, v: on_1(lambda: s(u, v), lambda: s.iterate(u, steps=1))(), "out of step"),
    (fails_in_its_kernel, "no room"),
]


def test_a_mistake_on_one_rank_raises_the_same_error_on_all(jobs, transport):
    def attempt():
        messages, u, v = [], *spread(np.ones((8, 8)), np.zeros((8, 8)))
        for call, message in MISTAKES:
            with pytest.raises(Exception, match=message) as raised:
                call(tw.stencil(heat), u, v)
            messages.append(str(raised.value))
        assert (u.local == 1).all()
        return messages

    first, *others = jobs(transport, 3).run(attempt)
    assert others == [first, first]


def test_opencl_steps_give_the_bits_of_one_process(jobs):
    def on_the_device():
        stencil, u = tw.stencil(heat, mode=("wrap", "mirror")), np.random.default_rng(0).random((40, 19))
        expected = stencil.iterate(u, steps=8)
        with (
            tw.config(device="opencl" if distributed.rank else "cpu"),
            mock.patch.object(parts, "depth", return_value=3),
        ):
            ours = stencil.iterate(*spread(u), steps=8)
        assert_same(ours.grids, expected.grids)
        assert ours.residual == expected.residual

    jobs("shmem", 2).run(on_the_device)


def test_sweep_and_sum_over_ranks_queues_and_streamed_blocks_at_once(jobs):
    def on_three_levels():
        import pyopencl as cl
        from shmem4py import shmem

        from tilewright.backends.opencl import runtime

        @tw.stencil
        def step(x, y):
            x[0] += 0.5 * (y[-1] + y[1])
            return y[0] ** 2

        x, y = np.random.default_rng(0).random((2, 30_001), np.float32)
        dx, dy = spread(x, y)
        with (
            tw.config(device="opencl"),
            mock.patch.object(runtime, "usable_bytes", return_value=dx.local.nbytes),
            mock.patch.object(shmem, "put", wraps=shmem.put) as puts,
            mock.patch.object(cl, "enqueue_nd_range_kernel", wraps=cl.enqueue_nd_range_kernel) as kernels,
            mock.patch.object(cl, "enqueue_map_buffer", wraps=cl.enqueue_map_buffer) as copies,
        ):
            total = step(dx, dy)
        assert total == pytest.approx((y[1:-1] ** 2).sum(dtype=np.float64), rel=1e-12)
        x[1:-1] += 0.5 * (y[:-2] + y[2:])
        assert_same([dx], [x])

        # The halo went as a one-sided put, the block in several pieces, and copies on another queue than kernels.
        edge = dy.local[:1] if distributed.rank else dy.local[-1:]
        assert any(call.args[1].tobytes() == edge.tobytes() for call in puts.call_args_list)
        assert kernels.call_count > 6
        assert max(call.args[1].size for call in copies.call_args_list) < dx.local.nbytes / 3
        assert len({call.args[0].int_ptr for call in [*kernels.call_args_list, *copies.call_args_list]}) == 2
        return total

    assert len(set(jobs("shmem", 2).run(on_three_levels))) == 1
