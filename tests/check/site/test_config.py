"""Reading SPEC config files."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.check import site


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("config")

    def describe(text, **others):
        for name, content in {"site": text, **others}.items():
            (folder / f"{name}.cfg").write_bytes(content if isinstance(content, bytes) else content.encode())
        return site.describe(folder / "site.cfg", {})

    return describe


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("hw_model = Big   \\#1 # why\nCC = cc\n#tester = x\nhw_disk = # none", {"hw_model": "Big #1"}),
        ("node_n1_sw_os000 = a\nnode_n1_sw_os001 = b", {"node_n1_sw_os": "a b"}),
        ("node_a_purpose = b\ninterconnect_ib_hw_topo = c", {"node_a_purpose": "b", "interconnect_ib_hw_topo": "c"}),
        ("HW_Model = a", {"hw_model": "a"}),
        ("sw_os10 = c\nsw_os002 = b\nsw_os1 = a", {"sw_os": "a b c"}),
        ("notes_os_5 = a # b\nnotes_os_10 =\nnotes_os_15 =   c $x", {"notes_os": "a # b\n\n  c $x"}),
        ("hw_model = a \\\n  b\ntester = c\\ \nsw_os = d", {"hw_model": "a b", "tester": "c", "sw_os": "d"}),
        ("submit = <<EOT\nhw_model = no\nEOT\nnotes = <<END\n a\n b\nEND", {"notes": " a\n b"}),
        ("submit = a \\\nhw_model = no\ntester = a\ntester += b", {"tester": "a b"}),
        ("tester = a\ndefault=default:\ntester = b\n__HASH__\ntester = c\n@junk", {"tester": "b"}),
        ("intrate,intspeed,fprate,fpspeed: # all\ntester = a\ndefault:\ntester = b", {"tester": "a"}),
        ("intrate:\nnotes1 = a\nfprate:\nnotes1 = b", {"notes": "a\nb"}),
        ("tester=a:\nsw_os = b\nsw_os = %undef%", {"tester": "a:"}),
        ("%define n 2 # chips\n%define c 8 * %{n}\nhw_ncores = %{c}", {"hw_ncores": "16"}),
        ('%define a x\n%define bx "64 GB"\nhw_memory = %{b%{a}}', {"hw_memory": "64 GB"}),
        ("%if 0\n% if 1\n%error no\n% endif\n%elif 1\ntester = a\n%else\ntester = b\n%endif", {"tester": "a"}),
        ("%if `x`\nCC = a\n%error perhaps\n%endif\ntester = a", {"tester": "a"}),
        (b"\xef\xbb\xbftester = \xc3\xa4\r\n# \xe4\r\nsw_os = a \\\r\nb\r\n", {"tester": "\xe4", "sw_os": "a b"}),
    ],
)
def test_fields_are_read_as_the_manual_says(read, text, fields):
    found = read(text)
    assert (found.fields, found.disagreements) == (fields, [])


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("defined(%{bits}) && !defined %{other}", True),
        ("%{bits} * 2 + 1 > 128", True),
        ("%{chip} eq 'x86' and '%{chip}' ne \"x86\"", False),
        ("1 || 0 and 0", False),
        ("not 0 || 1", False),
        ("%{chip} !~ m/^(sparc|x86)$/", False),
        ("%{bare} + 3 == 4", True),
        ("%{other}", False),
    ],
)
def test_conditions_follow_perl(read, condition, holds):
    text = f"%define bits 64\n%define chip x86\n%define bare\n%if {condition}\ntester=True\n%else\ntester=False\n%endif"
    assert read(text).fields == {"tester": str(holds)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tester = %{ENV_HOME}", "line 1: %{ENV_HOME} is set only when"),
        ("tester1 = a\ntester2 = %{who}", "line 2: the file does not define %{who}"),
        ("tester = $[user]", "$[user] is set only when"),
        ("%define a substr('abc', 1)\ntester = %{a}", "needs Perl"),
        ("tester = a\n%if system('true')\n%else\ntester = b\n%endif", "line 2, where `system('true')` needs Perl"),
        ("%ifdef %{ENV_A}\n%define a b\n%endif\n%ifndef %{a}\ntester = a\n%endif", "%{ENV_A}"),
        ("%if 'aaa' =~ /(a+)+b/\ntester = a\n%endif", "the pattern"),
        ("tester = a\nfprate=peak:\ntester = b", "differs between the sections default and fprate=peak"),
    ],
)
def test_what_only_a_run_could_tell_is_left_out_and_listed(read, text, cause):
    found = read(text)
    assert not found.fields
    assert found.disagreements[0].startswith("tester was left out: ")
    assert cause in found.disagreements[0]


def test_includes_share_macros_and_sections(read):
    found = read("%define f sut\ninclude: %{f}.cfg # here\ntester = %{who}", sut="%define who me\nhw_model = %{f}")
    assert found.fields == {"hw_model": "sut", "tester": "me"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ninclude: absent.inc", r"site.cfg, line 2: .*absent.inc: No such file"),
        ("include: loop.cfg", r"loop.cfg, line 1: .*site.cfg: the file includes itself"),
        ("include: .", "line 1: .*not a regular file"),
        ("include: %{ENV_SUT}", "line 1: cannot tell which file"),
        ("# top # hw_model = a hw_disk = b sw_os = c hw_vendor = d", "line 1: .*lost its line breaks"),
        ("tester = a\nhw_model = a hw_disk = b", "line 2: .*lost its line breaks"),
        ("\n%if 1\n\n", "line 2: this %if has no %endif"),
        ("%if 1\n%else\n%else", "line 3: this %else has no %if"),
        (" %define a", "column 1"),
        ("%ifndef %{a}\n%error say a\n%endif", "line 2: the file stops with %error say a"),
        ("a = <<EOT\nb\n", "line 1: no line ends this here-document"),
        ("hw_model Big", "line 1: not a setting"),
        ("%define a %{a}\ntester = %{a}", "line 2: %{a} is defined by itself"),
        (
            "".join(f"%define m{n + 1} {f'%{{m{n}}}' * 9}\n" for n in range(15)) + "%define m0 x\ntester=%{m15}",
            "exceeds",
        ),
        (b"tester = \xe4", "line 1: the value is not UTF-8"),
        ("tester = a".encode("utf-16"), "not UTF-8"),
        ("CC = cc", "gives no hw_"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(read, text, message):
    with pytest.raises((ValueError, OSError), match=message):
        read(text, loop="include: site.cfg")


STARTS = [
    "%if ",
    "%if 1 ",
    "%elif ",
    "%else",
    "%endif",
    "%define a ",
    "%ifdef ",
    "tester=",
    "notes1 +=",
    "include:",
    "",
]
WORDS = [*"()!'\"/\\#:=*+.[]01 ", "%{a}", "%{", "}", "defined", "=~ /", "eq", "||", "<<E", "E", "9" * 400, "site.cfg"]
LINES = st.tuples(st.sampled_from(STARTS), st.lists(st.sampled_from(WORDS), max_size=6).map("".join)).map("".join)


@settings(max_examples=300)
@given(st.lists(LINES | st.text(max_size=8), max_size=5))
def test_any_text_is_read_or_refused_by_name(read, lines):
    try:
        named = read("\n".join(["sw_os = a", *lines])).file
    except (ValueError, OSError) as error:
        named = str(error)
    assert "site.cfg" in named
