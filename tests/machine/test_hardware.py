from tilewright.machine import hardware

CPU = "sys/devices/system/cpu"


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def test_a_server_of_two_sockets_with_two_threads_a_core(tmp_path):
    files = {
        "proc/cpuinfo": "model\t\t: 85\nmodel name\t: Xeon 6148\nmicrocode\t: 0x2006b06\nflags\t\t: fpu",
        "proc/meminfo": "MemTotal:  4096 kB\nSwapTotal:  0 kB",
        "sys/kernel/mm/transparent_hugepage/enabled": "always madvise [never]",
        f"{CPU}/intel_pstate/no_turbo": 1,
    }
    for cpu in range(8):
        files[f"{CPU}/cpu{cpu}/topology/physical_package_id"] = cpu % 2
        files[f"{CPU}/cpu{cpu}/topology/thread_siblings_list"] = f"{cpu % 4},{cpu % 4 + 4}"
        files[f"{CPU}/cpu{cpu}/cpufreq/scaling_governor"] = "powersave" if cpu == 5 else "performance"
        files[f"{CPU}/cpu{cpu}/cpufreq/cpuinfo_max_freq"] = 3700000
    for node in (10, 2):
        files[f"sys/devices/system/node/node{node}/meminfo"] = (
            f"Node {node} MemTotal:   {node} kB\nNode {node} MemFree: 1 kB"
        )
        files[f"sys/devices/system/node/node{node}/cpulist"] = "0-3"
    root = tree(tmp_path, files)
    assert hardware.cpus(root) == {
        "model": "Xeon 6148",
        "microcode": "0x2006b06",
        "virtual": False,
        "sockets": 2,
        "cores": 4,
        "hardware_threads": 8,
        "max_mhz": 3700,
        "governor": "performance, powersave",
        "frequency_driver": None,
        "boost": False,
    }
    assert hardware.numa_nodes(root) == [{"node": n, "cpus": "0-3", "bytes": n * 1024} for n in (2, 10)]
    assert list(hardware.memory(root).values()) == [4 << 20, 0, "never", None]


def test_what_linux_hides_is_unknown(tmp_path):
    assert hardware.cpus(tmp_path)["sockets"] is None
    assert hardware.caches(tmp_path) == hardware.numa_nodes(tmp_path) == []
