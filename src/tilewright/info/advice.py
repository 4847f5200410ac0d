"""The settings in a machine's description that cost speed, each with its remedy."""

from collections.abc import Iterator

from tilewright.info.sections import Machine, facts, listed

# With these drivers, "powersave" is an ordinary governor that raises the clock under load.
_SELF_GOVERNING = ("intel_pstate", "amd-pstate-epp")
_AVX512_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")


def advise(machine: Machine) -> list[str]:
    """Sections that could not be read hold only an error, and give no advice."""
    return [line for topic in (_processor, _threads, _memory, _counters, _blas, _gpus) for line in topic(machine)]


def _processor(machine: Machine) -> Iterator[str]:
    cpu, chosen = facts(machine, "cpu"), facts(machine, "settings").get("isa")
    if "powersave" in (cpu.get("governor") or "") and cpu["frequency_driver"] not in _SELF_GOVERNING:
        yield "The powersave governor holds the clock at its lowest: run `cpupower frequency-set -g performance`."
    if cpu.get("boost") is False:
        yield "Boost is off, so the clock stays at its base rate."
    if cpu and chosen and chosen != (widest := cpu["instruction_sets"][0]):
        yield f"The instruction set is held to {chosen}, though this CPU has {widest}: unset TILEWRIGHT_ISA."


def _threads(machine: Machine) -> Iterator[str]:
    if not (cores := facts(machine, "cores")):
        return
    threads, usable = cores["threads"], cores["usable"]
    if cores["limited_by"]:
        yield f"Only {usable} of {cores['online']} hardware threads may be used, because of {cores['limited_by']}."
    if threads < usable:
        yield f"The threads are held to {threads} of {usable} by {cores['threads_set_by']}."
    if threads > usable:
        yield f"{threads} threads will contend for {usable} cores: lower {cores['threads_set_by']}."


def _memory(machine: Machine) -> Iterator[str]:
    if facts(machine, "memory").get("transparent_huge_pages") == "never":
        yield "Without huge pages, big arrays are slow: put madvise in /sys/kernel/mm/transparent_hugepage/enabled."
    if bare := [str(node["node"]) for node in listed(machine, "numa") if node["cpus"] and node["bytes"] == 0]:
        yield f"NUMA node {', '.join(bare)} has cores but no memory, so all their traffic is remote: check its modules."


def _counters(machine: Machine) -> Iterator[str]:
    counters = facts(machine, "counters")
    if (level := counters.get("perf_event_paranoid") or 0) > 2 and not counters["countable"]:
        yield f"perf_event_paranoid is {level}, which blocks all counters: run `sysctl kernel.perf_event_paranoid=2`."


def _blas(machine: Machine) -> Iterator[str]:
    kernel, forced = facts(machine, "blas").get("kernel"), facts(machine, "variables").get("OPENBLAS_CORETYPE")
    if not (forced and kernel):
        return
    if kernel not in _AVX512_KERNELS and "avx512" in facts(machine, "cpu").get("instruction_sets", ()):
        yield f"OPENBLAS_CORETYPE holds NumPy to its {kernel} kernel, without AVX-512, and so slows it: unset it."
    else:
        yield f"OPENBLAS_CORETYPE forces NumPy's kernel to {kernel}, which may not be this CPU's fastest: unset it."


def _gpus(machine: Machine) -> Iterator[str]:
    if facts(machine, "variables").get("CUDA_LAUNCH_BLOCKING") == "1":
        yield "CUDA_LAUNCH_BLOCKING makes every kernel wait, so copies cannot overlap them: unset it."
    for gpu in listed(machine, "cuda"):
        name, limit, usual = gpu["device"], gpu["power_limit_watts"], gpu["default_power_limit_watts"]
        if limit and usual and limit < usual:
            yield f"{name} is capped at {limit:.0f} of {usual:.0f} W: see `nvidia-smi --power-limit`."
        if (lanes := gpu["pcie_lanes"]) and lanes < (gpu["max_pcie_lanes"] or 0):
            yield f"{name} uses {lanes} of {gpu['max_pcie_lanes']} PCIe lanes: if that lasts under load, reseat it."
        if errors := gpu["uncorrected_ecc_errors"]:
            yield f"{name} has had {errors} uncorrected memory errors since its driver was loaded."
