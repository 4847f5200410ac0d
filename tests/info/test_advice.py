import copy

import pytest

from tilewright.info.advice import advise

GPU = {"device": "cuda:0", "power_limit_watts": 700, "default_power_limit_watts": 700, "uncorrected_ecc_errors": 0}
SOUND = {
    "cpu": {"governor": "performance", "frequency_driver": "acpi-cpufreq", "instruction_sets": ["avx512", "avx2"]},
    "numa": [{"node": 0, "cpus": "0-7", "bytes": 1}, {"node": 1, "cpus": "", "bytes": 0}],
    "cores": {"online": 8, "usable": 8, "limited_by": None, "threads": 8, "threads_set_by": "OMP_NUM_THREADS"},
    "memory": {"transparent_huge_pages": "madvise"},
    "counters": {"countable": [], "perf_event_paranoid": 2},
    "blas": {"kernel": "Haswell"},
    "settings": {"isa": None},
    "variables": {},
    "cuda": [GPU | {"pcie_lanes": 16, "max_pcie_lanes": 16}],
}


def changed(section, **changes):
    machine = copy.deepcopy(SOUND)
    (machine[section][0] if isinstance(machine[section], list) else machine[section]).update(changes)
    return machine


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        (changed("cpu", governor="powersave"), "powersave"),
        (changed("cpu", boost=False), "Boost"),
        (changed("settings", isa="avx2"), "TILEWRIGHT_ISA"),
        (changed("cores", online=64, limited_by="the affinity mask"), "8 of 64"),
        (changed("cores", threads=1), "1 of 8 by OMP_NUM_THREADS"),
        (changed("cores", threads=99), "contend"),
        (changed("memory", transparent_huge_pages="never"), "huge pages"),
        (changed("numa", bytes=0), "node 0 has cores but no memory"),
        (changed("counters", perf_event_paranoid=4), "kernel.perf_event_paranoid=2"),
        (changed("variables", OPENBLAS_CORETYPE="Haswell"), "without AVX-512"),
        (changed("cuda", power_limit_watts=300), "300 of 700 W"),
        (changed("cuda", pcie_lanes=4), "4 of 16"),
        (changed("cuda", uncorrected_ecc_errors=2), "2 uncorrected"),
    ],
)
def test_each_costly_setting_is_pointed_out(machine, words):
    (line,) = advise(machine)
    assert words in line


def test_a_sound_or_an_unreadable_machine_gets_no_advice():
    assert advise(SOUND) == []
    assert advise(changed("cpu", governor="powersave", frequency_driver="intel_pstate")) == []
    assert advise({section: {"error": "hidden"} for section in SOUND}) == []
    assert advise(changed("variables", OPENBLAS_CORETYPE="Haswell") | {"blas": {"error": "hidden"}}) == []
