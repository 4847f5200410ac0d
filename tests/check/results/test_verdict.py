import math

import pytest
from records import record, result

from tilewright.check.results.record import Load, Run
from tilewright.check.results.verdict import Verdict, findings, score, verdict

PASSED, FAILED, UNDECIDED = Verdict


def cores(*figures, **fields):
    return [result(f"core/{core}", [figure], core=core, **fields) for core, figure in enumerate(figures)]


@pytest.mark.parametrize(
    ("checked", "expected", "words"),
    [
        (record(), UNDECIDED, "nothing was measured"),
        (record(result(), complete=False, stopped_by="Ctrl-C"), UNDECIDED, "incomplete: Ctrl-C"),
        (record(result(planned_runs=4)), UNDECIDED, "only 3 of 4"),
        (record(result(figures=[])), UNDECIDED, "only 0 of 0"),
        (record(result(), load=Load(2, {"make": 2})), UNDECIDED, "too busy to judge: other processes (make)"),
        (record(result(figures=[1], runs=[Run("verified", "", [1], other_cores=2)])), UNDECIDED, "too busy to judge"),
        (record(result(work=1e308)), FAILED, "no rate"),
        (record(result(floor=101), load=Load(2)), UNDECIDED, "but other processes were busy"),
        (record(result(floor=101)), FAILED, "100 GFLOP/s is worse than the floor of 101"),
        (record(result(figures=[9], unit="us", floor=5)), FAILED, "9 us is worse"),
        (record(result(runs=[Run("wrong", samples=[1])]), complete=False, load=Load(9)), FAILED, "wrong result"),
        (record(result(), result("gpu", runs=[Run("failed", "no device")])), FAILED, "failed: no device"),
        (record(result(work=0)), FAILED, "no rate"),
        (record(*cores(100, 99, 60, 101)), FAILED, "core 2 runs at 60%"),
        (record(*cores(50, 100)), FAILED, "core 0 runs at 50%"),
        *[(record(result(runs=[Run("verified", samples=x)])), FAILED, "no rate") for x in ([], [0], [1, math.nan])],
    ],
)
def test_what_stands_between_a_record_and_a_pass(checked, expected, words):
    assert verdict(checked) is expected
    assert words in " ".join(finding.text for finding in findings(checked))


def test_a_sound_record_passes_though_its_cores_are_of_two_designs():
    small = result("core/9", [40], core=9, parameters={"design": "small"})
    checked = record(result(floor=99), result("latency", [4], "us", floor=5), *cores(100, 90), small)
    assert (verdict(checked), findings(checked)) == (PASSED, [])


def test_only_a_whole_reportable_check_has_a_score():
    results = [result("a", [1, 400, 900], reference=100), result("b", [2, 2, 2], "us", reference=18), result("c")]
    assert score(record(*results, reportable=True)) == pytest.approx(6)
    assert score(record(*results)) is None
    assert score(record(*results, result("d", [5, 5], reference=1), reportable=True)) is None
    assert score(record(*results, result("d", runs=[Run("wrong")]), reportable=True)) is None
