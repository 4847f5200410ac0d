"""Look into a machine's description, in which any section may be missing, failed, or shaped by another release."""

from typing import Any

Machine = dict[str, Any]


def error(machine: Machine, section: str) -> str:
    """Why the section could not be read, if it could not."""
    return str(found.get("error", "")) if isinstance(found := machine.get(section), dict) else ""


def facts(machine: Machine, section: str) -> dict[str, Any]:
    return found if isinstance(found := machine.get(section), dict) and "error" not in found else {}


def listed(machine: Machine, section: str) -> list[dict[str, Any]]:
    return [each for each in found if isinstance(each, dict)] if isinstance(found := machine.get(section), list) else []


def accelerators(machine: Machine, backend: str) -> list[dict[str, Any]]:
    """OpenCL also lists CPUs."""
    return [device for device in listed(machine, backend) if device.get("type") != "cpu"]
