import numpy as np
import planning
import pytest
from layouts import LAYOUTS, whole

import tilewright as tw
from tilewright.backends.cpu import tuning
from tilewright.backends.cpu.packed.tile_counts import counting_paths
from tilewright.machine.instruction_sets import available


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def uncounted(plan):
    return plan._replace(calls_until_specialised=0)


def launched(*arguments, **keywords):
    """Makes a real product, and returns the plans that ran."""
    with planning.watching() as plans:
        tw.matmul(*arguments, **keywords)
    return plans


@pytest.fixture
def paired(tuned):
    isa = next((isa.name for isa in available() if isa.name in tuning.PAIRED_TILES), None)
    if isa is None:
        pytest.skip("this CPU has no instruction set with a paired kernel")
    tuned(paired={isa: "registers"}, depth=1056, l2_fraction=4, direct_side=0)
    with tw.config(isa=isa):
        yield


def test_the_plan_is_the_one_that_is_launched():
    rng, seen = np.random.default_rng(8), set()
    stacks = [((), ()), ((), ()), ((3,), ()), ((2, 1), (3,)), ((2,), (2,))]
    for _ in range(40):
        m, k, n = map(int, rng.choice([1, 3, 20, 70, 300], 3))
        left, right = stacks[rng.integers(len(stacks))]
        shapes = (*left, m, k) if rng.random() < 0.85 else (k,), (*right, k, n) if rng.random() < 0.85 else (k,)
        a, b = (LAYOUTS[rng.choice(list(LAYOUTS))](whole(*s, dtype=rng.choice(["f", "f", "h"]))) for s in shapes)
        b = a.mT if a.ndim > 1 and rng.random() < 0.15 else b
        out = LAYOUTS[rng.choice(list(LAYOUTS))](np.zeros(np.shape(a @ b), "f")) if rng.random() < 0.4 else None
        with tw.config(threads=int(rng.integers(1, 4))):
            plans, found = launched(a, b, out, dtype="f"), tw.explain(a, b, out, dtype="f")
        assert list(map(uncounted, found.plans)) == list(map(uncounted, plans))
        assert (found.algorithm == "tiny") == (not plans)
        assert str(found)
        seen.add(found.algorithm)
    assert {"tiny", "direct"} < seen


def test_a_general_kernel_is_reported_until_the_fitted_one_takes_over(plans):
    a, b = normal(20_000, 3, 3), normal(20_000, 3, 3)
    cold = tw.explain(a, b)
    assert cold.algorithm == "direct"
    calls = cold.plans[0].calls_until_specialised
    assert f"after {calls - 1} more calls" in cold.notes[-1]
    for _ in range(calls):
        tw.matmul(a, b)
    hot = tw.explain(a, b)
    assert list(map(uncounted, (*cold.plans, *hot.plans))) == list(map(uncounted, plans))
    assert not hot.notes


def spoilt(value, where=(slice(None), 5)):
    x = normal(256, 256, seed=1)
    x[where] = value
    return x


@pytest.mark.parametrize(
    ("b", "reason"),
    [
        (np.round(normal(256, 256) * 100), "whole numbers"),
        (normal(256, 256) * (normal(256, 256, seed=2) > 1), "many zeros"),
        (np.exp(4 * normal(256, 256)), "widely spread"),
        (spoilt(np.nan, (7, 7)), "NaNs"),
        (spoilt(1e-30, (7, 7)), "underflow"),
        (spoilt(0), "a line of zeros"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.usefixtures("paired")
def test_the_guards_share_is_the_real_one_and_its_reason_is_named(b, reason, unsurveyed):
    unsurveyed(long=0)
    a = normal(256, 256, seed=3)
    for operands, name in (((a, b), "b"), ((b.T.copy(), a), "a")):
        with counting_paths() as paths:
            tw.matmul(*operands)
        guard = tw.explain(*operands).guard
        assert guard.share == paths["paired"] < 1
        commonest = max(guard.refused, key=guard.refused.get)
        assert reason in commonest
        assert commonest.endswith(f" in {name}")


@pytest.mark.usefixtures("paired")
def test_objections_to_a_pair_of_panels_are_named():
    a, b = normal(256, 256), normal(256, 256, seed=1)
    assert tw.explain(a, b).guard.share > 0.8
    assert "whole numbers" in str(tw.explain(a, np.rint(b * 100)))
    assert "transpose times a power of two" in str(tw.explain(a, a.T / 2))
    assert "repeat their values" in str(tw.explain(np.sign(a) * 0.3, np.sign(b) * 0.7))
    assert "out of reach" in str(tw.explain(np.maximum(a + 1, 0) ** 1.2, np.maximum(b + 1, 0) ** 1.2))
    with tw.config(arithmetic="classical"):
        found = tw.explain(a, b)
    assert found.guard is None
    assert any("guarded" in line for line in found.advice)


def test_strassen_is_reported_only_if_it_runs(tuned):
    tuned(strassen_side=1, leaf_cost=0, memory_cost=0, direct_side=0)
    a, b = normal(129, 131), normal(131, 133)
    with tw.config(arithmetic="fast"):
        assert tw.explain(a, b).algorithm.startswith("Strassen")
        assert tw.explain(a, b).plans[0] == launched(a, b)[0]
        a[0, 0] = np.nan
        assert "not finite" in tw.explain(a, b).why
        assert tw.explain(a, b).plans == launched(a, b)[-1:]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_output_stays_as_it_was(layout):
    a, out = LAYOUTS[layout](normal(20, 20)), LAYOUTS[layout](normal(20, 20, seed=1))
    tw.explain(a, a, out), tw.explain(a, a, out=(a,))
    np.testing.assert_array_equal([a, out], [normal(20, 20), normal(20, 20, seed=1)])


def test_numpys_copies_are_listed():
    a = normal(20, 20)

    def copies(*arguments):
        return [(copy.kind, copy.bytes) for copy in tw.explain(*arguments).copies if copy.kind in ("cast", "overlap")]

    assert copies(a, a) == copies(a, a, a.copy()) == []
    assert copies(a, a.astype("h")) == copies(LAYOUTS["byte-swapped"](a), a) == [("cast", a.nbytes)]
    assert copies(a, a, a.astype("d")) == [("cast", a.nbytes)]
    assert copies(a, a, a) == [("overlap", a.nbytes)]


def test_it_says_what_bounds_a_product():
    a = normal(300, 300)
    found = [tw.explain(*operands).bound for operands in ((a, a), (a, a[0]), (a[:3, :3], a[:3, :3]))]
    assert [bound.limit for bound in found] == ["compute", "memory", "overhead"]
    assert found[0][:2] == (2 * 300**3, 3 * a.nbytes)


@pytest.mark.parametrize("dtype", ["g", "O"])
def test_some_dtypes_stay_with_numpy(dtype):
    a, out = whole(3, 3, dtype=dtype), np.zeros((3, 3), dtype)
    found = tw.explain(a, a, out)
    assert found.algorithm == "NumPy's own loop"
    assert not out.any()
    with pytest.raises(ValueError, match="generates no code"):
        found.code()


def test_it_shows_the_kernels_code():
    found = tw.explain(normal(3, 3), normal(3, 3))
    assert "multiply_rows" in found.code()
    assert f"<{found.lanes} x float>" in found.code("llvm")
    with pytest.raises(ValueError, match="assembly or llvm, not 'triton'"):
        found.code("triton")


@pytest.mark.parametrize(
    "arguments",
    [
        (np.ones((2, 3)), np.ones((2, 3))),
        (np.ones(2), 3),
        (np.array(["a"]), np.array(["b"])),
        (np.eye(2), np.eye(2), np.ones((3, 3))),
        (np.eye(2), np.eye(2), np.ones((2, 2), int)),
        (np.eye(2), np.eye(2), np.broadcast_to(1.0, (2, 2))),
        (np.eye(2), np.eye(2), [[0, 0], [0, 0]]),
    ],
)
def test_bad_arguments_raise_what_matmul_does(arguments):
    with pytest.raises((TypeError, ValueError)) as real:
        tw.matmul(*arguments)
    with pytest.raises(real.type) as ours:
        tw.explain(*arguments)
    assert str(ours.value) == str(real.value)


def test_the_package_loads_at_the_first_call(python):
    assert python("import sys; print(sum('tilewright.explanation.' in name for name in sys.modules))") == "0"
