import json

import numpy as np
import pytest
from records import record, result
from scipy import stats
from typer.testing import CliRunner

from tilewright.cli import app
from tilewright.suite.comparison import compare, condense
from tilewright.suite.results import folders
from tilewright.suite.results.folders import Fleet
from tilewright.suite.results.record import Load, Run, write
from tilewright.suite.results.verdict import Verdict

STEADY, SLOW = (100, 101, 99, 100), (80, 81, 79, 80)


def fleet(*records):
    return Fleet({each.host: [condense(each)] for each in records})


def between(old, new):
    return compare(fleet(old), fleet(new))


def noisy(random, speed=1):
    """Twelve workloads of nine runs, with 3% of noise between runs and 1% of drift that all of them share."""
    drift = speed * random.lognormal(0, 0.01)
    return record(*(result(f"w{n}", drift * random.lognormal(0, 0.03, 9)) for n in range(12)))


def test_a_build_beside_itself_seldom_raises_an_alarm_and_a_tenth_slower_is_caught():
    random = np.random.default_rng(0)
    same = [between(noisy(random), noisy(random)) for _ in range(200)]
    assert sum(any(change.call != "undecided" for change in each.changes) for each in same) < 10
    assert sum(between(noisy(random), noisy(random, 0.9)).verdict is Verdict.FAILED for _ in range(200)) > 190


def test_the_interval_is_welchs():
    old, new = [100, 104, 97, 99, 103], [88, 93, 90]
    (change,) = between(record(result(figures=old)), record(result(figures=new))).changes
    expected = stats.ttest_ind(np.log(new), np.log(old), equal_var=False).confidence_interval()
    assert [change.low, change.high] == pytest.approx(np.exp(expected))


@pytest.mark.parametrize(
    ("old", "new", "unit", "call"),
    [
        (STEADY, SLOW, "GB/s", "slower"),
        (SLOW, STEADY, "GB/s", "faster"),
        (SLOW, STEADY, "us", "slower"),
        ((100, 100), (98, 98), "GB/s", "undecided"),
        ((100, 85, 115), (80, 70, 92), "GB/s", "undecided"),
    ],
)
def test_a_change_is_called_when_it_is_sure_and_large(old, new, unit, call):
    found = between(record(result("w", old, unit)), record(result("w", new, unit)))
    assert (found.changes[0].call, found.verdict) == (call, Verdict.FAILED if call == "slower" else Verdict.PASSED)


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


def test_runs_that_scatter_too_widely_to_show_anything_are_no_pass():
    found = between(record(result(figures=[100, 140])), record(result(figures=[60, 120])))
    assert found.verdict is Verdict.UNDECIDED
    assert "scatter" in found.doubts[0]


@pytest.mark.parametrize("new", [record(result(figures=SLOW), load=Load(3)), record(result(figures=[80]))])
def test_a_busy_node_or_a_single_run_decides_nothing(new):
    assert between(record(result(figures=STEADY)), new).verdict is Verdict.UNDECIDED


@pytest.mark.parametrize(
    ("virtual", "share", "call"), [(False, 0.8, "slower"), (True, 0.6, "undecided"), (True, 0.4, "slower")]
)
def test_a_virtual_machines_bandwidth_may_wander_further(virtual, share, call):
    old, new = (
        record(result("bandwidth", speed * np.array(STEADY)), machine={"cpu": {"virtual": virtual}})
        for speed in (1, share)
    )
    assert between(old, new).changes[0].call == call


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
