import numpy as np
import pytest

from tilewright import distributed

SHAPES = [(7,), (1,), (0, 3), (1, 1), (2, 50), (37, 41), (5, 6, 7), (3, 2, 2, 2)]


def test_gather_returns_what_was_scattered(job):
    def round_trips():
        for shape, dtype in zip(SHAPES, ["f8", "?", "f4", "i1", "c16", ">f4", "u8", "f2"], strict=True):
            whole = (np.random.default_rng(1).random(shape[::-1]) * 99).astype(dtype).T[::-1]
            array = distributed.scatter(whole if distributed.rank == 0 else None)
            assert (array.shape, array.dtype) == (shape, whole.dtype)
            assert np.array_equal(array.local, whole[array.slices])
            assert not np.shares_memory(array.local, whole)
            gathered = array.gather()
            assert np.array_equal(gathered, whole) if distributed.rank == 0 else gathered is None

    job.run(round_trips)


def test_fromfunction_gives_numpys_array_and_zeros_lines_up_with_it(job):
    def compare():
        for shape in SHAPES:
            for function in (lambda *axes: sum(10**n * x for n, x in enumerate(axes)), lambda i, *others: i):
                array, blank = distributed.fromfunction(function, shape, dtype=int), distributed.zeros(shape, "f4")
                assert np.array_equal(array.local, np.fromfunction(function, shape, dtype=int)[array.slices])
                assert (blank.slices, blank.dtype, blank.local.any()) == (array.slices, "f4", False)
                array.local += 1

    job.run(compare)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: distributed.zeros((4, 4 + distributed.rank)),
            r"the shape is \(4, 4\) on rank 0, but \(4, 5\) on rank 1",
        ),
        (lambda: distributed.zeros(4, "df"[distributed.rank == 2]), "float64 on rank 0, but float32 on rank 2"),
        (lambda: distributed.zeros(1 - distributed.rank), "no negative length"),
        (lambda: distributed.zeros((2**30, 2**29)), "Unable to allocate"),
        (lambda: distributed.scatter(None), "rank 0 must pass an array"),
        (lambda: distributed.scatter(["a"]), "only numbers"),
        (lambda: distributed.scatter(3.0), "at least one axis"),
        (lambda: distributed.fromfunction(lambda i: 1 / (distributed.rank - 1), 9), "division by zero"),
        (lambda: np.sum(distributed.zeros(3)), "does not support ufuncs"),
        (lambda: np.asarray(distributed.zeros(3)), "use its gather"),
    ],
)
def test_bad_arguments_raise_the_same_error_everywhere(jobs, transport, call, message):
    def attempt():
        with pytest.raises(Exception, match=message) as raised:
            call()
        return str(raised.value)

    assert len(set(jobs(transport, 3).run(attempt))) == 1


def test_a_copy_has_its_own_memory(jobs):
    def copy_and_clear():
        original = distributed.scatter(np.arange(6))
        copy, original.local = original.copy(), 0
        return copy.gather()

    np.testing.assert_array_equal(jobs("mpi", 2).run(copy_and_clear)[0], np.arange(6), strict=True)
