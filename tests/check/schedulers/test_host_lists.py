"""Host lists, and the names that one host goes by."""

import re
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilewright.check.schedulers import hosts


def test_ranges_keep_their_padding_and_order():
    listed = "n[08-10,3],gpu1 r[1-2]c[9-10].ib,, n09"
    assert hosts.expand(listed) == "n08 n09 n10 n3 gpu1 r1c9.ib r1c10.ib r2c9.ib r2c10.ib".split()


@pytest.mark.parametrize("text", ["n[3-1]", "n[1", "n1]", "n[]", "n[[1]]", "-x", "a;b", "../a", "n[0-99999999999]"])
def test_a_bad_list_is_refused(text):
    with pytest.raises(ValueError, match=r"range|more than"):
        hosts.expand(text)


@given(st.text("n019[]-, $'\n"))
def test_no_name_needs_quoting(text):
    try:
        names = hosts.expand(text)
    except ValueError:
        names = []
    assert all(re.fullmatch(r"\w[\w-]*", name) for name in names)


def test_a_file_may_be_an_mpi_host_file_saved_on_windows(tmp_path):
    (path := tmp_path / "hosts").write_bytes(b"\xef\xbb\xbfa slots=4 max-slots=8\r\n\r\n# c\r\nb[1-2]:8 # x\r\na")
    assert hosts.read(path) == ["a", "b1", "b2"]
    path.write_text("a\nb/c\n")
    with pytest.raises(ValueError, match="hosts: line 2: 'b/c'"):
        hosts.read(path)


@pytest.mark.parametrize(
    ("name", "found"), [("n1.lab", "n1"), ("N2", "n2.lab"), ("n2.other", None), ("n3", None), ("n", None)]
)
def test_a_name_matches_only_where_there_is_no_doubt(name, found):
    assert hosts.matcher(["n1", "n2.lab", "n3.a", "n3.b"])(name) == found


def test_a_host_never_takes_another_hosts_name(monkeypatch):
    own = socket.gethostname()
    assert hosts.own_name(["other", f"{own}.lab"]) == f"{own}.lab"
    assert hosts.own_name(["other", "another"]) == own
    monkeypatch.setenv("SLURMD_NODENAME", "elsewhere")
    assert hosts.own_name(["asked"]) == "elsewhere"
