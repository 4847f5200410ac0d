"""NumPy's and MATLAB's files."""

import io
import struct
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

from tilewright import files


def read(path):
    return files.inspect(str(path)).load()


def test_npy_is_mapped_not_copied(tmp_path):
    np.save(tmp_path / "m.npy", np.ones((1000, 1000)))
    tracemalloc.start()
    total = read(tmp_path / "m.npy").sum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (total, peak < 10**6) == (10**6, True)


@pytest.mark.parametrize("array", [np.array([{}]), np.array(["1"]), np.zeros(1, "i4,i4"), np.zeros(1, "m8[s]")])
def test_npy_must_hold_numbers_and_never_pickles(tmp_path, array):
    np.save(tmp_path / "m.npy", array)
    with pytest.raises(ValueError, match="numbers"):
        read(tmp_path / "m.npy")


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat"])
def test_a_file_cut_short_anywhere_is_refused(tmp_path, suffix):
    path = tmp_path / f"m{suffix}"
    files.write(path, np.ones((2, 3)))
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=rf"m\{suffix}: "):
            read(path)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array([[True, False]]), np.array([[1.0, 0]])),
        (np.array([[1 + 2j]], np.complex64), np.array([[1 + 2j]], np.complex64)),
        (np.array([[2**53 + 1]]), np.array([[2**53 + 1]])),
        (sparse.csc_array([[0, 2j]]), np.array([[0, 2j]])),
        (sparse.csc_array([[False, True]]), np.array([[0, 1.0]])),
    ],
)
def test_the_only_numeric_variable_is_read(tmp_path, value, expected):
    savemat(tmp_path / "m.mat", {"title": "text", "x": value, "options": {"n": 1}}, do_compression=True)
    np.testing.assert_array_equal(read(tmp_path / "m.mat"), expected, strict=True)


def test_strings_and_tables_in_a_saved_workspace_are_passed_over(tmp_path):
    def element(kind, data):
        return struct.pack("II", kind, len(data)) + data + bytes(-len(data) % 8)

    def array(kind, *parts):
        return element(14, element(6, struct.pack("II", kind, 0)) + b"".join(parts))

    handle = array(13, element(5, struct.pack("ii", 6, 1)), element(1, b""), element(6, bytes(24)))
    opaque = [array(17, element(1, x[:3]), element(1, b"MCOS"), element(1, x), handle) for x in (b"string", b"table")]
    savemat(file := io.BytesIO(), {"x": [[1.5, 2]]}, do_compression=True)
    (tmp_path / "m.mat").write_bytes(file.getvalue()[:128] + b"".join(opaque) + file.getvalue()[128:])
    assert read(tmp_path / "m.mat").tolist() == [[1.5, 2]]
    with pytest.raises(ValueError, match="would destroy an object"):
        files.write(tmp_path / "m.mat", np.eye(2))


def test_doubles_that_matlab_stored_as_bytes_are_doubles(tmp_path):
    savemat(file := io.BytesIO(), {"x": np.array([[200]], np.uint8)})
    data = bytearray(file.getvalue())
    data[144] = 6  # the class in the array's flags: mxDOUBLE_CLASS
    (tmp_path / "m.mat").write_bytes(data)
    np.testing.assert_array_equal(read(tmp_path / "m.mat"), np.array([[200.0]]), strict=True)


@pytest.mark.parametrize("version", ["4", "5"])
def test_one_of_several_variables_must_be_named(tmp_path, version):
    savemat(tmp_path / "m.mat", {"A": [[1.0]], "B": [[2.0]]}, format=version)
    assert read(tmp_path / "m.mat:B").tolist() == [[2]]
    with pytest.raises(ValueError, match=r"holds A, B: name one, as in .*m\.mat:A"):
        read(tmp_path / "m.mat")
    with pytest.raises(ValueError, match="called C; the file holds A, B"):
        read(tmp_path / "m.mat:C")


def test_matlab_pages_are_not_taken_for_a_numpy_stack(tmp_path):
    savemat(tmp_path / "m.mat", {"x": np.ones((2, 2, 2))})
    with pytest.raises(ValueError, match="x has 3 dimensions"):
        read(tmp_path / "m.mat")


def test_version_7_3_is_refused_with_the_way_out(tmp_path):
    (tmp_path / "m.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(384) + b"\x89HDF")
    with pytest.raises(ValueError, match=r"7\.3.*-v7"):
        read(tmp_path / "m.mat")
    with pytest.raises(ValueError, match="would destroy"):
        files.write(tmp_path / "m.mat", np.eye(2))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_array_in_an_npz_file_needs_its_name_only_beside_others(tmp_path, save):
    stack = np.arange(12, dtype="f4").reshape(2, 3, 2).T
    save(tmp_path / "m.npz", stack, title="text", pickled=np.array([{}]))
    np.testing.assert_array_equal(read(tmp_path / "m.npz"), stack, strict=True)
    save(tmp_path / "m.npz", A=[[1]], B=[[2]])
    assert read(tmp_path / "m.npz:B").tolist() == [[2]]
    with pytest.raises(ValueError, match="holds A, B: name one"):
        read(tmp_path / "m.npz")


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.coo_matrix])
def test_a_sparse_matrix_in_an_npz_file_is_made_dense(tmp_path, kind, format):
    dense = np.array([[0, 2**53 + 1, 0], [3, 0, 0]])
    sparse.save_npz(tmp_path / "m.npz", kind(dense).asformat(format))
    stored = files.inspect(str(tmp_path / "m.npz"))
    assert (stored.shape, stored.dtype) == (dense.shape, dense.dtype)
    np.testing.assert_array_equal(stored.load(), dense, strict=True)


def test_a_sparse_index_outside_the_matrix_is_refused(tmp_path):
    np.savez(tmp_path / "m.npz", format=b"csr", shape=(1, 2), data=[1.0], indices=[10**9], indptr=[0, 1])
    with pytest.raises(ValueError, match="damaged"):
        read(tmp_path / "m.npz")
