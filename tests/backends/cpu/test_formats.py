"""Every dtype, through every method, on every instruction set."""

import re
import types

import families
import numpy as np
import pytest
from planning import planned
from targets import LISTABLE

import tilewright as tw
from tilewright.backends.cpu import kernels as cpu_kernels
from tilewright.backends.cpu.direct import specialised
from tilewright.backends.cpu.formats import FORMATS
from tilewright.backends.cpu.loops import loops
from tilewright.backends.cpu.packing import pack_exact
from tilewright.machine.instruction_sets import INSTRUCTION_SETS, available

CHARACTERS = "?bBhHiIlLefdFD"
SHAPES = [(3, 5, 7), (37, 301, 43), (200, 203, 211), (1, 700, 90), (90, 700, 1), (2, 40_000, 3), (300, 3, 500)]


def full_range(rng, dtype, *shape):
    """Any value of an integer type; for the others, values whose sums are exact."""
    kind = np.dtype(dtype).kind
    if kind in "iu":
        return rng.integers(0, 2**64, shape, "u8").astype(dtype)
    if kind == "b":
        return rng.random(shape) < 0.05
    real, imaginary = rng.integers(-3, 4, (2, *shape))
    return (real + 1j * imaginary if kind == "c" else real).astype(dtype)


def test_long_double_and_object_alone_stay_with_numpy():
    assert {types[0] for types in np.matmul.types} - set(loops("matmul")) == set("gGO")
    assert len(set(loops("matmul").values())) == len(FORMATS)


@pytest.mark.parametrize("dtype", CHARACTERS)
@pytest.mark.usefixtures("isa")
def test_each_dtype_gives_numpys_result(dtype):
    rng = np.random.default_rng(0)
    for index, (m, k, n) in enumerate(SHAPES):
        a, b = full_range(rng, dtype, m, k), full_range(rng, dtype, k, n)
        a, b = (np.asfortranarray(a), b[::-1]) if index % 2 else (a, b)
        with np.errstate(all="raise"):
            c = tw.matmul(a, b)
        assert c.dtype == a.dtype
        assert c.tobytes() == (a @ b + c.dtype.type(0)).tobytes()


@pytest.mark.parametrize("dtype", "?bhileFD")
@pytest.mark.usefixtures("tiny_blocks")
def test_each_format_packs_from_any_layout_into_any_layout(dtype):
    rng = np.random.default_rng(1)
    for layout in (np.ascontiguousarray, np.asfortranarray, lambda x: x.repeat(2, 1)[::-1, ::-2]):
        a, b, out = (layout(full_range(rng, dtype, *shape)) for shape in ((75, 131), (131, 71), (75, 71)))
        assert np.array_equal(tw.matmul(a, b, out), a @ b)


def test_integers_never_pass_through_floats():
    assert tw.matmul(np.array([[2**53 + 1]]), np.array([[1]])) == 2**53 + 1


def test_a_true_is_stored_as_one_however_it_was_stored_or_counted():
    for k in (256, 65_536):
        odd = np.full((70, k), 128, "u1").view(bool)
        assert (tw.matmul(odd, odd.T.copy()).view("u1") == 1).all()
        assert tw.matmul(odd[:1], odd[0]).view("u1") == 1


@pytest.mark.usefixtures("isa")
def test_every_half_survives_and_sums_round_as_numpy_rounds():
    halves = np.arange(2**16, dtype="u2").view("f2")
    partners = np.random.default_rng(2).permutation(halves)
    with np.errstate(all="ignore"):
        assert np.array_equal(tw.matmul(halves[:, None], np.ones((1, 1), "f2"))[:, 0], halves, equal_nan=True)
        for weight in (1, 2**-11, 0.333):
            pairs, weights = np.stack([halves, partners], 1), np.array([1, weight], "f2")
            assert np.array_equal(tw.matmul(pairs, weights), pairs @ weights, equal_nan=True)


@pytest.mark.parametrize("side", [1, 9, 140])
def test_float16_is_summed_in_float32_and_rounded_once(side):
    a = np.ones((side, 6000), "f2")
    a[:, 0], a[:, -1] = 60_000, -60_000  # a half could not hold the sums in between
    assert (tw.matmul(a, np.ones((6000, side), "f2")) == np.float16(5998)).all()


@pytest.mark.usefixtures("isa")
def test_float16_overflow_is_reported():
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
        tw.matmul(np.full((2, 2), 300, "f2"), np.full((2, 2), 300, "f2"))


@pytest.mark.parametrize("shape", [(5, 60, 5), (40, 900, 2), (150, 500, 150)])
def test_a_small_component_keeps_its_own_accuracy(shape):
    m, k, n = shape
    (a, b), (x, y) = (families.operands("normal", np.float32, m, n, k, seed) for seed in (0, 1))
    x, y = x * np.float32(1e-6), y * np.float32(1e-6)
    c = tw.matmul(a + 1j * x, b + 1j * y)
    assert families.largest_ratios(np.hstack([a, -x]), np.vstack([b, y]), c.real)[0] < 3
    assert families.largest_ratios(np.hstack([a, x]), np.vstack([y, b]), c.imag)[0] < 3


def test_the_diagonal_of_a_gram_matrix_is_real_within_the_bound():
    x, y = families.operands("normal", np.float32, 200, 200, 200)
    z = x + 1j * y
    diagonal = tw.matmul(z, z.conj().T).diagonal()
    assert (abs(diagonal.imag) <= 3 * np.finfo("f").eps * 2 * (abs(x) * abs(y)).sum(1)).all()


@pytest.mark.parametrize("name", sorted(LISTABLE - {isa.name for isa in available()}))
def test_every_method_compiles_for_the_instruction_sets_that_this_cpu_lacks(name, monkeypatch):
    isa, kernels, listings = INSTRUCTION_SETS[name], set(), []

    def list_instead(variant):
        """Code for another architecture cannot be loaded."""
        if getattr(variant[1], "isa", None) != isa:
            return load(variant)
        listings.append(variant[0].assembly(*variant[1:]))
        monkeypatch.setitem(cpu_kernels._origins, len(listings), variant)
        return len(listings)

    load = cpu_kernels.load
    monkeypatch.setattr(cpu_kernels, "load", list_instead)
    monkeypatch.setattr(cpu_kernels._table, "put", lambda key, address: None)
    monkeypatch.setattr(
        specialised, "pack_exact", types.SimpleNamespace(address=lambda *variant: list_instead((pack_exact, *variant)))
    )
    for format in FORMATS:
        for count, m, k, n in ((1, 512, 512, 512), (1, 3, 5000, 900), (1, 900, 900, 1), (999, 2, 2, 2)):
            chosen = planned(format, m, k, n, count, hot=True, core="unknown", instruction_sets=(isa,))
            kernels.add(type(chosen.kernel).__name__)
    assert kernels == {"Tile", "DirectKernel", "StackKernel"}
    assert len(listings) > 4 * len(FORMATS)
    assert not any(re.search(r"__(trunc|extend|mul)", text) for text in listings)  # helpers that nothing would provide
