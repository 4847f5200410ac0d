"""CPU quotas and memory limits, read from made-up cgroup trees."""

import psutil
import pytest

from tilewright.machine.cgroups import cpu_quota, directories
from tilewright.machine.memory import available_memory

PROC = "22 1 0:20 / /proc rw shared:5 - proc proc rw\n"
VERSION_2 = PROC + "30 1 0:26 / /cg rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
HYBRID = (
    VERSION_2
    + "31 1 0:27 / /v1/cpuset rw - cgroup cgroup rw,cpuset\n"
    + "32 1 0:28 / /v1/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    + "33 1 0:29 / /v1/memory rw - cgroup cgroup rw,memory\n"
)


@pytest.fixture
def tree(tmp_path):
    def make(groups, mounts, files):
        for name, text in {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("outer", "inner", "cores"), [(200000, "max", 2), (200000, 800000, 2), (400000, 50000, 0.5), ("max", "max", None)]
)
def test_the_tightest_nested_quota_counts(tree, outer, inner, cores):
    files = {"cg/job/cpu.max": f"{outer} 100000", "cg/job/step/cpu.max": f"{inner} 100000"}
    assert cpu_quota(tree("0::/job/step", VERSION_2, files | {"cg/other/cpu.max": "1000 100000"})) == cores


def test_version_1_keeps_its_controllers_on_a_hybrid_machine(tree):
    files = {
        "v1/cpu/cpu.cfs_quota_us": -1,
        "v1/cpu/cpu.cfs_period_us": 100000,
        "v1/cpu/job/cpu.cfs_quota_us": 75000,
        "v1/cpu/job/cpu.cfs_period_us": 50000,
    }
    root = tree("3:cpuset:/other\n2:cpu,cpuacct:/job\n0::/slice", HYBRID, files)
    assert cpu_quota(root) == 1.5
    assert directories("pids", root) == [root / "cg/slice", root / "cg"]


def test_a_container_sees_only_its_own_branch(tree):
    mounts = "30 1 0:26 /pods/a\\040b /cg rw - cgroup2 none rw\n31 1 0:26 /pods/c /elsewhere rw - cgroup2 none rw"
    root = tree("0::/pods/a b/x:y", mounts, {})
    assert directories("cpu", root) == [root / "cg/x:y", root / "cg"]


def test_a_group_outside_the_namespace_is_out_of_sight(tree):
    assert directories("cpu", tree("0::/../other", VERSION_2, {})) == []


def test_no_cgroups_means_no_limit(tmp_path):
    assert cpu_quota(tmp_path) is None
    assert 0 < available_memory(tmp_path) <= psutil.virtual_memory().total


def test_an_ancestors_memory_limit_binds_and_cached_files_are_free(tree):
    files = {
        "cg/job/memory.max": 1000,
        "cg/job/memory.current": 900,
        "cg/job/memory.stat": "anon 600\nactive_file 100\ninactive_file 200",
        "cg/job/step/memory.max": "max",
        "cg/job/step/memory.current": 10,
    }
    assert available_memory(tree("0::/job/step", VERSION_2, files)) == 400


@pytest.mark.parametrize(("used", "left"), [(700, 350), (2000, 0)])
def test_version_1_memory_limit(tree, used, left):
    files = {
        "v1/memory/memory.limit_in_bytes": 2**63 - 4096,
        "v1/memory/memory.usage_in_bytes": 5000,
        "v1/memory/job/memory.limit_in_bytes": 1000,
        "v1/memory/job/memory.usage_in_bytes": used,
        "v1/memory/job/memory.stat": "inactive_file 1\ntotal_inactive_file 50",
    }
    assert available_memory(tree("4:memory:/job\n0::/", HYBRID, files)) == left


@pytest.mark.parametrize(("high", "most", "left"), [(800, "max", 700), (800, 1000, 700), ("max", 1000, 900)])
def test_the_limit_at_which_a_group_is_stalled_counts(tree, high, most, left):
    files = {"cg/job/memory.high": high, "cg/job/memory.max": most, "cg/job/memory.current": 100}
    assert available_memory(tree("0::/job", VERSION_2, files)) == left


def test_a_version_1_container_is_bound_by_a_limit_above_its_branch(tree):
    files = {
        "cg/memory.limit_in_bytes": 2**63 - 4096,
        "cg/memory.usage_in_bytes": 100,
        "cg/memory.stat": "hierarchical_memory_limit 1000\ntotal_inactive_file 0",
    }
    assert (
        available_memory(tree("4:memory:/pod/box", "33 1 0:29 /pod/box /cg ro - cgroup none rw,memory", files)) == 900
    )
