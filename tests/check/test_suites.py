import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.check import suites
from tilewright.check.schema import Suite, memory_bytes

TEXT = """
workloads = ["peak", "product"]  # only these
repeats = 5
duration = "2m"
[base]
threads = 2
[peak.product]
arithmetic = "fast"
[floors]
"product/float32/4096/peak" = 410
"""


def load(tmp_path, text, **options):
    (tmp_path / "suite.toml").write_bytes(text.encode() if isinstance(text, str) else text)
    return suites.load(tmp_path / "suite.toml", **options)


def test_a_suite_as_windows_saves_it_is_the_same(tmp_path):
    assert load(tmp_path, "\ufeff" + TEXT.replace("\n", "\r\n")) == load(tmp_path, TEXT)


def test_the_recorded_data_is_a_suite_that_holds_the_options(tmp_path):
    suite = load(tmp_path, TEXT, quick=True, duration="1h")
    assert (suite.quick, suite.burn_seconds, suite.peak["product"].arithmetic) == (True, 3600, "fast")
    assert suites.parse(suite.data()) == suite
    assert b"null" not in msgspec.json.encode(suite.data())
    assert Suite().data() == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n", "is empty"),
        ("repeets = 3", "unknown key 'repeets': did you mean 'repeats'"),
        ("[base]\nthread = 3", "did you mean 'threads'"),
        ("[peak.products]\nthreads = 3", "did you mean 'product'"),
        ("[peak.product]\nISA = 'avx2'", "did you mean 'isa'"),
        ("[sizes]\nzzz = 3", "the choices are bandwidth"),
        ("workloads = ['stencils']", "did you mean 'stencil'"),
        ("workloads = []", "workloads"),
        ("devices = ['gpu']", "device must be"),
        ("repeats = 0", "repeats"),
        ("repeats = 'many'", "repeats"),
        ("repeats = ", "not valid TOML.*"),
        ("timeout = nan", "timeout"),
        ("duration = 'soon'", "duration must be like"),
        ("duration = 0", "duration must be like"),
        ("memory = '16'", "memory must be like"),
        ("memory = '100%'", "at most 90%"),
        ("[base]\narithmetic = 'fast'", "judged on classical"),
        ("workloads = ['core']\n[peak.product]\nthreads = 1", "not among"),
        ("[floors]\n'product/float32/4069' = 1", "did you mean 'product/float32/4096'"),
        ("[floors]\n'product/float32/4096' = nan", "positive"),
        ("[floors]\n'product/float32/4096' = -1", "positive"),
        ("devices = ['cpu']\n[floors]\n'cuda:0/transfer/in' = 1", "unknown result"),
        ("workloads = ['peak']\n[floors]\n'core/0' = 1", "unknown result"),
        ("reportable = true\nquick = true", "cannot be quick"),
        ("reportable = true\nrepeats = 2", "fewer than 3"),
        ("reportable = true\nworkloads = ['peak']", "leave out"),
        ("reportable = true\n[sizes]\nproduct = [64]", "change the sizes"),
        ("repeats = 3".encode("utf-16"), "utf-8"),
        pytest.param("#" * 2**21, "at most 1 MiB", id="long"),
    ],
)
def test_a_bad_suite_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=rf"suite\.toml: .*{cause}"):
        load(tmp_path, text)


def test_floors_may_be_for_larger_hosts_and_longer_checks():
    names = ["core/255", "scaling/96", "product/float64/4096", "cuda:7/transfer/out", "link", "opencl:1/burn-in"]
    assert list(suites.parse({"quick": True, "floors": dict.fromkeys(names, 1.0)}).floors) == names


def test_amounts_of_memory():
    assert [memory_bytes(text, 1000) for text in ("1.5K", "2 GiB", "3mb", "80%")] == [1536, 2**31, 3 * 2**20, 800]


SCALARS = st.one_of(st.booleans(), st.integers(), st.floats(), st.sampled_from(["cpu", "peak", "1h", "1G", ""]))
KEYS = st.sampled_from([*Suite.__struct_fields__, "product", "threads", "isa"])


@settings(max_examples=100)
@given(st.dictionaries(KEYS, SCALARS | st.lists(SCALARS) | st.dictionaries(KEYS, SCALARS, max_size=1), max_size=2))
def test_any_data_is_a_suite_or_is_refused(data):
    try:
        suite = suites.parse(data)
    except ValueError:
        return
    assert suites.parse(suite.data()) == suite
