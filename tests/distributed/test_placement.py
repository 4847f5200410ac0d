import sys

import pytest
from jobs import run_command

from tilewright.distributed.placement import Place, core_share, seat
from tilewright.machine import cores, launch


def on(host, first, stop, **others):
    return Place(host, frozenset(range(first, stop)), **others)


@pytest.mark.parametrize(
    ("places", "shares"),
    [
        ([on("a", 0, 9)] * 3, [3, 3, 3]),
        ([on("a", 0, 8), on("b", 0, 8)], [8, 8]),
        ([on("a", 0, 4), on("a", 4, 8)], [4, 4]),
        ([on("a", 0, 8), on("a", 8, 16), on("a", 0, 8)], [4, 8, 4]),
        ([on("a", 0, 2)] * 3, [1, 1, 1]),
        ([on("a", 0, 64, quota=6)] * 2, [3, 3]),
        ([on("a", 0, 64, quota=6, cgroup=name) for name in "xy"], [6, 6]),
    ],
)
def test_cores_are_split_among_the_ranks_that_may_use_them(places, shares):
    assert [core_share(places, rank) for rank in range(len(places))] == shares


def test_ranks_that_see_the_same_gpus_take_them_in_turn():
    places = [on(host, 0, 1) for host in "ababa"] + [on("a", 0, 1, gpus=("3",))]
    seats = [seat(places, rank) for rank in range(6)]
    assert [each.device(2) for each in seats] == [0, 0, 1, 1, 0, 0]
    assert [each.sharers(2) for each in seats] == [2, 1, 1, 1, 2, 1]


def test_real_ranks_do_not_oversubscribe_their_host(job):
    threads, seats = zip(*job.run(lambda: (cores.default_threads(), launch.seat)), strict=True)
    assert sum(threads) <= max(cores.usable_cores(), job.count)
    assert list(seats) == [(rank, job.count) for rank in range(job.count)]


def test_ranks_share_the_cores_under_pocl_too(jobs):
    def compute_units():
        from tilewright.backends.opencl import runtime

        return runtime.find("opencl:pocl").max_compute_units

    assert sum(jobs("mpi", 2).run(compute_units)) <= max(cores.usable_cores(), 2)


def test_ranks_that_share_cores_are_not_left_on_openmps_first_place():
    script = """if True:
        import ctypes, os
        cores = os.sched_getaffinity(0)
        ctypes.CDLL("libgomp.so.1")
        from tilewright import distributed
        assert os.sched_getaffinity(0) == cores
    """
    done = run_command("mpi", 2, [sys.executable, "-c", script], OMP_PROC_BIND="true")
    assert done.returncode == 0, done.stderr
