"""A site's fields against what was detected."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilewright.check.site.claims import disagreements

XEON = {
    "host": {"os": "Red Hat Enterprise Linux 8.6 (Ootpa)", "kernel": "4.18.0-372.9.1.el8.x86_64"},
    "cpu": {"model": "Intel(R) Xeon(R) CPU E5-2680 v3 @ 2.50GHz", "sockets": 2, "cores": 24, "hardware_threads": 48}
    | {"max_mhz": 3300},
    "caches": [
        {"name": name, "bytes": kibibytes * 1024, "shared_by": sharers}
        for name, kibibytes, sharers in [("L1d", 48, 2), ("L1i", 32, 2), ("L2", 1280, 2), ("L3", 15360, 12)]
    ],
    "memory": {"total_bytes": int(251.5 * 2**30)},
    "cuda": [{"name": "NVIDIA A100-SXM4-80GB"}],
    "opencl": {"error": "not installed"},
}
# For each field: ways to say the truth, and falsehoods.
CLAIMS = {
    "hw_cpu_name": (["Intel Xeon E5-2680 v3", "2 x XEON E5 2680v3 (Haswell)", "Xeon"], ["Xeon E5-2680", "AMD EPYC"]),
    "hw_nchips": (["2", "nn"], ["1"]),
    "hw_ncores": (["24", "2 x 12"], ["48"]),
    "hw_ncoresperchip": (["12"], ["24"]),
    "hw_nthreadspercore": (["2"], ["1"]),
    "hw_cpu_nominal_mhz": (["2500", "2.5 GHz", "2,500"], ["2600"]),
    "hw_cpu_max_mhz": (["3300"], ["3700"]),
    "hw_pcache": (["32 KB I + 48 KB D on chip per core", "80 KiB"], ["32 KB I + 32 KB D on chip per core"]),
    "hw_scache": (["1.25 MB I+D on chip per core", "1,280K", "1,25 MB"], ["1 MB I+D on chip per core"]),
    "hw_tcache": (["30 MB I+D on chip per chip", "15 MB shared / 6 cores"], ["45 MB I+D on chip per chip", "None"]),
    "hw_memory": (["256 GB (16 x 16 GB 2Rx4)", "256GiB", "16 x 16 GB", "270 GB", "251.5 GB"], ["272 GB", "192 GB"]),
    "sw_os": (["RHEL 8", "RedHat 8.6, kernel 4.18.0-372.9.1.el8", "Linux"], ["RHEL 8.4", "SLES 15", "RHEL 4.18.0-37"]),
    "hw_accel_name": (["Tesla A100 80 GB", "A100", "N/A", "AMD Instinct MI250X"], ["NVIDIA H100", "NVIDIA A10"]),
}


@pytest.mark.parametrize("prefix", ["", "node_compute_", "node_gpu_2_"])
@pytest.mark.parametrize("field", CLAIMS)
def test_only_falsehoods_are_listed(field, prefix):
    truths, falsehoods = CLAIMS[field]
    assert [claim for claim in truths + falsehoods if disagreements({prefix + field: claim}, XEON)] == falsehoods


def test_of_several_kinds_of_node_the_compute_node_that_fits_best_is_compared():
    kinds = {"thin": ("compute", "1", "8"), "fat": ("Compute, head", "2", "48"), "nfs": ("Fileserver", "2", "24")}
    keys = ("purpose", "hw_nchips", "hw_ncores")
    fields = {f"node_{kind}_{key}": values[n] for kind, values in kinds.items() for n, key in enumerate(keys)}
    assert disagreements(fields, XEON) == ["node_fat_hw_ncores says '48', but this machine has 24"]


@pytest.mark.parametrize(("modules", "each"), [(16, 16), (24, 32), (16, 64)])
def test_one_lost_module_shows(modules, each):
    def found(count):
        return disagreements({"hw_memory": f"{modules * each} GB"}, {"memory": {"total_bytes": count * each * 1.056e9}})

    assert not found(modules)
    assert "but this machine has" in found(modules - 1)[0]


def test_what_is_hidden_is_no_disagreement():
    fields = {field: falsehoods[0] for field, (_, falsehoods) in CLAIMS.items()}
    assert not disagreements(fields, {section: {"error": "unreadable"} for section in XEON})
    cpu = {"model": "AMD EPYC", "max_mhz": 2450, "frequency_driver": "acpi-cpufreq", "boost": True}
    assert not disagreements({"hw_cpu_name": "AMD EPYC 7763", "hw_cpu_max_mhz": "3500"}, {"cpu": cpu})


def test_a_missing_card_shows():
    assert "no accelerator" in disagreements({"hw_accel_name": "Tesla K80"}, XEON | {"cuda": []})[0]


@given(st.lists(st.sampled_from([*"09.,x( -", "GB", "9" * 400, "RHEL", "\u0663", "\u212a"]) | st.text()).map("".join))
def test_any_value_can_be_compared(claim):
    assert all(line.partition(" ")[0] in CLAIMS for line in disagreements(dict.fromkeys(CLAIMS, claim), XEON))
