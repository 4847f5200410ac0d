import tracemalloc
from unittest import mock

import numpy as np
import pytest

import tilewright as tw
from tilewright import distributed
from tilewright.distributed import transfers
from tilewright.distributed.products import local, rooted, schedule, shares
from tilewright.distributed.products.space import Operand, Space

# Arithmetic so slow, and pieces so thin, that the smallest product is shared out in many.
EAGER = shares.Costs(root_rate=1e3, worker_rate=1e3, link=1e5, latency=0, thinnest=3)
SHAPES = [
    ((37, 41), (41, 43)),
    ((3, 90), (90, 4)),
    ((70, 2), (2, 60)),
    ((2, 30), (30, 80)),
    ((90, 30), (30, 2)),
    ((40, 50), (50,)),
    ((50,), (50, 40)),
    ((50,), (50,)),
    ((1, 1), (1, 1)),
    ((5, 0), (0, 6)),
    ((0, 4), (4, 6)),
    ((9, 4, 12), (12, 5)),
    ((1, 14, 12), (3, 12, 5)),
    ((2, 1, 6, 7), (5, 7, 3)),
    ((7,), (6, 7, 8)),
]


def whole_numbers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape[::-1]).astype(dtype).T


def from_the_root(a, b):
    with mock.patch.object(rooted, "Costs", return_value=EAGER):
        c = rooted.multiply(distributed.world, *((a, b) if distributed.rank == 0 else (None, None)))
    assert (c is None) == (distributed.rank > 0)
    return c


def resident(a, b):
    c = distributed.scatter(a) @ distributed.scatter(b)
    return c.gather() if c.ndim else c


def assert_same_as_numpy(product, a, b):
    if (c := product(a, b)) is not None:
        np.testing.assert_array_equal(c, a @ b, strict=True)


def space_of(a, b, dtype="f4"):
    return Space.of(Operand(a, np.dtype(dtype)), Operand(b, np.dtype(dtype)))


@pytest.fixture(params=[from_the_root, resident])
def product(request):
    return request.param


def test_any_shape_gives_numpys_product(job, product):
    def compare():
        random = np.random.default_rng(distributed.size)
        drawn = [((m, k), (k, n)) for m, k, n in random.integers(1, 30, (6, 3)).tolist()]
        for left, right in SHAPES + drawn:
            # Long doubles need no kernel, which every rank would have to compile for every shape.
            assert_same_as_numpy(product, whole_numbers(left, "g"), whole_numbers(right, "g", 1))

    job.run(compare)


def test_other_dtypes_are_exact_and_float16_is_rounded_once(jobs, product):
    def compare():
        random = np.random.default_rng(0)
        for left, right in [((30, 40), (40, 30)), ((30, 200), (200,))]:
            assert_same_as_numpy(product, *(random.integers(0, 2**62, shape) for shape in (left, right)))
            assert_same_as_numpy(product, *(random.random(shape) < 0.1 for shape in (left, right)))
            assert_same_as_numpy(product, whole_numbers(left, "i1"), whole_numbers(right, ">f8"))
            assert_same_as_numpy(product, whole_numbers(left, "c16") * 1j, whole_numbers(right, "f8"))
            # Partial sums pass float16's greatest number, and then cancel.
            a, b = np.full(left, 250, "f2"), np.full(right, 250, "f2")
            b[len(b) // 2 :] *= -1
            assert_same_as_numpy(product, a, b)

    jobs("mpi", 2).run(compare)


def test_a_large_product_is_shared_and_a_small_one_stays_on_the_root(jobs, transport):
    def multiply(n):
        a, b = np.random.default_rng(0).standard_normal((2, n, n)) if distributed.rank == 0 else (None, None)
        with tw.config(threads=1), mock.patch.object(transfers, "receive", wraps=transfers.receive) as receive:
            c = distributed.matmul(a, b)
        assert tw.verify(a, b, c) if distributed.rank == 0 else c is None
        return sum(call.args[1].nbytes for call in receive.call_args_list) > 8 * n * n

    assert jobs(transport, 2).run(multiply, 1100)[1]
    assert not jobs(transport, 2).run(multiply, 100)[1]


def test_the_root_sends_no_element_twice(jobs, transport):
    def sent():
        a, before = whole_numbers((120, 120), "g"), transfers.traffic.sent
        assert_same_as_numpy(from_the_root, a, a)
        return (transfers.traffic.sent - before) / a.nbytes

    assert 1 < jobs(transport, 4).run(sent)[0] < 2


@pytest.mark.parametrize("ranks", [2, 3, 7, 64, 1024])
def test_a_plan_covers_the_result_once_and_favours_the_root(ranks):
    plan = shares.plan(space_of((60_000, 50_000), (50_000, 40_000)), ranks, shares.Costs(3e11, 3e11, 5e9))
    assert min(ranks, 64) <= len(plan.boxes) <= ranks
    assert plan.shares[0] > np.mean(plan.shares[1:])
    assert sum(plan.shares) == pytest.approx(1)
    assert f"{plan.shares[0]:.1%}" in str(plan)


def test_a_slower_link_leaves_more_to_the_root():
    space = space_of((4096, 4096), (4096, 4096))
    kept = [shares.plan(space, 4, shares.Costs(3e11, 3e11, link)).shares[0] for link in (1e10, 5e8, 1e7)]
    assert kept[0] < kept[1] < kept[2] == 1


@pytest.mark.parametrize("ranks", [4, 64])
def test_no_two_ranks_need_one_panel_at_once(ranks):
    plan = schedule.plan(space_of((4096, 4096), (4096, 4096)), ranks)
    for step in range(len(plan.panels)):
        for face in (plan.space.a, plan.space.b):
            assert len({face.shadow(plan.box(rank, step)) for rank in range(ranks)}) == ranks


def test_a_matrix_stays_in_place_to_multiply_a_vector(jobs):
    def sent():
        a, x = distributed.zeros((600, 600)), distributed.zeros(600)
        before = transfers.traffic.sent
        a @ x, x @ a
        return (transfers.traffic.sent - before) / a.local.nbytes

    assert max(jobs("mpi", 4).run(sent)) < 0.05


@pytest.mark.parametrize(("transport", "count"), [("mpi", 2), ("shmem", 2), ("mpi", 4)])
def test_a_rank_needs_at_most_half_as_much_again_as_its_share(jobs, transport, count):
    def peak(m, k, n, dtype):
        a, b = (distributed.scatter(whole_numbers(shape, dtype)) for shape in ((m, k), (k, n)))
        a @ b  # compiles
        tracemalloc.start()
        try:
            c = a @ b
            most = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert (whole := c.gather()) is None or tw.verify(
            whole_numbers((m, k), dtype), whole_numbers((k, n), dtype), whole
        )
        operands = a.local.nbytes + b.local.nbytes
        return (operands + most) / (operands + c.local.nbytes)

    cases = [(700, 700, 700, "f8"), (200, 2000, 300, "f8")] + [(900, 200, 900, "i8")] * (count == 2)
    for case in cases:
        assert max(jobs(transport, count).run(peak, *case)) <= 1.5


def test_every_spelling_multiplies_distributed_arrays(jobs):
    def compare():
        a = whole_numbers((9, 9), "g")
        spread = distributed.scatter(a)
        for c in (tw.matmul(spread, spread), distributed.matmul(spread, spread)):
            assert np.array_equal(c.local, (a @ a)[c.slices])

    jobs("mpi", 2).run(compare)


def test_each_part_of_a_users_communicator_multiplies_on_its_own(jobs):
    def compare():
        from mpi4py import MPI

        half = MPI.COMM_WORLD.Split(distributed.rank % 2)
        a = whole_numbers((9, 9), "g", distributed.rank % 2)
        spread = distributed.scatter(a, comm=half)
        for c in (distributed.matmul(a, a, comm=half), (spread @ spread).gather()):
            assert np.array_equal(c, a @ a) if half.rank == 0 else c is None
        with pytest.raises(ValueError, match="same communicator"):
            spread @ distributed.scatter(a)

    jobs("mpi", 4).run(compare)


def zeros(*shape):
    return distributed.zeros(shape)


def failing_on_the_last_rank(product):
    with pytest.MonkeyPatch.context() as patch:
        if distributed.rank == distributed.size - 1:
            patch.setattr(local, "multiply", lambda *_: 1 / 0)
        product(np.ones((30, 30), "g"), np.ones((30, 30), "g"))


def with_link(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_LINK_GBITS", text)
        distributed.matmul([1], [1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: distributed.matmul(np.ones((2, 3)), np.ones((4, 5))), "A has 3 columns, but B has 4 rows"),
        (lambda: distributed.matmul(None, None), "rank 0 must pass an array"),
        (lambda: zeros(2, 3) @ zeros(4, 5), "A has 3 columns, but B has 4 rows"),
        (lambda: np.ones((3, 3)) @ zeros(3, 3), "one is ndarray: scatter it first"),
        (lambda: zeros(3, 3) @ [zeros(3, 3), None][distributed.rank == 1], "one is NoneType"),
        (lambda: zeros(3, 3) @ [zeros(3, 3), zeros(3, 4)][distributed.rank == 1], r"B is \(3, 3\) float64 on rank 0"),
        (lambda: tw.matmul(zeros(3, 3), zeros(3, 3), out=zeros(3, 3)), "take no out"),
        (lambda: tw.gemm(zeros(3, 3), zeros(3, 3)), "gemm does not take distributed arrays"),
        (lambda: with_link("fast"), "TILEWRIGHT_LINK_GBITS must be a positive number"),
        (lambda: failing_on_the_last_rank(from_the_root), "division by zero"),
        (lambda: failing_on_the_last_rank(resident), "division by zero"),
    ],
)
def test_an_error_is_the_same_on_every_rank_and_the_job_goes_on(jobs, transport, call, message):
    def attempt():
        with pytest.raises(Exception, match=message) as raised:
            call()
        assert_same_as_numpy(resident, np.eye(5, dtype="g"), np.eye(5, dtype="g"))
        return str(raised.value)

    assert len(set(jobs(transport, 3).run(attempt))) == 1
