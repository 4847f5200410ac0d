"""The paired kernel and its guard, forced in every form that this CPU can execute."""

import families
import numpy as np
import pytest
from borderline import BORDERLINE
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from tilewright.backends.cpu import tuning
from tilewright.backends.cpu.packed import guard
from tilewright.backends.cpu.packed.tile_counts import counting_paths
from tilewright.backends.cpu.tiles import Tile
from tilewright.machine.instruction_sets import INSTRUCTION_SETS, available

FORMS = [("avx512", "registers"), ("avx512", "embedded"), ("avx2", "registers")]
RUNNABLE = [form for form in FORMS if form[0] in [isa.name for isa in available()]]
SIDE = 128  # the least that is paired
DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def _forcing(form, tuned):
    if form not in RUNNABLE:
        pytest.skip("this CPU lacks the instruction set")
    tuned(paired=dict([form]), depth=1056, l2_fraction=4, direct_side=0)
    with tw.config(isa=form[0], arithmetic="guarded"):
        yield


@pytest.fixture(params=FORMS, ids="-".join)
def every_form(request, tuned, unsurveyed):
    unsurveyed(long=0)
    yield from _forcing(request.param, tuned)


@pytest.fixture
def surveyed(tuned):
    yield from _forcing((RUNNABLE or FORMS)[0], tuned)


@pytest.fixture(params=[0, 1], ids=["short", "long"])
def paired(request, surveyed, unsurveyed):
    """The guard sees every tile, however near its limit the data lie."""
    unsurveyed(long=request.param)


def multiply(a, b):
    """The product, and the share of its tiles that were paired."""
    with counting_paths() as paths:
        c = tw.matmul(a, b)
    return c, paths["paired"]


def classical(a, b):
    with tw.config(arithmetic="classical"):
        return tw.matmul(a, b)


def assert_accurate(a, b):
    with np.errstate(under="ignore"):
        c, share = multiply(a, b)
        ours, numpys = families.largest_ratios(a, b, c, a.dot(b))
    assert families.keeps_promise(ours, numpys), (ours, numpys, share)
    return share


def assert_accurate_in_short_and_long_chunks(cases, unsurveyed):
    """The reference takes most of the time, so both lengths share it."""
    products = []
    with np.errstate(under="ignore"):
        for long in (0, 1):
            unsurveyed(long)
            products.append([tw.matmul(a, b) for a, b in cases])
        for (a, b), in_short, in_long in zip(cases, *products, strict=True):
            *ours, numpys = families.largest_ratios(a, b, in_short, in_long, a.dot(b))
            assert families.keeps_promise(max(ours), numpys), (ours, numpys)


def flags_of(product, a, b):
    raised = []
    with np.errstate(all="call", call=lambda kind, _: raised.append(kind)):
        return product(a, b), sorted(raised)


@DTYPES
@pytest.mark.parametrize("k", [600, 1055, 1500])
@pytest.mark.usefixtures("every_form")
def test_ordinary_data_is_paired_and_accurate(dtype, k):
    for name in ("normal", "uniform"):
        assert assert_accurate(*families.operands(name, dtype, SIDE + 7, SIDE + 31, k)) > 0.9


@pytest.mark.skipif(FORMS[0] not in RUNNABLE, reason="this CPU lacks AVX-512")
@DTYPES
def test_both_operand_forms_give_the_same_bits(dtype, tuned):
    a, b = families.operands("normal", dtype, SIDE, SIDE, 700)
    results = []
    for form in ("registers", "embedded"):
        tuned(paired={"avx512": form})
        with tw.config(isa="avx512"):
            results.append(tw.matmul(a, b))
    assert np.array_equal(*results)
    assert not np.array_equal(results[0], classical(a, b))


@pytest.mark.parametrize(("isa", "form"), FORMS)
@pytest.mark.parametrize("size", [4, 8])
def test_each_form_compiles_to_its_instructions(isa, form, size):
    rows, vectors = tuning.PAIRED_TILES[isa]
    tile = Tile(INSTRUCTION_SETS[isa], size, rows, vectors * INSTRUCTION_SETS[isa].vector_bytes // size)
    code = guard.multiply_guarded.assembly(tile, tile, form)
    assert code.count("vfnmadd231p") >= rows * vectors
    assert any("vsubp" in line and "{1to" in line for line in code.splitlines()) == (form == "embedded")


def test_a_cpu_outside_the_table_runs_classically(tuned):
    tuned(paired=tuning.Core().paired)
    a, b = families.operands("normal", np.float32, SIDE, SIDE, 700)
    c, share = multiply(a, b)
    assert share == 0
    assert np.array_equal(c, classical(a, b))


@pytest.mark.parametrize("name", families.FAMILIES)
@pytest.mark.parametrize(("dtype", "depths"), [(np.float32, (250, 1050, 2100)), (np.float64, (700,))])
@pytest.mark.usefixtures("surveyed")
def test_every_family_keeps_the_promise(name, dtype, depths, unsurveyed):
    cases = [families.operands(name, dtype, SIDE, SIDE, k) for k in depths]
    assert_accurate_in_short_and_long_chunks(cases, unsurveyed)


@pytest.mark.parametrize("family", BORDERLINE)
@pytest.mark.parametrize(("dtype", "k", "tries"), [(np.float32, 250, 30), (np.float32, 1050, 15), (np.float64, 400, 8)])
@pytest.mark.usefixtures("surveyed")
def test_data_just_inside_the_guard_keeps_the_promise(family, dtype, k, tries, unsurveyed):
    rng, strengths = np.random.default_rng(k), np.linspace(0.02, 1, tries)
    cases = [[x.astype(dtype) for x in family(rng, SIDE, SIDE, k, strength)] for strength in strengths]
    assert_accurate_in_short_and_long_chunks(cases, unsurveyed)


@pytest.mark.parametrize("family", [f for f in BORDERLINE if f.__name__.startswith(("thin", "opposite", "heavy"))])
@pytest.mark.usefixtures("surveyed")
def test_the_borderline_families_do_cross_the_guard(family, unsurveyed):
    unsurveyed(long=0)
    rng = np.random.default_rng(0)
    shares = [multiply(*(x.astype("f") for x in family(rng, SIDE, SIDE, 1050, strength)))[1] for strength in (0.02, 1)]
    assert shares == [1, 0]


@pytest.mark.parametrize("name", ["covariance", "rbf", "graded rows", "graded columns", "normal", "large mean"])
@pytest.mark.usefixtures("surveyed")
def test_harmless_real_data_is_mostly_paired(name):
    assert multiply(*families.operands(name, np.float32, 256, 256, 1050))[1] > 0.8


@pytest.mark.usefixtures("surveyed")
def test_data_that_would_have_most_tiles_computed_twice_runs_classically(unsurveyed):
    a, b = families.operands("normal", np.float32, 512, 512, 600)
    b[:, ::20] = 0
    c, share = multiply(a, b)
    assert share == 0
    assert np.array_equal(c, classical(a, b))
    unsurveyed(long=0)
    assert not np.array_equal(tw.matmul(a, b), c)


@pytest.mark.usefixtures("surveyed")
def test_the_survey_of_a_staged_product_is_the_same_for_any_threads():
    """One thread stages this C in two blocks, and two threads in one. Only the first block is worth pairing."""
    a, b = families.operands("normal", np.float32, 2200, 2200, 260)
    b[:, 1200::10] = 0
    results = np.zeros((2200, 2200, 2), np.float32)
    for threads in (1, 2):
        with tw.config(threads=threads):
            tw.matmul(a, b, results[..., threads - 1])
    assert np.array_equal(results[..., 0], results[..., 1])


@DTYPES
@pytest.mark.parametrize(
    "name", ["whole numbers", "halves and quarters", "contrasts", "identity", "disjoint supports", "sparse", "constant"]
)
@pytest.mark.usefixtures("every_form")
def test_rejected_data_gets_the_classical_bits(name, dtype):
    a, b = families.operands(name, dtype, SIDE + 3, SIDE + 5, 500)
    c, share = multiply(a, b)
    assert share == 0
    assert np.array_equal(c, classical(a, b))


@DTYPES
@pytest.mark.parametrize("largest", [1, 1000, 2**20, 2**23])
@pytest.mark.usefixtures("paired")
def test_one_whole_operand_is_enough_to_stay_classical(dtype, largest):
    a, b = families.operands("normal", dtype, SIDE, SIDE, 500)
    for pair in ((np.rint(a * largest), b), (a, np.rint(b * largest))):
        assert np.array_equal(tw.matmul(*pair), classical(*pair))


@DTYPES
@pytest.mark.usefixtures("paired")
def test_structural_zeros_stay_zero_beside_paired_tiles(dtype):
    a, b = families.operands("normal", dtype, SIDE, SIDE, 600)
    a[5, :300], b[300:, 77], a[90] = 0, 0, 0
    c, share = multiply(a, b)
    assert share > 0.5
    assert c[5, 77] == 0
    assert not c[90].any()


@DTYPES
@pytest.mark.usefixtures("every_form")
def test_special_values_and_flags_are_classical(dtype):
    info = np.finfo(dtype)
    for special, scale in [(np.inf, 1), (np.nan, 1), (info.max, 1), (info.max, 1e-6), (info.smallest_subnormal, 1e3)]:
        for operand in (0, 1):
            pair = list(families.operands("normal", dtype, SIDE + 1, SIDE + 1, 500))
            pair[1 - operand] *= scale
            pair[operand][70, 70], pair[1 - operand][(70, 3) if operand == 0 else (3, 70)] = special, 0
            (c, flags), (expected, expected_flags) = flags_of(tw.matmul, *pair), flags_of(classical, *pair)
            touched = np.s_[70] if operand == 0 else np.s_[:, 70]
            assert flags == expected_flags
            assert np.array_equal(c[touched], expected[touched], equal_nan=True)
            assert np.array_equal(np.isfinite(c), np.isfinite(expected))


@pytest.mark.usefixtures("paired")
def test_flags_are_classical_at_any_scale():
    a, b = families.operands("normal", np.float32, SIDE, SIDE, 300)
    shares = []

    @settings(max_examples=150)
    @given(st.integers(-140, 124), st.integers(-140, 124))
    def check(left, right):
        with np.errstate(under="ignore"):
            x, y = np.ldexp(a, left), np.ldexp(b, right)
        (c, share), flags = flags_of(multiply, x, y)
        expected, expected_flags = flags_of(classical, x, y)
        assert flags == expected_flags
        assert np.array_equal(c, expected, equal_nan=True) if share == 0 else tw.verify(x, y, c)
        shares.append(share)

    check()
    assert min(shares) == 0 < max(shares)


@pytest.mark.usefixtures("paired")
def test_bits_depend_on_neither_threads_nor_layout():
    a, b = families.operands("rbf", np.float32, 301, 403, 1300)
    a[17], b[:, 200] = np.nan, 1  # some panels unfit, some pairs rejected, and the rest paired
    expected, share = multiply(a, b)
    assert 0.1 < share < 0.95
    for threads in (1, 2, 3, 7):
        for orders in ("CCC", "FFF", "CFC"):
            with tw.config(threads=threads):
                c = tw.matmul(np.asarray(a, order=orders[0]), np.asarray(b, order=orders[1]), order=orders[2])
            assert np.array_equal(c, expected, equal_nan=True)


@pytest.mark.usefixtures("paired")
def test_random_mixtures_stay_within_the_derived_bound():
    names = st.sampled_from([name for name in families.FAMILIES if not name.startswith(("near ", "huge", "contrasts"))])

    @settings(max_examples=60)
    @given(names, names, st.integers(240, 2400), st.integers(0, 9), st.integers(0, 40))
    def check(left, right, k, seed, extra):
        a = families.operands(left, np.float32, SIDE + extra, SIDE, k, seed)[0]
        b = families.operands(right, np.float32, SIDE, SIDE + extra, k, seed + 1)[1]
        assert_accurate(a, b)

    check()
