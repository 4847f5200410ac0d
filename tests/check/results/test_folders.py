from datetime import UTC, datetime

import pytest
from records import record, result

from tilewright.check.results import folders
from tilewright.check.results.record import encode, write


def store(folder, checked):
    write(checked, folders.path_for(folder, checked))
    return checked


def test_a_hosts_newest_record_speaks_for_it_and_silent_hosts_are_named(tmp_path):
    store(tmp_path, record(result(), host="n10"))
    newer = store(tmp_path, record(host="n10", started=datetime(2028, 1, 1, tzinfo=UTC), job_hosts=["n10", "n11"]))
    odd = store(tmp_path, record(result(), host="../n2"))
    (tmp_path / f"._n10{folders.SUFFIX}").write_bytes(b"\0\5\26\7Mac OS X")
    (tmp_path / folders.EXPECTED).write_text("n10\n# n12 is away\n")
    folders.expect(tmp_path, ["n9"])
    fleet = folders.gather([tmp_path, tmp_path])
    assert (fleet.records, fleet.silent, len(fleet.histories["n10"])) == ([odd, newer], ["n9", "n11"], 2)
    assert fleet.unreadable == []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:-20], "not a whole record"),
        (lambda text: b"\xff" + text, "can't decode"),
        (lambda text: b"{}", "not the record of a check"),
        (lambda text: text.replace(b'"version": 1', b'"version": 7'), "version is 7"),
        (lambda text: text.replace(b'"version": 1', b'"version": "1"'), "version is '1'"),
        (lambda text: text.replace(b'"2027', b'"0001'), "in the year 1"),
        (lambda text: text.replace(b'"reference": null', b'"reference": 1e-300'), "results[0].reference"),
        (lambda text: text.replace(b'"verified"', b'"fine"'), "runs[0].status"),
    ],
)
def test_a_spoilt_record_is_named_with_its_cause(tmp_path, spoil, cause):
    (tmp_path / "x.check.json").write_bytes(spoil(encode(record(result()))))
    fleet = folders.gather([tmp_path])
    (message,) = fleet.unreadable
    assert not fleet.records
    assert "x.check.json" in message
    assert cause in message
