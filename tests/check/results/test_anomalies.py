"""Speeds that a sound machine does not show, and the noise that it does."""

import numpy as np
import pytest
from records import burn_in, record, result

from tilewright.check.results.verdict import Verdict, findings

PASSED, FAILED, UNDECIDED = Verdict
CLASSICAL = {"dtype": "float32", "arithmetic": "classical"}


def said(checked):
    return [(finding.verdict, finding.text) for finding in findings(checked)]


def gpus(*rates, kind="product", models="AAAAAAAA"):
    results = [result(f"cuda:{n}/{kind}", [x], kind=kind, device=f"cuda:{n}") for n, x in enumerate(rates)]
    return record(*results, machine={"cuda": [{"device": f"cuda:{n}", "name": x} for n, x in enumerate(models)]})


def cores(rates, *nodes):
    numa = [{"node": number, "cpus": cpus} for number, cpus in enumerate(nodes)]
    machine = {"cpu": {"sockets": 2, "cores": len(rates)}, "numa": numa}
    return record(*(result(f"core/{n}", [x], core=n) for n, x in enumerate(rates)), machine=machine)


@pytest.mark.parametrize(
    ("checked", "expected"),
    [
        (gpus(100, 101, 99, 35, 100, 102, 98, 100), [(FAILED, "GPU cuda:3 runs at 35% of the others' rate")]),
        (gpus(35, 100, kind="burn-in"), [(FAILED, "GPU cuda:0 runs at 35% of the others' rate")]),
        (gpus(100, 101, 99, 86, 100, 102, 98, 100), [(UNDECIDED, "GPU cuda:3 runs at 86% of the others' rate")]),
        (gpus(100, 50, kind="transfer"), [(UNDECIDED, "GPU cuda:1 runs at 50% of the others' rate")]),
        (gpus(100, 70, kind="transfer"), []),
        (gpus(100, 86), []),
        (gpus(100, 100, 35, models="AAB"), []),
    ],
)
def test_a_gpu_is_judged_beside_the_others_of_its_model(checked, expected):
    assert said(checked) == expected


@pytest.mark.parametrize(
    ("nodes", "slow", "names"),
    [
        (["0-15", "16-31"], slice(16, 32), ["socket 1"]),
        ([",".join(map(str, range(first, 32, 2))) for first in (0, 1)], slice(0, 32, 2), ["socket 0"]),
        (["0-31"], slice(16, 32), ["socket 1"]),
        (["0-7", "8-15", "16-23", "24-31"], slice(16, 32), ["NUMA node 2 of socket 1", "NUMA node 3 of socket 1"]),
    ],
)
def test_a_socket_that_is_a_little_slow_on_all_its_cores_is_named(nodes, slow, names):
    rates = np.random.default_rng(0).normal(100, 1, 32)
    rates[slow] *= 0.86
    found = [(verdict, text.partition(" runs at 8")[0]) for verdict, text in said(cores(rates, *nodes))]
    assert found == [(UNDECIDED, name) for name in names]


@pytest.mark.parametrize(
    ("measured", "text"),
    [
        (burn_in([100] * 200 + [40] * 100), "the rate fell to 40%, from 100 to 40 GFLOP/s"),
        (burn_in([100] * 130 + [40] * 40 + [100] * 130), "the rate fell to 40%"),
        (burn_in(np.linspace(100, 40, 300)), "the rate fell to 44%"),
        (burn_in([100, 100, 50] * 100), "two speeds, 100 and 50 GFLOP/s"),
        (result(figures=[100, 50, 102, 51]), "two speeds, 101 and 50.5 GFLOP/s"),
        (result("bandwidth", [100, 70, 101, 71, 99, 69] * 3), "two speeds"),
    ],
)
def test_a_rate_that_does_not_hold_is_no_pass(measured, text):
    ((verdict, words),) = said(record(measured))
    assert verdict is UNDECIDED
    assert text in words


def test_a_lost_boost_one_bad_run_a_neighbour_and_a_hypervisor_are_no_finding():
    disturbed = result("stencil", [100, 50] * 2)
    for run in disturbed.runs[1::2]:
        run.other_cores = 1
    results = [burn_in([100] * 30 + [80] * 270), result(figures=[100, 100, 40, 100]), disturbed]
    assert said(record(*results, result("bandwidth", [109, 55] * 4), machine={"cpu": {"virtual": True}})) == []
    assert said(record(burn_in([100] * 10 + [40] * 10, seconds=0.3))) == []


@pytest.mark.parametrize(
    ("rate", "fields", "is_found"),
    [
        (200, {}, True),
        (110, {}, False),
        (200, {"threads": 4}, False),
        (200, {"device": "cuda:0"}, False),
        (200, {"parameters": CLASSICAL | {"arithmetic": "fast"}}, False),
        (200, {"parameters": CLASSICAL | {"dtype": "float16"}}, False),
    ],
)
def test_no_classical_product_passes_the_peak(rate, fields, is_found):
    peak = result("peak", threads=2, parameters={"dtype": "float32"})
    product = result("product", [rate], **{"threads": 2, "parameters": CLASSICAL} | fields)
    text = "product runs at 200% of this peak, so one of the two was mismeasured"
    assert said(record(peak, product)) == [(UNDECIDED, text)] * is_found


@pytest.mark.parametrize(("noise", "most_undecided"), [(0.01, 0), (0.03, 0), (0.05, 3)])
def test_noise_fails_no_healthy_host_and_seldom_holds_one_back(noise, most_undecided):
    random = np.random.default_rng(0)

    def host():
        checked = cores(100 * random.lognormal(0, noise, 16), "0-7", "8-15")
        cards = gpus(*100 * random.lognormal(0, min(noise, 0.02), 8))
        checked.machine |= cards.machine
        checked.results += [*cards.results, burn_in(100 * random.lognormal(0, 2 * noise, 60))]
        checked.results += [result(f"product/{n}", 100 * random.lognormal(0, 2 * noise, n)) for n in (2, 4, 5, 16)]
        return checked

    verdicts = [verdict for _ in range(300) for verdict, _ in said(host())]
    assert FAILED not in verdicts
    assert len(verdicts) <= most_undecided
