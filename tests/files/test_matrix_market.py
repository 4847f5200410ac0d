"""Matrix Market files are read as SciPy reads the good ones, and strictly where SciPy misreads."""

import bz2
import gzip
import itertools

import numpy as np
import pytest
from scipy import io, sparse

from tilewright import files


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "m.mtx").write_bytes(f"%%MatrixMarket matrix {text}".encode())
        return files.inspect(str(tmp_path / "m.mtx"), **options).load()

    return read


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_what_scipy_writes_is_read_back(tmp_path, symmetry):
    rng = np.random.default_rng(0)
    for layout, unit, n in itertools.product([np.asarray, sparse.coo_array], [1, 0.1, 0.1 + 0.3j], [2, 3, 9]):
        x = unit * rng.integers(1, 99, (n, n)) * (rng.random((n, n)) < 0.8)
        matrix = {"general": x[1:], "symmetric": x + x.T, "skew-symmetric": x - x.T, "hermitian": x + x.conj().T}
        io.mmwrite(tmp_path / "m.mtx", layout(matrix[symmetry]), symmetry=symmetry)
        np.testing.assert_array_equal(files.inspect(str(tmp_path / "m.mtx")).load(), matrix[symmetry])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("array real general\n2 1\n1.5D+03\n+2d-1 ", [[1500], [0.2]]),
        ("ARRAY Real General\r\n% é\r\n\r\n1 2\r\n1\r\n% more\r\n2\r\n\r\n", [[1, 2]]),
        ("coordinate pattern symmetric\n2 2 2\n2 1\n2 2\n", [[0, 1], [1, 1]]),
        ("coordinate real symmetric\n2 2 1\n1 2 5\n", [[0, 5], [5, 0]]),
        ("coordinate real general\n1 1 2\n1 1 2\n1 1 3\n", [[5]]),
        ("coordinate real general\n1 2 0\n", [[0, 0]]),
        ("array real general\n0 3\n", []),
        (f"coordinate integer general\n1 1 1\n1 1 {2**63 - 1}\n", [[2**63 - 1]]),
    ],
)
def test_values(read, text, expected):
    assert read(text).tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("array real\n1 1\n1\n", "line 1: expected a banner"),
        ("array pattern general\n1 1\n", "line 1: no matrix can be"),
        ("coordinate real general\n%\n2 2\n", "line 3: expected the size"),
        ("array real symmetric\n2 3\n", "must be square"),
        ("array real general\n2 1\n1\n1,5\n", "line 4: '1,5' is not a number"),
        ("array integer general\n1 1\n1.5\n", "line 3: '1.5' is not a whole number"),
        ("array real general\n1 1\n1 2\n", "line 3: expected 1 values but found 2"),
        ("coordinate real general\n2 2 1\n1 2.5\n", "line 3: expected 3 values but found 2"),
        ("array real symmetric\n2 2\n1\n2\n", "promises 3 entries, but the file has 2"),
        ("array real general\n1 1\n1\n2\n", "promises 1 entries, but the file has more"),
        ("coordinate real general\n2 2 1\n0 1 5\n", r"entry \(0, 1\) is outside"),
        ("coordinate real general\n2 2 1\n1 3 5\n", r"entry \(1, 3\) is outside"),
        ("coordinate real symmetric\n2 2 2\n1 2 5\n2 1 5\n", "both triangles"),
    ],
)
def test_a_fault_is_named(read, text, cause):
    with pytest.raises(ValueError, match=rf"m\.mtx: .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (f"array integer general\n1 1\n{2**63}\n", 2**63),
        (f"array real general\n1 1\n{2**53 + 1}\n", 2**53),
        (f"coordinate integer general\n1 1 2\n1 1 {2**62}\n1 1 {2**62}\n", 2**63),
    ],
)
def test_whole_numbers_are_rounded_only_on_request(read, text, value):
    with pytest.raises(ValueError, match="--dtype float64"):
        read(text)
    assert read(text, may_round=True).tolist() == [[value]]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2)])
def test_a_compressed_file_is_read_unless_cut_short(tmp_path, suffix, module):
    path = tmp_path / f"m.mtx.{suffix}"
    path.write_bytes(module.compress(b"%%MatrixMarket matrix array real general\n1 2\n3\n4\n"))
    assert files.inspect(str(path)).load().tolist() == [[3, 4]]
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(OSError, match=f"damaged {module.__name__}"):
        files.inspect(str(path)).load()


def test_utf_16_is_refused_by_name(tmp_path):
    (tmp_path / "m.mtx").write_text("%%MatrixMarket matrix array real general\n1 1\n3\n", "utf-16")
    with pytest.raises(ValueError, match="UTF-16"):
        files.inspect(str(tmp_path / "m.mtx"))
