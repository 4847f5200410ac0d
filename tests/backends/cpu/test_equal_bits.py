"""Within one product, equal rows and columns give equal bits, and symmetry in the operands is exact in the result."""

import families
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from tilewright.backends.cpu.packed.tile_counts import counting_paths

DTYPES = "efdFD"
SHAPES = [(3, 5), (21, 7), (37, 300), (9, 20000), (300, 20), (75, 75), (203, 700), (150, 2300)]  # lines and depth


@pytest.fixture
def pairing(tuned):
    """Pairs on any x86 CPU."""
    tuned(paired={"avx512": "registers", "avx2": "registers"})


def lines(count, depth, dtype, seed=0):
    """Random rows, among which a few are unfit for pairing, each in its own way."""
    rng = np.random.default_rng([seed, count, depth])
    x = rng.standard_normal((count, depth)) + (1j * rng.standard_normal((count, depth)) if dtype in "FD" else 0)
    if count > 100:
        x[1], x[10], x[19, : depth // 2], x[28], x[37] = 0, np.rint(x[10] * 16) / 16, 0, 0.3, 0.7
    return x.astype(dtype)


def assert_equal_lines_give_equal_bits(a, b, order="C"):
    rng = np.random.default_rng(0)
    rows, columns = (np.r_[:count, rng.integers(0, count, count // 3 + 1)] for count in (len(a), b.shape[1]))
    c = tw.matmul(np.asarray(a[rows], order=order), np.asarray(b[:, columns], order=order), order=order)
    assert c.tobytes("C") == c[np.ix_(rows, columns)].tobytes("C")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("count", "depth"), SHAPES)
@pytest.mark.usefixtures("pairing")
def test_equal_rows_and_equal_columns_give_equal_bits(dtype, count, depth):
    a, b = lines(count, depth, dtype), lines(count, depth, dtype, seed=1).T
    for order in "CF":
        assert_equal_lines_give_equal_bits(a, b, order)
    assert_equal_lines_give_equal_bits(a, b[:, :1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("count", "depth"), SHAPES)
@pytest.mark.usefixtures("pairing")
def test_a_copy_of_the_transpose_gives_exact_symmetry(dtype, count, depth):
    a = lines(count, depth, dtype)
    for factor in (1, -1) if dtype == "e" else (1, -1, 16, 0.5):  # Halving a small float16 would round it.
        for order in "CF":
            c = tw.matmul(a, np.array(a.T * factor, order=order))
            assert np.array_equal(c, c.T)
            c = tw.matmul(a, np.array(a.conj().T * factor, order=order))
            assert np.array_equal(c, c.conj().T)


@pytest.mark.parametrize("dtype", "fdF")
@pytest.mark.usefixtures("pairing")
def test_the_promises_hold_where_paired_and_classical_entries_share_tiles(dtype):
    a = lines(403, 700, dtype)
    a[50] = np.rint(a[50] * 2**21) / 2  # Twice this row is whole, and the row is not.
    with counting_paths() as paths:
        c = tw.matmul(a, a.conj().T.copy())
    if tw.explain(a, a.T).algorithm != "guarded":
        pytest.skip("this CPU lacks the instructions that pair")
    assert 0.5 < paths["paired"] < 1
    assert np.array_equal(c, c.conj().T)
    doubled = tw.matmul(a, 2 * a.T)
    assert np.array_equal(doubled, doubled.T)
    a[::5] = a[201]
    assert len({row.tobytes() for row in tw.matmul(a, a.T)[::5]}) == 1


@pytest.mark.parametrize("long", [0, 1])
@pytest.mark.usefixtures("pairing")
def test_any_data_keeps_both_promises_in_the_guard(unsurveyed, long):
    unsurveyed(long)
    names = st.sampled_from([name for name in families.FAMILIES if not name.startswith(("near ", "huge"))])

    @settings(max_examples=40)
    @given(names, names, st.integers(128, 200), st.integers(240, 1500), st.integers(0, 9))
    def check(usual, rare, side, k, seed):
        a, b = families.operands(usual, np.float32, side, side, k, seed)
        a[:9], b[:, -9:] = families.operands(rare, np.float32, 9, 9, k, seed)
        with np.errstate(under="ignore"):
            assert_equal_lines_give_equal_bits(a, b)
            c = tw.matmul(a, a.T.copy())
        assert np.array_equal(c, c.T)

    check()


@pytest.mark.usefixtures("pairing")
def test_programs_that_rely_on_symmetry_work_under_accelerate():
    from scipy.spatial.distance import squareform

    x, z = lines(512, 512, "d")[50:], lines(200, 900, "D")
    with tw.accelerate():
        u = x / np.linalg.norm(x, axis=1, keepdims=True)
        distances = 1 - u @ u.copy().T
        swapped = x.astype(">f8")
        gram, covariance = swapped.T @ swapped, np.cov(z)
    np.fill_diagonal(distances, 0)
    assert squareform(distances).size == len(x) * (len(x) - 1) // 2
    assert np.array_equal(gram, gram.T)
    assert np.array_equal(covariance, covariance.conj().T)
