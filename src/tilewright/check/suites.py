"""Read a suite, and refuse one that no host could run as it is written."""

import difflib
import math
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from tilewright import settings
from tilewright.check import plan
from tilewright.check.hosts import Host, floor_devices
from tilewright.check.results.record import HUGE, TINY
from tilewright.check.results.verdict import LEAST_REPORTABLE_RUNS
from tilewright.check.schema import TUNABLE, WORKLOADS, Sizes, Suite, Tuning, memory_bytes
from tilewright.machine import storage

MOST_BYTES = 1 << 20
_MOST_CORES = 8192  # as in Linux


def load(path: Path | None, **options: Any) -> Suite:
    """The suite in this file, or the default one, with the keys that options replace. Raises ValueError or OSError."""
    if path is None:
        return parse(options)
    with storage.naming(path), path.open(encoding="utf-8-sig") as file:
        if len(text := file.read(MOST_BYTES + 1)) > MOST_BYTES:
            raise ValueError("a suite is at most 1 MiB")
        if not text.strip():  # Its floors may have been lost with the rest.
            raise ValueError("the file is empty: for the default suite, name none")
        try:
            return parse(tomllib.loads(text) | options)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ValueError(f"not valid TOML: {error}") from error


def parse(data: dict[str, Any]) -> Suite:
    _check_keys(data)
    try:
        suite = msgspec.convert(data, Suite)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("$.", "").replace(" | null", "")) from error
    _know(suite.workloads or (), WORKLOADS, "workload")
    for device in suite.devices or ():
        settings.config(device=device)
    for tuning in (suite.base, *suite.peak.values()):
        settings.config(**asdict(tuning))
    if suite.base.arithmetic not in (None, "classical"):
        raise ValueError("health is judged on classical arithmetic: ask for another in [peak.product], not in [base]")
    if idle := [name for name in suite.peak if name not in (suite.workloads or WORKLOADS)]:
        raise ValueError(f"[peak.{idle[0]}] tunes a workload that is not among the suite's")
    if suite.burn_seconds and suite.memory is not None:
        memory_bytes(suite.memory, 0)
    if suite.reportable:
        _check_reportable(suite)
    _check_floors(suite)
    return suite


def _know(names: Iterable[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name[:100].lower(), known, n=1, cutoff=0.6 if len(known) < 20 else 0)
            hint = f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(known)}"
            raise ValueError(f"unknown {what} {name[:100]!r}: {hint}")


def _check_keys(data: dict[str, Any]) -> None:
    def table(value: Any) -> dict[str, Any]:
        return value if isinstance(value, dict) else {}  # msgspec names a wrong type

    _know(data, Suite.__struct_fields__, "key")
    _know(table(data.get("sizes")), Sizes.__struct_fields__, "[sizes] key")
    _know(table(data.get("base")), Tuning.__struct_fields__, "[base] key")
    _know(table(data.get("peak")), TUNABLE, "[peak] workload")
    for name, tuning in table(data.get("peak")).items():
        _know(table(tuning), Tuning.__struct_fields__, f"[peak.{name}] key")


def _check_reportable(suite: Suite) -> None:
    breaches = {
        "be quick": suite.quick,
        "change the sizes": suite.sizes != Sizes(),
        "change run_seconds": suite.run_seconds,
        f"leave out any of {', '.join(TUNABLE)}": not {*TUNABLE} <= {*(suite.workloads or WORKLOADS)},
        "leave out the cpu": "cpu" not in (suite.devices or ["cpu"]),
        f"have fewer than {LEAST_REPORTABLE_RUNS} repeats": (suite.repeats or math.inf) < LEAST_REPORTABLE_RUNS,
    }
    if breach := next((text for text, is_breached in breaches.items() if is_breached), None):
        raise ValueError(f"a reportable check cannot {breach}")


def _check_floors(suite: Suite) -> None:
    """One suite serves hosts of any size, quick or not, with a launcher or without. So may its floors."""
    if not suite.floors:
        return
    devices = dict.fromkeys([*(suite.devices or ["cpu"]), *floor_devices(suite)], True)
    host = Host(dict.fromkeys(range(_MOST_CORES), ""), threads=1, isa="", stream_bytes=8, devices=devices, ranks=2)
    forms = (replace(suite, quick=quick, duration=1) for quick in (False, True))
    names = [result.name for form in forms for result in plan.results(form, host)]
    _know(suite.floors, dict.fromkeys(names), "result in [floors]")
    for name, floor in suite.floors.items():
        if not TINY <= floor <= HUGE:
            raise ValueError(f"the floor of {name} must be a positive number below {HUGE:g}, not {floor}")
