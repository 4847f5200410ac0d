"""Output reads back exactly, and appears whole or not at all."""

import resource
import tracemalloc

import numpy as np
import pytest

from tilewright import files


@pytest.mark.parametrize("suffix", files.FORMATS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128", "int64"])
def test_any_bits_read_back_exactly(tmp_path, suffix, dtype):
    rng = np.random.default_rng(0)
    path = tmp_path / f"m{suffix}"
    for rows, columns in [(1, 1), (1, 7), (7, 1), (30, 20)]:
        array = np.frombuffer(rng.bytes(rows * columns * np.dtype(dtype).itemsize), dtype).reshape(rows, columns)
        with np.errstate(invalid="ignore"):  # signalling NaNs
            files.write(path, array)
            back = files.inspect(str(path)).load()
            assert (back.shape, back.dtype.kind) == (array.shape, array.dtype.kind)
            np.testing.assert_array_equal(back, array)


@pytest.mark.parametrize("suffix", files.FORMATS)
def test_special_values_read_back(tmp_path, suffix):
    array = np.array([[np.nan, np.inf], [-np.inf, -0.0], [5e-324, 1e16 + 2], [1.234, 1.2345678901234567e19]])
    files.write(tmp_path / f"m{suffix}", array)
    assert repr(files.inspect(f"{tmp_path}/m{suffix}").load().tolist()) == repr(array.tolist())


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".txt"])
@pytest.mark.parametrize("columns", [1, 2, 70000])
def test_a_first_row_that_counts_from_zero_reads_back(tmp_path, suffix, columns):
    array, path = np.arange(2 * columns).reshape(2, columns), tmp_path / f"m{suffix}"
    files.write(path, array)
    np.testing.assert_array_equal(files.inspect(str(path)).load(), array, strict=True)
    np.testing.assert_array_equal(np.loadtxt(path, int, delimiter="," if suffix == ".csv" else None, ndmin=2), array)


def test_one_long_row_of_text_takes_no_more_memory_than_is_declared(tmp_path):
    row, path = np.full((1, 300000), 1.5), tmp_path / "m.txt"
    tracemalloc.start()
    files.write(path, row)
    writing = tracemalloc.get_traced_memory()[1]
    tracemalloc.reset_peak()
    stored = files.inspect(str(path))
    stored.load()
    reading = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert writing < 10**7
    assert reading < stored.memory


def test_a_vector_is_a_column_in_text(tmp_path):
    files.write(tmp_path / "v.csv", np.array([1, 2]))
    assert (tmp_path / "v.csv").read_text() == "1\n2\n"


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mtx", ".mat", ".csv"])
@pytest.mark.parametrize("n", [10, 300])
def test_a_failed_write_leaves_the_old_file(tmp_path, suffix, n):
    path = tmp_path / f"m{suffix}"
    files.write(path, np.eye(2))
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        with pytest.raises(OSError, match=rf"m\{suffix}: File too large"):
            files.write(path, np.full((n, n), np.pi))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (old, [path])


def test_links_and_permissions_survive(tmp_path):
    target, link = tmp_path / "target.csv", tmp_path / "link.csv"
    target.touch()
    target.chmod(0o640)
    link.symlink_to(target)
    files.write(link, np.array([[7]]))
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "7\n", 0o640)


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("m.xlsx", (2, 2), "unknown format"),
        ("absent/m.npy", (2, 2), "no folder"),
        ("m.csv", (2, 2, 2), "only .npy"),
        ("m.csv", (0, 2), "only .npy"),
        ("m.mat", (20000, 20000), "too large"),
    ],
)
def test_an_impossible_output_is_refused_in_advance(tmp_path, name, shape, cause):
    with pytest.raises((ValueError, OSError), match=cause):
        files.check_writable(tmp_path / name, shape, np.dtype(float))
