"""The programs in examples/ print the same under `tilewright run` as under `python`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.py"))
RUN = (Path(sys.executable).with_name("tilewright"), "run")


def numbers(*command):
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [float(word) if "." in word else int(word) for word in re.findall(r"[0-9][0-9.]*", output)]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_gives_the_same_answers(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # some draw a picture
    expected = numbers(sys.executable, example, "200")
    assert expected
    assert numbers(*RUN, example, "200") == [x if isinstance(x, int) else pytest.approx(x, rel=1e-5) for x in expected]
