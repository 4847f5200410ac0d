import dataclasses
import os
import re
from pathlib import Path

import records

from tilewright.check import suites
from tilewright.check.results import record, verdict
from tilewright.check.schema import WORKLOADS


def test_a_real_record_of_version_1_still_opens_and_passes():
    """The file is never to be rewritten: users keep records like it."""
    found = record.read(Path(__file__).with_name("version-1.check.json"))
    assert verdict.findings(found) == []
    assert {result.kind for result in found.results} == {*WORKLOADS, "burn-in"}
    assert suites.parse(found.suite).floors == {result.name: result.floor for result in found.results if result.floor}


def test_bytes_that_are_not_utf_8_are_spelled_out_wherever_they_are(tmp_path):
    def made(name):
        machine, load = {"variables": {"OMP_PLACES": name}}, record.Load(0, {name: 1})
        return records.record(machine=machine, load=load, site=record.Site(name, {}, [name]), command=[name])

    record.write(made(os.fsdecode(b"caf\xe9")), tmp_path / "record")
    assert record.read(tmp_path / "record") == made(r"caf\udce9")


def test_every_field_is_documented():
    documented = set(re.findall(r"`(\w+)`", (Path(__file__).parents[3] / "docs/record.md").read_text()))
    kinds = (record.Record, record.Result, record.Run, record.Reading, record.Load, record.Site, record.Usage)
    assert {field.name for kind in kinds for field in dataclasses.fields(kind)} <= documented
