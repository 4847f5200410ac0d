import threading
import time

import numpy as np
import pytest

import tilewright as tw
from tilewright import distributed
from tilewright.distributed import transfers


def test_the_launcher_chooses_the_transport(job):
    found = job.run(lambda: (distributed.rank, distributed.size, distributed.world.transport.name))
    name = {"mpi": "MPI", "shmem": "OpenSHMEM"}[job.transport] if job.count > 1 else "none"
    assert found == [(rank, job.count, name) for rank in range(job.count)]


def test_every_rank_hears_every_value_whatever_its_length(job):
    expected = [b"x" * (700 * rank) for rank in range(job.count)]
    assert job.run(lambda: distributed.world.share(b"x" * (700 * distributed.rank))) == [expected] * job.count


def test_blocks_of_any_strides_arrive_whole_and_in_order(jobs, transport):
    def pass_round_the_ring():
        group = distributed.world
        after, before = (group.rank + 1) % group.size, (group.rank - 1) % group.size

        def blocks(rank):
            x = np.random.default_rng(rank).random((1500, 2100))
            return [x, x[::-2, 1::3], x.T, x[:0], x[0, :1], x.reshape(1, 2, -1)[..., 1:], x > 0.5]

        landings = [np.empty(x.shape, x.dtype, order="CF"[n % 2]) for n, x in enumerate(blocks(before))]
        transfers.wait(
            [*(group.send(x, after) for x in blocks(group.rank)), *(group.receive(x, before) for x in landings)]
        )
        return all(map(np.array_equal, landings, blocks(before)))

    assert jobs(transport, 3).run(pass_round_the_ring) == [True] * 3


def test_blocks_move_while_neither_rank_waits(jobs, transport):
    def post_and_look_away():
        group, block = distributed.world, np.zeros(1 << 23)
        transfer = group.receive(block, 0) if group.rank else group.send(block, 1)
        transfers.in_background()
        deadline = time.monotonic() + 30
        while not transfer.done and time.monotonic() < deadline:
            time.sleep(0.01)
        return transfer.done

    assert jobs(transport, 2).run(post_and_look_away) == [True, True]


class UnpicklableError(KeyError):
    def __init__(self):
        super().__init__("no good")
        self.lock = threading.Lock()


@pytest.mark.parametrize("error", [lambda: ValueError("no good"), UnpicklableError])
def test_one_ranks_error_is_raised_on_all_and_the_job_goes_on(job, error):
    def fail_on_the_last():
        group = distributed.world

        def check():
            if group.rank == group.size - 1:
                raise error()

        def in_mid_operation():
            with group.moving("test") as deferred:
                deferred.run(check)

        for attempt in (lambda: group.agree("test", check), in_mid_operation):
            with pytest.raises((ValueError, KeyError), match="no good"):
                attempt()
        return group.share(group.rank)

    assert job.run(fail_on_the_last) == [list(range(job.count))] * job.count


def test_ranks_at_different_operations_all_say_so(jobs, transport):
    def diverge():
        with pytest.raises(RuntimeError) as raised:
            distributed.world.agree("gather" if distributed.rank else "save", lambda: None)
        return str(raised.value)

    assert set(jobs(transport, 3).run(diverge)) == {
        "the ranks are out of step: rank 0 is at save, and rank 1 at gather"
    }


def test_ranks_that_pass_different_arrays_of_one_shape_are_refused(jobs, tmp_path):
    def mix_up():
        u = distributed.zeros((4, 4))
        mine = [u @ u, distributed.zeros((4, 4))][distributed.rank]
        total = tw.stencil(lambda x: x[0, 0])
        for call in (mine.gather, lambda: mine.save(tmp_path / "x"), lambda: u @ mine, lambda: total(mine)):
            with pytest.raises(ValueError, match=r"the one from .* on rank 0, but .* on rank 1"):
                call()

    jobs("mpi", 2).run(mix_up)
