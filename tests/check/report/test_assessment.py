import csv
import io
import random
from datetime import UTC, datetime

import pytest
from fleets import MACHINE, store
from records import burn_in, record, result

from tilewright.check.report import exports, floors, page
from tilewright.check.report.assessment import assess
from tilewright.check.results import folders
from tilewright.check.results.record import INJECTED, Run, Usage
from tilewright.check.results.verdict import Verdict

PASSED, FAILED, UNDECIDED = Verdict


def hosts(*figures, unit="GFLOP/s"):
    return [record(result(figures=[x * 0.99, x, x * 1.01], unit=unit), host=f"n{n}") for n, x in enumerate(figures)]


def outliers(assessment):
    return [each["host"] for each in exports.as_data(assessment)["outliers"]]


@pytest.mark.parametrize(
    ("spoil", "expected", "words"),
    [
        (lambda folder: None, PASSED, "PASSED: 2 hosts passed"),
        (lambda folder: [x.unlink() for x in folder.iterdir()], UNDECIDED, "b holds no record"),
        (lambda folder: folders.expect(folder, ["n0", "n7"]), UNDECIDED, "n7: undecided\n  sent no record"),
        (lambda folder: (folder / "x.check.json").write_text("{"), UNDECIDED, "x.check.json: not a whole record"),
        (lambda folder: store(folder, record(result(), complete=False)), UNDECIDED, "node1: undecided\n  the check is"),
        (lambda folder: store(folder, record(result(runs=[Run("wrong")]))), FAILED, "node1: failed\n  product: wrong"),
    ],
)
def test_whatever_stands_in_the_way_of_a_pass_is_named_in_every_form(tmp_path, spoil, expected, words):
    paths = [store(tmp_path / name, each) for name, each in zip("ab", hosts(100, 100), strict=True)]
    spoil(paths[1])
    assessment = assess(paths)
    assert assessment.verdict is expected
    assert words in exports.as_text(assessment)
    assert exports.as_data(assessment)["verdict"] == expected.name.lower()
    rows = csv.DictReader(io.StringIO(exports.as_csv(assessment)))
    assert {row["host_verdict"] for row in rows if row["findings"]} == {expected.name.lower()} - {"passed"}


@pytest.mark.parametrize(
    ("run", "fields", "year", "expected", "words"),
    [
        (Run("wrong"), {"command": ["--inject-fault"]}, 2021, UNDECIDED, "an earlier check had a wrong result in gemm"),
        (Run("wrong", INJECTED), {}, 2021, PASSED, "Note on node1: an earlier check failed under"),
        (Run("failed"), {}, 2021, PASSED, "Note on node1: an earlier check failed, on 2020-01-01"),
        (Run("failed"), {"usage": Usage(wall_seconds=1e8)}, 2021, UNDECIDED, "two machines have this name"),
        (Run("failed"), {}, 3000, UNDECIDED, "a clock was wrong"),
    ],
)
def test_a_later_pass_clears_a_failure_but_no_wrong_result(tmp_path, run, fields, year, expected, words):
    earlier = record(result("gemm", runs=[run]), started=datetime(2020, 1, 1, tzinfo=UTC), **fields)
    assessment = assess([store(tmp_path, earlier, record(result("gemm"), started=datetime(year, 1, 1, tzinfo=UTC)))])
    assert assessment.verdict is expected
    assert words in exports.as_text(assessment)


def history(folder, *checks):
    """Assess these checks of one host, as if they had been made a year apart."""
    for year, check in enumerate(checks, 2010):
        check.started = datetime(year, 1, 1, tzinfo=UTC)
    return assess([store(folder, *checks)])


def test_a_burn_in_stays_in_the_report_after_a_quick_check_but_gives_it_no_floor(tmp_path):
    assessment = history(tmp_path, record(result(figures=[50]), burn_in([100] * 20)), record(result()))
    rows = csv.DictReader(io.StringIO(exports.as_csv(assessment)))
    assert [(row["result"], float(row["figure"])) for row in rows if row["result"]] == [
        ("product", 100),
        ("burn-in", 100),
    ]
    assert assessment.verdict is PASSED
    assert "burn-in: rate" in page.render(assessment)
    floors.write(assessment, tmp_path / "floors.toml")
    assert "burn-in" not in (tmp_path / "floors.toml").read_text()


STEADY, SAGGING, CRASHED = [100] * 20, [100] * 10 + [40] * 10, {"runs": [Run("failed", "crashed")]}


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        (record(burn_in(SAGGING)), [], UNDECIDED),
        (record(burn_in(STEADY), complete=False), [], UNDECIDED),
        (record(burn_in(STEADY, floor=200)), [], FAILED),
        (record(burn_in(STEADY, floor=200)), [burn_in(STEADY, seconds=10)], FAILED),
        (record(burn_in(STEADY, floor=200)), [burn_in(STEADY)], PASSED),
        (record(result("link", **CRASHED)), [], FAILED),
        (record(result("link", **CRASHED), machine=MACHINE), [], PASSED),
        (record(result("link", figures=[]), complete=False), [], PASSED),
        (record(result("link", runs=[Run("wrong", INJECTED)])), [], PASSED),
        (record(result("cuda/detection", device="cuda", **CRASHED)), [], FAILED),
        (record(result("cuda/detection", device="cuda", **CRASHED)), [result("gpu", device="cuda:0")], PASSED),
    ],
)
def test_a_finding_stands_until_a_later_check_repeats_its_workload(tmp_path, earlier, later, expected):
    assert history(tmp_path, earlier, record(result(), *later), record(result())).verdict is expected


def test_a_record_that_was_set_aside_counts_only_as_the_past(tmp_path):
    store(tmp_path / folders.EARLIER, record(burn_in(SAGGING)), record(result(), host="gone"))
    assessment = history(tmp_path, record(result()))
    assert [(host.name, host.verdict) for host in assessment.hosts] == [("node1", UNDECIDED)]
    assert "the rate fell to 40%" in exports.as_text(assessment)


def equipped(name, gpus=4, gigabytes=768, cores=128, threads=128):
    machine = MACHINE | {"cuda": MACHINE["cuda"] * gpus, "memory": {"total_bytes": int(gigabytes * 2**30)}}
    return record(result(threads=threads), host=name, machine=machine, cores=cores)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"gpus": 3}, "GPUs: 3, where like hosts have 4"),
        ({"gpus": 0}, "GPUs: 0"),
        ({"cores": 127}, "usable cores: 127"),
        ({"threads": 64}, "threads used: 64"),
        ({"gigabytes": 736}, "memory: 736"),
    ],
)
def test_a_host_with_less_than_its_like_is_undecided(tmp_path, change, words):
    assessment = assess([store(tmp_path, equipped("a"), equipped("b", **change))])
    assert [host.verdict for host in assessment.hosts] == [PASSED, UNDECIDED]
    assert words in exports.as_text(assessment)


def test_a_few_larger_hosts_put_no_other_in_doubt(tmp_path):
    plain = (equipped(f"n{number}", gpus=0, gigabytes=768 - number) for number in range(3))
    assert assess([store(tmp_path, *plain, equipped("gpu"), equipped("fat", 0, 2048))]).verdict is PASSED


def test_scores_of_unlike_tunings_stand_apart(tmp_path):
    fleet = [
        record(result(reference=reference, threads=8, parameters={"isa": isa}), host=isa, reportable=True)
        for isa, reference in (("avx2", 100), ("avx512", 50))
    ]
    assert exports.as_text(assess([store(tmp_path, *fleet)])).splitlines()[-2:] == [
        "Score: 1.00 (avx2), with avx2, threads: 8",
        "Score: 2.00 (avx512), with avx512, threads: 8",
    ]


@pytest.mark.parametrize(
    ("fleet", "slow"),
    [
        (hosts(100, 101, 99, 100, 85), ["n4"]),
        (hosts(100, 100, 100, 100, 95, 150), []),
        (hosts(100, 101, 102, 61, 62, 63), ["n3", "n4", "n5"]),
        (hosts(100, 85), []),
        (hosts(100, 50), ["n1"]),
        (hosts(70, 85, 100, 115, 130), []),
        (hosts(2, 2, 1, 2, 3, unit="us"), ["n4"]),
        ([*hosts(100, 100, 100, 100), record(result(figures=[60, 60, 100]))], []),
    ],
)
def test_a_host_that_is_surely_slower_than_its_like_is_undecided(tmp_path, fleet, slow):
    assessment = assess([store(tmp_path, *fleet)])
    assert outliers(assessment) == [host.name for host in assessment.hosts if host.verdict is UNDECIDED] == slow
    assert assessment.verdict is (UNDECIDED if slow else PASSED)


@pytest.mark.parametrize(
    ("unlike", "note"),
    [
        (record(result(figures=[50]), machine=MACHINE), "none has its hardware"),
        (record(result(figures=[50], parameters={"isa": "avx2"})), "not compared in product"),
        (record(result(figures=[50], threads=2)), "not compared in product"),
    ],
)
def test_only_like_is_compared_with_like_and_the_rest_is_said(tmp_path, unlike, note):
    assessment = assess([store(tmp_path, *hosts(100, 100, 100), unlike)])
    assert assessment.verdict is PASSED
    assert [names for text, names in assessment.notes.items() if note in text] == [["node1"]]


def test_a_host_that_lost_memory_is_still_compared(tmp_path):
    fleet = hosts(100, 100, 100, 100, 80)
    for each, size in zip(fleet, (8, 8, 8, 8, 7), strict=True):
        each.machine = MACHINE | {"memory": {"total_bytes": size << 36}}
    assert outliers(assess([store(tmp_path, *fleet)])) == ["n4"]


@pytest.mark.parametrize("noise", [0.005, 0.02, 0.05])
def test_noise_makes_no_outlier_and_hides_none(tmp_path, noise):
    chance = random.Random(noise)

    def results(speed):
        levels = (speed * chance.lognormvariate(0, noise) for _ in range(10))
        return [result(f"r{n}", [x * chance.lognormvariate(0, noise) for _ in range(3)]) for n, x in enumerate(levels)]

    fleet = [record(*results(60 if number == 7 else 100), host=f"n{number}") for number in range(100)]
    assert set(outliers(assess([store(tmp_path, *fleet)]))) == {"n7"}


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\uff1d1"])
def test_a_spreadsheet_takes_no_text_for_a_formula(tmp_path, name):
    assessment = assess([store(tmp_path, record(result(name, [2, 4, 8]), host=name, job_hosts=["\t=2\r=3"]))])
    row, silent = csv.DictReader(io.StringIO(exports.as_csv(assessment)))
    assert row["host"] == row["result"] == f"'{name}"
    assert [float(row[column]) for column in ("worst_run", "figure", "best_run")] == [2, 4, 8]
    assert silent["host"] == r"\t=2\r=3"


def test_no_text_steers_the_terminal(tmp_path):
    steering = "\x1b[2J\x9b\u202e\nPASSED"
    text = exports.as_text(assess([store(tmp_path, record(result(runs=[Run("failed", steering)]), host=steering))]))
    assert text.count(r"\x1b[2J\x9b\u202e\nPASSED") == 3
    assert all(line.isprintable() for line in text.split("\n"))
