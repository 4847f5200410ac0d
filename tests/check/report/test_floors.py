import tomllib

import pytest
from fleets import MACHINE, store
from records import record, result

from tilewright.check import suites
from tilewright.check.report import floors
from tilewright.check.report.assessment import assess
from tilewright.check.results.record import Run

SUITE = {"repeats": 3, "base": {"threads": 2}, "floors": {"core/0": 5.0, "peak/float32": 1.0}}


def host(name, rate=100, latency=2, **fields):
    results = result("peak/float32", [rate]), result("latency", [latency], "us"), result("core/0", core=0)
    return record(*results, **{"host": name, "suite": SUITE} | fields)


def test_floors_lie_just_past_the_slowest_host_in_a_suite_that_check_reads(tmp_path):
    path = tmp_path / "floors.toml"
    floors.write(assess([store(tmp_path / "old", host("a", 50))]), path)
    floors.write(assess([store(tmp_path / "new", host("a"), host("b", 95, 2.25))]), path)
    expected = {"core/0": 5, "peak/float32": 85.5, "latency": 2.5}
    assert tomllib.loads(path.read_text()) == SUITE | {"floors": expected}
    assert suites.load(path).floors == expected


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (record(result(runs=[Run("wrong")]), host="b"), "not healthy: b: product: wrong result"),
        (host("b", 50), "not healthy: b: peak/float32: an outlier"),
        (host("b", job_hosts=["c"]), "not healthy: c: sent no record"),
        (host("b", machine=MACHINE), "mixed: it has 2 kinds of hardware"),
        (host("b", suite=SUITE | {"quick": True}), "mixed: the suites of a and b differ in quick"),
        (record(result("peak/float32"), host="b", suite=SUITE), "mixed: b did not measure latency as a did"),
    ],
)
def test_an_unhealthy_or_mixed_fleet_gives_no_floors(tmp_path, other, cause):
    with pytest.raises(ValueError, match=cause):
        floors.write(assess([store(tmp_path, host("a"), other)]), tmp_path / "floors.toml")
    assert not (tmp_path / "floors.toml").exists()


@pytest.mark.parametrize(
    "edit",
    [lambda text: text + b"# mine\n", lambda text: text.replace(b"repeats = 3", b"repeats = 4"), lambda _: b"\xff["],
)
def test_a_file_with_other_content_is_left_alone(tmp_path, edit):
    assessment, path = assess([store(tmp_path, host("a"))]), tmp_path / "floors.toml"
    floors.write(assessment, path)
    path.write_bytes(edited := edit(path.read_bytes()))
    with pytest.raises(ValueError, match="other content, which would be lost"):
        floors.write(assessment, path)
    assert path.read_bytes() == edited
