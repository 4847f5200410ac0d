"""A machine's description as short lines, for a terminal or a page."""

from typing import Any

from tilewright.backends import registry
from tilewright.measure.display import amount

TITLES = {"cpu": "CPU", "numa": "NUMA", "blas": "NumPy's BLAS", "mpi": "MPI", "kernel_cache": "Kernel cache"}
TITLES |= {backend.name: backend.title for backend in registry.DEVICES}


def lines(machine: dict[str, Any]) -> list[tuple[str, list[str]]]:
    """Each section's title, and a line for each thing in it."""
    return [(TITLES.get(name, name.capitalize()), _section(name, section)) for name, section in machine.items()]


def _section(name: str, section: Any) -> list[str]:
    if not section:
        return ["none"]
    if isinstance(section, dict) and "error" in section:
        return [section["error"]]
    if name == "variables":
        return [f"{variable}={value}" for variable, value in section.items()]
    if name == "counters":
        obstacles = [f"not {', '.join(each['events'])}, since {each['reason']}" for each in section["not_countable"]]
        return [_facts(section | {"not_countable": None}), *obstacles]
    if name == "libraries":
        return [", ".join(f"{library} {version}" for library, version in section.items() if version)]
    return [
        each if isinstance(each, str) else _facts(each)
        for each in (section if isinstance(section, list) else [section])
    ]


def _facts(facts: dict[str, Any]) -> str:
    """A missing governor is worth saying. Other unknowns are left out."""
    return "; ".join(_fact(key, value) for key, value in facts.items() if value is not None or key == "governor")


def _fact(key: str, value: Any) -> str:
    if key in ("name", "model", "library", "os") or (key == "device" and ":" in value):
        return str(value)
    if key.endswith("bytes"):
        key, value = key.removesuffix("bytes"), amount(value)
    elif isinstance(value, bool):
        value = "yes" if value else "no"
    elif isinstance(value, list):
        value = ", ".join(map(str, value)) or "none"
    label = key.replace("_", " ").strip()
    return f"{label}: {'unknown' if value is None else value}" if label else str(value)
