import os
import resource
import signal

import numpy as np
import pytest

from tilewright import distributed

ARRAYS = [
    np.arange(7.0),
    np.zeros((0, 3), "f4"),
    np.ones((1, 1), bool),
    np.arange(100).reshape(2, 50) * 1j,
    np.arange(37 * 41, dtype=">f4").reshape(37, 41),
    np.arange(5 * 6 * 7, dtype="i2").reshape(5, 6, 7).T,
]


def test_files_pass_between_numpy_and_the_ranks(job, tmp_path):
    def copy_each():
        for number, expected in enumerate(ARRAYS):
            array = distributed.load(tmp_path / f"{number}.npy")
            assert np.array_equal(array.local, expected[array.slices])
            array.local = array.local == 0
            array.save(tmp_path / f"{number}.npy")

    for number, array in enumerate(ARRAYS):
        np.save(tmp_path / f"{number}.npy", array)
    job.run(copy_each)
    for number, array in enumerate(ARRAYS):
        saved = np.load(tmp_path / f"{number}.npy")
        assert np.array_equal(saved, array == 0)
        assert saved.dtype == array.dtype.newbyteorder("=")
    assert len(list(tmp_path.iterdir())) == len(ARRAYS)


@pytest.mark.parametrize("culprit", [0, 2])
def test_a_save_that_fails_on_one_rank_leaves_the_old_file(jobs, transport, tmp_path, culprit):
    def save_without_room():
        array, limits = distributed.zeros((90, 90)), resource.getrlimit(resource.RLIMIT_FSIZE)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        if distributed.rank == culprit:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            with pytest.raises(OSError, match=r"old\.npy: File too large"):
                array.save(tmp_path / "old.npy")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    np.save(tmp_path / "old.npy", [1, 2])
    jobs(transport, 3).run(save_without_room)
    assert os.listdir(tmp_path) == ["old.npy"]
    assert np.load(tmp_path / "old.npy").tolist() == [1, 2]


def test_a_bad_file_or_path_is_the_same_error_on_every_rank(jobs, transport, tmp_path):
    def attempt():
        for name, kind, message in [
            ("missing.npy", FileNotFoundError, "missing.npy: No such file"),
            ("short.npy", ValueError, "short.npy: not a complete .npy file"),
            ("pickled.npy", ValueError, "pickled.npy: not a complete .npy file"),
        ]:
            with pytest.raises(kind, match=message):
                distributed.load(tmp_path / name)
        with pytest.raises(ValueError, match=r"0\.npy.* on rank 0, but .*1\.npy"):
            distributed.zeros(5).save(tmp_path / f"{distributed.rank}.npy")
        with pytest.raises(OSError, match="there is no folder"):
            distributed.zeros(5).save(tmp_path / "nowhere" / "x.npy")

    np.save(tmp_path / "short.npy", np.ones(99))
    os.truncate(tmp_path / "short.npy", 500)
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    jobs(transport, 2).run(attempt)
