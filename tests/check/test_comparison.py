import json

import numpy as np
import pytest
from records import burn_in, record, result
from scipy import stats
from typer.testing import CliRunner

from tilewright.check.comparison import compare, condense
from tilewright.check.results import folders
from tilewright.check.results.folders import Fleet
from tilewright.check.results.record import Load, Run, write
from tilewright.check.results.verdict import Verdict
from tilewright.cli import app

STEADY, SLOW = (100, 101, 99, 100), (80, 81, 79, 80)


def fleet(*records):
    return Fleet({each.host: [condense(each)] for each in records})


def between(old, new):
    return compare(fleet(old), fleet(new))


def noisy(random, speed=1, runs=9, drift=0.01, **fields):
    """Twelve workloads with 3% of noise between runs, and a drift that all of them share."""
    level = speed * random.lognormal(0, drift)
    return record(*(result(f"w{n}", level * random.lognormal(0, 0.03, runs)) for n in range(12)), **fields)


def test_a_build_beside_itself_seldom_raises_an_alarm_and_a_tenth_slower_is_caught():
    random = np.random.default_rng(0)
    same = [between(noisy(random), noisy(random)) for _ in range(200)]
    assert sum(any(change.call in ("slower", "faster") for change in each.changes) for each in same) < 10
    assert sum(each.verdict is Verdict.PASSED for each in same) > 195
    assert sum(between(noisy(random), noisy(random, 0.9)).verdict is Verdict.FAILED for _ in range(200)) > 190


def test_the_interval_is_welchs():
    old, new = [100, 104, 97, 99, 103], [88, 93, 90]
    (change,) = between(record(result(figures=old)), record(result(figures=new))).changes
    expected = stats.ttest_ind(np.log(new), np.log(old), equal_var=False).confidence_interval()
    assert [change.low, change.high] == pytest.approx(np.exp(expected))


@pytest.mark.parametrize(
    ("old", "new", "unit", "call", "status"),
    [
        (STEADY, SLOW, "GB/s", "slower", 1),
        (SLOW, STEADY, "GB/s", "faster", 0),
        (SLOW, STEADY, "us", "slower", 1),
        (STEADY, STEADY, "GB/s", "same", 0),
        ((100, 100), (98, 98), "GB/s", "same", 0),
        ((100, 96, 104), (100, 96, 104), "GB/s", "undecided", 0),
        ((100, 85, 115), (80, 70, 92), "GB/s", "undecided", 3),
    ],
)
def test_a_change_is_called_when_it_is_sure_and_large(old, new, unit, call, status):
    found = between(record(result("w", old, unit)), record(result("w", new, unit)))
    assert (found.changes[0].call, found.verdict.value) == (call, status)


@pytest.mark.parametrize(
    ("new", "doubt"),
    [
        (record(result("a", STEADY)), "not measured again in the same way: b"),
        (record(result("a", STEADY), result("b", SLOW, parameters={"n": 2})), "in the same way: b"),
        (record(result("a", STEADY), result("b", STEADY), complete=False), "the new check is incomplete"),
        (record(result("a", STEADY), result("b", STEADY), result("c", runs=[Run("wrong")])), "not verified before: c"),
    ],
)
def test_unlike_sets_have_no_overall_score_and_no_pass(new, doubt):
    found = between(record(result("a", STEADY), result("b", STEADY)), new)
    assert (found.overall, found.verdict) == (None, Verdict.UNDECIDED)
    assert doubt in found.doubts[0]


@pytest.mark.parametrize(("figures", "doubt"), [([30, 300], "scatter so widely"), ([100], "two verified runs")])
def test_one_workload_that_shows_nothing_is_no_pass(figures, doubt):
    found = between(*(record(result("a", STEADY), result("b", x)) for x in (STEADY[:2], figures)))
    assert found.verdict is Verdict.UNDECIDED
    assert doubt in found.doubts[0]
    assert found.doubts[0].endswith(": b")


@pytest.mark.parametrize(("share", "status"), [(1, 0), (0.5, 1)])
def test_a_burn_in_is_compared_though_it_is_one_run(share, status):
    old, new = (record(burn_in(np.tile(STEADY, 10) * speed)) for speed in (1, share))
    assert between(old, new).verdict.value == status


def test_one_core_that_has_become_slow_is_no_pass():
    old, new = (
        record(*(result(f"core/{n}", np.array(STEADY) * (share if n == 9 else 1), core=n) for n in range(64)))
        for share in (1, 0.5)
    )
    assert between(old, new).doubts == ["the new check did not pass: core/9: core 9 runs at 50% of the others' rate"]


@pytest.mark.parametrize(("count", "runs"), [(2, 9), (16, 1), (16, 2), (16, 9), (100, 3)])
def test_one_slow_host_in_a_fleet_is_a_regression_and_is_named(count, runs):
    random = np.random.default_rng(count)
    old, new = ([noisy(random, runs=runs, host=f"n{n}") for n in range(count)] for _ in range(2))
    for run in new[1].results[5].runs:
        run.samples = [2 * seconds for seconds in run.samples]
    new[0].load = Load(8)  # A busy host must not excuse another.
    found = compare(fleet(*old), fleet(*new))
    assert found.verdict is Verdict.FAILED
    assert [change.label for change in found.changes if change.call == "slower"] == ["w5 on n1"]


def test_a_fleets_mean_does_not_hide_a_host_that_shows_nothing():
    old = [record(result(figures=STEADY), host=f"n{n}") for n in range(100)]
    found = compare(fleet(*old), fleet(record(result(figures=[50, 200] * 2), host="n0"), *old[1:]))
    assert [change.call for change in found.changes] == ["same"]
    assert found.doubts[-1].endswith("(raise repeats): product on n0")


@pytest.mark.parametrize(("count", "runs"), [(3, 9), (16, 2), (100, 5)])
def test_a_healthy_fleet_whose_hosts_drift_passes(count, runs):
    random = np.random.default_rng(count)

    def checked():
        return fleet(*(noisy(random, 1, runs, 0.02, host=f"n{n}") for n in range(count)))

    found = [compare(checked(), checked()) for _ in range(200 // count)]
    assert np.mean([each.verdict is Verdict.PASSED for each in found]) > 0.95


@pytest.mark.parametrize("new", [record(result(figures=SLOW), load=Load(3)), record(result(figures=[80]))])
def test_a_busy_node_or_a_single_run_decides_nothing(new):
    assert between(record(result(figures=STEADY)), new).verdict is Verdict.UNDECIDED


@pytest.mark.parametrize(
    ("virtual", "share", "status"), [(False, 0.8, 1), (True, 0.85, 0), (True, 0.52, 3), (True, 0.4, 1)]
)
def test_a_virtual_machines_bandwidth_may_wander_further_but_a_large_loss_is_no_pass(virtual, share, status):
    machine = {"cpu": {"virtual": virtual}}
    old, new = (record(result(), result("bandwidth", x * np.array(STEADY)), machine=machine) for x in (1, share))
    assert between(old, new).verdict.value == status


def test_a_result_that_has_become_wrong_is_a_regression():
    found = between(record(result()), record(result(runs=[*result().runs, Run("wrong")])))
    assert (found.verdict, found.broken, found.overall) == (Verdict.FAILED, ["product"], None)


def test_in_a_fleet_each_host_is_compared_with_itself_and_its_cores_count_once():
    def host(name, speed, kernel):
        cores = [result(f"core/{n}", speed * np.array(STEADY), core=n) for n in range(4)]
        return record(*cores, host=name, machine={"host": {"kernel": kernel}})

    old = fleet(host("a", 1, "6.1"), host("b", 5, "6.1"), host("c", 1, "6.1"))
    found = compare(old, fleet(host("b", 4.5, "6.8"), host("a", 0.9, "6.8")))
    assert [(x.name, round(x.ratio, 6), x.call) for x in found.changes] == [("each core", 0.9, "slower")]
    assert (found.doubts, found.machine) == (["no new record from c"], ["host.kernel: 6.1 -> 6.8 (2 of 2 hosts)"])


def test_the_command_lists_what_changed_and_exits_with_the_verdict(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, ["compare", *(x if x[0] == "-" else str(tmp_path / x) for x in arguments)])

    for name, figures, driver, free in (("old", STEADY, "550", 1), ("new", SLOW, "\x1b[2J", 2)):
        machine = {"cuda": [{"driver": driver}], "memory": {"available_bytes": free}}
        checked = record(result(figures=figures), machine=machine)
        (tmp_path / name).mkdir()
        write(checked, folders.path_for(tmp_path / name, checked))
    slower = run("old", "new")
    assert slower.exit_code == 1
    assert "slower" in slower.output
    assert "Changed in the machine:\n  cuda.0.driver: 550 -> \\x1b[2J\nREGRESSION" in slower.output
    assert json.loads(run("new", "old", "--json").output)["changes"][0]["call"] == "faster"
    statuses = [
        run(*x).exit_code for x in (("old", "old"), ("old", "new", "--tolerance=0.3"), ("old", "."), ("x", "old"))
    ]
    assert statuses == [0, 0, 2, 2]
