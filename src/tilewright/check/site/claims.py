"""Hold a site's fields against the machine's description. What either side does not state is no disagreement."""

import math
import re
from collections.abc import Callable
from functools import partial

from tilewright.info.sections import Machine, accelerators, facts, listed
from tilewright.measure.display import amount

Check = Callable[[str, Machine], object]  # gives what was detected, if that differs

_SIZE = re.compile(r"(?:(\d+) ?x ?)?(\d+(?:\.\d+)?) ?([KMGT])(?:i?B(?:ytes?)?)?\b", re.IGNORECASE)
_NOTHING = re.compile(r"none|n/?a|not applicable|-+", re.IGNORECASE)
_MAKERS = {"intel": "intel|xeon", "amd": "amd|epyc|ryzen|opteron|radeon|instinct", "nvidia": "nvidia|tesla|geforce"}
_SYSTEMS = {
    **{name: name for name in ("ubuntu", "debian", "centos", "rocky", "alma", "fedora", "oracle", "amazon", "windows")},
    **{"red hat": "red ?hat|rhel", "suse": "suse|sles"},
}
_KERNEL = re.compile(r"\b\d\.\d+\.\d+-\d[\w.+-]*\w")
# The parts of a chip's name that hold digits but do not tell which chip it is.
_DECORATION = re.compile(
    r"\([^)]*\)|@.*|\b[\d.]+ ?(?:[gm]hz|gi?b|w)\b|\b\d+[ -]?cores?\b|\b\d+\w\w gen\w*|^\d+ ?x |\b0\b|\b\d\d?c\b"
    r"|aarch64|x86.64|ppc64\w*|gfx\w+|sxm\d?|hbm\w*|pcie ?[\d.]*|epyc|xeon|gold|silver|platinum|tesla|rtx|gtx"
)


def disagreements(fields: dict[str, str], machine: Machine) -> list[str]:
    """SPEChpc describes each kind of node apart. The machine is held to the kind of compute node that fits it best."""
    prefixes = dict.fromkeys(found[1] for name in fields if (found := _OF_A_NODE.fullmatch(name)))
    computing = [each for each in prefixes if "compute" in fields.get(f"{each}purpose", each).lower()]
    kinds = [_disagreements(fields, machine, prefix) for prefix in computing or prefixes]
    return _disagreements(fields, machine, "") + min(kinds, key=len, default=[])


def _disagreements(fields: dict[str, str], machine: Machine, prefix: str) -> list[str]:
    found = []
    for field, check in _CHECKS.items():
        if field.startswith("hw_accel") and fields.get(f"{prefix}hw_accel_type", "").upper() == "CPU":
            continue
        if (name := prefix + field) in fields and (detected := check(fields[name][:300], machine)):
            found.append(f"{name} says {fields[name]!r}, but this machine has {detected}")
    return found


def _numbers(text: str) -> list[float]:
    return [float(each) for each in re.findall(r"\d+(?:\.\d+)?", _ungrouped(text))]


def _ungrouped(text: str) -> str:
    return re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text)


def _sizes(text: str) -> list[float]:
    found = _SIZE.findall(re.sub(r"(?<=\d),(?=\d)", ".", _ungrouped(text)))
    return [float(count or 1) * float(each) * 1024 ** " KMGT".index(unit.upper()) for count, each, unit in found]


def _family(text: str, families: dict[str, str]) -> set[str]:
    return {name for name, pattern in families.items() if re.search(pattern, text, re.IGNORECASE)}


def _other_family(claim: str, detected: str, families: dict[str, str]) -> bool:
    ours, theirs = _family(claim, families), _family(detected, families)
    return bool(ours and theirs and not ours & theirs)


def _model(name: str) -> list[str]:
    """`Xeon(R) CPU E5-2680 v3 @ 2.50GHz` and `Xeon E5 2680v3` both give e, 5, 2680, v, 3."""
    words = re.findall(r"[a-z0-9]+", _DECORATION.sub(" ", name.lower()))
    return [part for word in words if not word.isalpha() for part in re.findall(r"\d+|[a-z]+", word)]


def _other_chip(claim: str, detected: str) -> bool:
    """A virtual machine may hide the model's number, and a site may leave it out."""
    ours, theirs = _model(claim), _model(detected)
    return _other_family(claim, detected, _MAKERS) or bool(ours and theirs and ours != theirs)


def _cpu_name(claim: str, machine: Machine) -> object:
    detected = facts(machine, "cpu").get("model") or ""
    return _other_chip(claim, detected) and _other_chip(claim.partition(",")[0], detected) and detected


def _count(things: str, per: str | None, claim: str, machine: Machine) -> object:
    total, groups = facts(machine, "cpu").get(things), facts(machine, "cpu").get(per) if per else 1
    if not (total and groups and (numbers := _numbers(claim))):
        return None
    detected = math.ceil(total / groups)  # Only some cores of a hybrid chip have two threads.
    return detected not in (*numbers, math.prod(numbers)) and detected


def _megahertz(claim: str) -> float | None:
    number = next(iter(_numbers(claim)), None)
    return number * 1000 if number and number < 10 else number


def _top_clock(claim: str, machine: Machine) -> object:
    claimed, detected = _megahertz(claim), (cpu := facts(machine, "cpu")).get("max_mhz")
    if not (claimed and detected) or math.isclose(claimed, detected, rel_tol=0.05):
        return None
    hides_boost = cpu.get("frequency_driver") == "acpi-cpufreq" and cpu.get("boost")
    return not (hides_boost and detected < claimed) and f"a top clock of {detected} MHz"


def _base_clock(claim: str, machine: Machine) -> object:
    claimed, top = _megahertz(claim), facts(machine, "cpu").get("max_mhz")
    if claimed and (named := re.search(r"@ (\d+\.\d+)GHz", facts(machine, "cpu").get("model") or "")):
        return not math.isclose(claimed, float(named[1]) * 1000, rel_tol=0.02) and f"a base clock of {named[1]} GHz"
    return claimed and top and claimed > 1.05 * top and f"a top clock of {top} MHz"


def _cache(level: str, claim: str, machine: Machine) -> object:
    """A size may be that of one cache, of a chip's, or of the machine's."""
    caches = [cache for cache in listed(machine, "caches") if cache["name"].startswith(level)]
    threads, chips = (facts(machine, "cpu").get(name) or 1 for name in ("hardware_threads", "sockets"))
    sizes = _sizes(claim)

    def is_stated(each: int, shared_by: int) -> bool:
        counts = (1, threads / shared_by / chips, threads / shared_by)
        return any(math.isclose(stated, each * count, rel_tol=0.03) for stated in sizes for count in counts)

    if not caches or not (sizes or _NOTHING.fullmatch(claim)):
        return None
    stated = [is_stated(cache["bytes"], cache["shared_by"]) for cache in caches]
    together = is_stated(sum(cache["bytes"] for cache in caches), caches[0]["shared_by"])
    agrees = all(stated) or (len(sizes) == 1 and (any(stated) or together))
    return not agrees and " and ".join(f"{amount(cache['bytes'])} of {cache['name']}" for cache in caches)


def _memory(claim: str, machine: Machine) -> object:
    """Firmware and the kernel keep about 2% and up to a gigabyte. One lost module of 24, at 4%, must still show."""
    detected, sizes = facts(machine, "memory").get("total_bytes"), _sizes(claim)
    if not (detected and sizes):
        return None
    # Modules come in binary sizes. Read as decimal, a round total would hide the loss of one in 16.
    readings = [sizes[0]] if sizes[0] % 2**34 == 0 else [sizes[0], sizes[0] / 1.024**3, sizes[0] / 1.024**4]
    agrees = any(0.97 * each - min(2**30, each / 8) <= detected <= 1.03 * each for each in readings)
    return not agrees and amount(detected)


def _system(claim: str, machine: Machine) -> object:
    name, kernel = facts(machine, "host").get("os") or "", facts(machine, "host").get("kernel")
    ours, theirs = (_release(text) for text in (claim, name))
    same_family = _family(claim, _SYSTEMS) & _family(name, _SYSTEMS)
    if _other_family(claim, name, _SYSTEMS) or (same_family and ours[: len(theirs)] != theirs[: len(ours)]):
        return name
    kernels = _KERNEL.findall(claim)
    is_stated = any(f"{kernel}.".replace("-", ".").startswith(f"{each}.".replace("-", ".")) for each in kernels)
    return kernel and kernels and not is_stated and f"kernel {kernel}"


def _release(text: str) -> list[int]:
    text = re.sub(r"(?i)x86.64|(aarch|amd|arm)64|64.?bit|kernel:? *[\w.-]+", "", _KERNEL.sub("", text))
    found = re.search(r"\d+(?:(?:\.|[ -]?SP ?)\d+)*", text, re.IGNORECASE)
    return [int(part) for part in re.findall(r"\d+", found[0])] if found else []


def _accelerator(claim: str, machine: Machine) -> object:
    names = [device["name"] or "" for backend in ("cuda", "opencl") for device in accelerators(machine, backend)]
    if _NOTHING.fullmatch(claim) or not all(_other_chip(claim, name) for name in names):
        return None
    # The maker's own interface must have answered, or the device may just be out of sight.
    asked = machine.get("cuda" if "nvidia" in _family(claim, _MAKERS) else "opencl")
    return isinstance(asked, list) and (", ".join(dict.fromkeys(names)) or "no accelerator that tilewright can see")


_CHECKS: dict[str, Check] = {
    "hw_cpu_name": _cpu_name,
    "hw_nchips": partial(_count, "sockets", None),
    "hw_ncores": partial(_count, "cores", None),
    "hw_ncoresperchip": partial(_count, "cores", "sockets"),
    "hw_nthreadspercore": partial(_count, "hardware_threads", "cores"),
    "hw_cpu_mhz": _base_clock,
    "hw_cpu_nominal_mhz": _base_clock,
    "hw_cpu_max_mhz": _top_clock,
    "hw_pcache": partial(_cache, "L1"),
    "hw_scache": partial(_cache, "L2"),
    "hw_tcache": partial(_cache, "L3"),
    "hw_memory": _memory,
    "sw_os": _system,
    "hw_accel_name": _accelerator,
    "hw_accel_model": _accelerator,
}
_OF_A_NODE = re.compile(rf"(node_\w+_)(?:{'|'.join(_CHECKS)})")
