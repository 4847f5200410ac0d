import pytest

from tilewright.backends.cuda import plan

H100 = (9, 0)


@pytest.fixture(autouse=True)
def only_the_h100_is_proven(monkeypatch):
    monkeypatch.setattr(plan, "PROVEN", {H100})
    monkeypatch.setattr(plan, "plan", plan.plan.__wrapped__)


@pytest.mark.parametrize("arithmetic", ["guarded", "fast"])
def test_large_float32_products_are_split_on_a_proven_gpu(arithmetic):
    assert plan.plan(4096, 4096, 4096, "float32", arithmetic, H100).tiling == plan.TILINGS[H100]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ((8192, 8192, 8192, "float32", "classical", H100), "classical"),
        ((8192, 8192, 8192, "float64", "guarded", H100), "not float64"),
        ((8192, 8192, 8192, "float32", "guarded", (8, 0)), "unproven on compute capability 8.0"),
        ((8192, 8192, 8192, "float32", "guarded", (12, 0)), "unproven"),
        ((10**5, 10**5, 64, "float32", "guarded", H100), "k is outside"),
        ((8192, 8192, 10**6, "float32", "guarded", H100), "k is outside"),
        ((1024, 1024, 1024, "float32", "guarded", H100), "too small"),
        ((10**6, 64, 8192, "float32", "guarded", H100), "too thin"),
    ],
)
def test_everything_else_goes_to_cublas_with_a_reason(arguments, reason):
    chosen = plan.plan(*arguments)
    assert chosen.tiling is None
    assert reason in chosen.reason
