import pytest

from tilewright.backends import registry
from tilewright.check import hosts, plan, suites

POCL = {"device": "opencl:0", "type": "cpu", "platform": "Portable Computing Language", "float64": True}
GEFORCE = {"device": "opencl:1", "type": "gpu", "platform": "NVIDIA CUDA", "float64": True}
ARC = {"device": "opencl:2", "type": "gpu", "platform": "Intel(R) OpenCL Graphics", "float64": False}
CUDA = [{"device": "cuda:0"}]
MISSING = {"error": "not installed"}


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """The results, by name, for a host with these drivers and these (vendor, class) on its PCI bus."""
    for name in (name for backend in registry.DEVICES for name in backend.visibility_variables):
        monkeypatch.delenv(name, raising=False)

    def make(cuda=(), opencl=(), cards=(), **data):
        for number, (vendor, kind) in enumerate(cards):
            write(
                tmp_path, {f"sys/bus/pci/devices/{number}/vendor": vendor, f"sys/bus/pci/devices/{number}/class": kind}
            )
        suite, machine = suites.parse(data), {"cuda": cuda or [], "opencl": opencl or []}
        return {result.name: result for result in plan.make(suite, hosts.survey(suite, machine, root=tmp_path))}

    return make


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def test_each_gpu_is_checked_once_and_a_cpu_device_only_on_request(planned):
    results = planned(CUDA, [POCL, GEFORCE, ARC], [("0x10de", "0x030200"), ("0x8086", "0x030000")])
    assert {result.device for result in results.values()} == {"cpu", "cuda:0", "opencl:2"}
    assert "opencl:2/product/float32/8192" in results
    assert "opencl:2/product/float64/4096" not in results
    assert {result.device for result in planned(opencl=[POCL], devices=["opencl:0"]).values()} == {"opencl:0"}


@pytest.mark.parametrize(
    ("name", "host"),
    [
        ("cuda", {"cuda": {"error": "cuInit fails"}}),
        ("cuda", {"cards": [("0x10de", "0x030200")]}),
        ("cuda", {"cuda": CUDA, "cards": [("0x10de", "0x030200")] * 2}),
        ("opencl", {"opencl": MISSING, "cards": [("0x1002", "0x120000")]}),
        ("opencl", {"opencl": [POCL], "cards": [("0x1002", "0x030000")]}),
    ],
)
def test_a_gpu_that_cannot_be_reached_has_failed_unless_it_was_left_out(planned, name, host):
    assert planned(**host)[f"{name}/detection"].runs[0].status == "failed"
    assert not any(result.runs for result in planned(**host, devices=["cpu"]).values())


def test_what_is_no_gpu_or_was_hidden_on_purpose_is_not_missed(planned, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    cards = [("0x1a03", "0x030000"), ("0x8086", "0x020000"), ("0x10de", "0x030200")]
    assert {result.device for result in planned(opencl=MISSING, cards=cards).values()} == {"cpu"}


@pytest.mark.parametrize(("listed", "is_missed"), [("0,1", True), ("all", True), ("1", False), ("0,-1,1", False)])
def test_a_variable_that_names_a_lost_gpu_does_not_hide_it(planned, monkeypatch, listed, is_missed):
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES" if listed == "all" else "CUDA_VISIBLE_DEVICES", listed)
    assert ("cuda/detection" in planned(CUDA, cards=[("0x10de", "0x030200")] * 2)) == is_missed


def test_a_login_shells_limit_on_threads_does_not_spare_the_node(planned, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(hosts.cores, "_threads", None)
    monkeypatch.setattr(hosts.cores, "usable_cores", lambda: 6)
    assert planned(duration=1)["burn-in"].threads == 6


def test_no_score_comes_from_arrays_that_fit_the_caches(planned, monkeypatch):
    monkeypatch.setattr(hosts, "available_memory", lambda: 2**27)
    with pytest.raises(ValueError, match="more free memory"):
        planned(reportable=True)


def test_a_floor_asks_for_its_threads(planned):
    assert planned(floors={"scaling/1000": 9})["scaling/1000"].threads == 1000


def test_a_floor_asks_for_its_gpu(planned):
    assert planned(CUDA, floors={"cuda:1/transfer/in": 9})["cuda:1/transfer/in"].floor == 9


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"workloads": ["latency"]}, "needs a launcher"),
        ({"workloads": ["transfer"]}, "needs a GPU"),
        ({"workloads": ["peak"], "devices": ["cpu", "cuda:0"]}, "runs on cuda:0"),
        ({"quick": True, "floors": {"product/float32/4096": 9}}, "none of the floors"),
        ({"memory": "9" * 10**5 + " x y"}, "memory must be like"),
        ({"memory": "1000T"}, "does not fit"),
        ({"duration": "1m", "sizes": {"burn_in": 2**17}}, "lower sizes.burn_in"),
    ],
)
def test_what_was_asked_for_is_never_dropped(planned, data, cause):
    with pytest.raises(ValueError, match=cause):
        planned(**data)


def test_peak_tuning_adds_results_and_leaves_the_base_classical(planned):
    results = planned(base={"threads": 6}, peak={"product": {"arithmetic": "fast", "threads": 1}}, reportable=True)
    base, peak = results["product/float32/4096"], results["product/float32/4096/peak"]
    assert (base.threads, base.parameters["arithmetic"]) == (6, "classical")
    assert (peak.threads, peak.parameters["arithmetic"], peak.reference) == (1, "fast", None)
    assert [result.threads for result in results.values() if result.kind == "scaling"] == [1, 2, 4, 6]
    assert {name for name, result in results.items() if result.reference} == set(plan.REFERENCES)


def test_a_quick_check_is_a_part_of_the_default_one(planned):
    default = planned(CUDA)
    assert all(result == default[name] for name, result in planned(CUDA, quick=True).items())


def test_cores_are_told_apart_by_design_but_not_by_a_favoured_clock(tmp_path):
    clocks = {f"sys/devices/system/cpu/cpu{n}/cpufreq/cpuinfo_max_freq": x for n, x in enumerate([55, 52, 52, 52, 33])}
    write(tmp_path, clocks | {"sys/devices/cpu_atom/cpus": "2-3"})
    assert list(hosts.designs([0, 1, 2, 3, 4], tmp_path).values()) == [*["standard"] * 2, *["atom"] * 2, "low-clock"]
