"""Turn a suite into the results that a host owes. Each says all that a child needs to measure it."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilewright.bench import of_stencils
from tilewright.check.hosts import Host
from tilewright.check.results.record import LATENCY, Result, Run
from tilewright.check.schema import BURN_IN_MATRICES, ON_RANKS, WORKLOADS, Suite, Tuning, memory_bytes
from tilewright.machine.memory import available_memory
from tilewright.measure.display import amount
from tilewright.settings import MAX_THREADS

DTYPES = ("float32", "float64")
STENCILS = {"heat2d": (2, 32, 4), "heat3d": (3, 16, 8)}  # dimensions, steps, and operations a point
BURN_IN_MEMORY = "25%"
# The figures that score 1: round numbers near those of two Zen 5 cores. Scores compare only while these stand.
REFERENCES = {
    "peak/float32": 500.0,
    "peak/float64": 250.0,
    "bandwidth/float64": 100.0,
    "product/float32/2048": 470.0,
    "product/float64/2048": 235.0,
    "product/float32/4096": 470.0,
    "product/float64/4096": 235.0,
    "stencil/heat2d/4096": 20.0,
    "stencil/heat3d/256": 10.0,
}
_CHILD_BYTES = 200 << 20  # of a measuring process, with its libraries and workspace


def make(suite: Suite, host: Host) -> list[Result]:
    """Raises ValueError if the suite asks by name for something that would not be measured."""
    planned = results(suite, host)
    for kind in suite.workloads or ():
        if not any(result.kind == kind for result in planned):
            needs = "a launcher, such as mpiexec" if kind in ON_RANKS else "a GPU" if kind == "transfer" else "the cpu"
            raise ValueError(f"the workload {kind} needs {needs}")
    for device in host.devices if suite.devices else ():
        if not any(result.device == device for result in planned):
            raise ValueError(f"none of the suite's workloads runs on {device}")
    if suite.burn_seconds and "cpu" in host.devices:
        _require_room_to_burn(suite)
    if suite.reportable and host.is_cramped:
        raise ValueError("a reportable check needs more free memory, for arrays of four times the caches")
    if suite.floors and not any(result.name in suite.floors for result in planned):
        raise ValueError(f"none of the floors, such as {next(iter(suite.floors))}, is for a result of this check")
    for backend, reason in host.unusable.items():
        planned.append(
            Result(f"{backend}/detection", "product", "GFLOP/s", 0, 1, backend, runs=[Run("failed", reason)])
        )
    for result in planned:
        result.floor = suite.floors.get(result.name)
        result.reference = REFERENCES.get(result.name) if suite.reportable else None
    return planned


def results(suite: Suite, host: Host) -> list[Result]:
    planned: list[Result] = []
    if "cpu" in host.devices:
        planned += _tuned(suite, host, Tuning())
        for kind, tuning in suite.peak.items():
            for result in (each for each in _tuned(suite, host, tuning) if each.kind == kind):
                result.name += "/peak"
                planned.append(result)
        planned += _by_cores(suite, host)
    for device, has_float64 in host.devices.items():
        planned += _on_device(suite, device, has_float64) if device != "cpu" else ()
    planned += _on_ranks(suite, host) if host.ranks else ()
    planned = [result for result in planned if result.kind in (suite.workloads or WORKLOADS)]
    planned += _burn_ins(suite, host) if suite.burn_seconds else ()
    return list({result.name: result for result in planned}.values())


def _result(name: str, kind: str, unit: str, work: float, threads: int | None, **parameters: Any) -> Result:
    return Result(name, kind, unit, work / 1e9, planned_runs=1, threads=threads, parameters=parameters)


def _product(name: str, kind: str, dtype: str, side: int, threads: int | None, **others: Any) -> Result:
    operations = 2 * side**3
    parameters = {"dtype": dtype, "size": side, "arithmetic": "classical", "operations": operations} | others
    result = _result(name, kind, "GFLOP/s", operations, threads, **parameters)
    result.intensity = operations / (3 * side**2 * np.dtype(dtype).itemsize) if kind == "product" else None
    return result


def _tuned(suite: Suite, host: Host, tuning: Tuning) -> Iterator[Result]:
    threads, isa, sizes = tuning.threads or host.threads, tuning.isa or host.isa, suite.sizes
    for dtype in DTYPES:  # The child says how much work a call is, as it generates the code.
        yield _result(f"peak/{dtype}", "peak", "GFLOP/s", 0, threads, dtype=dtype, isa=isa)
    size = (sizes.bandwidth or host.stream_bytes) // 8 * 8
    yield _result("bandwidth/float64", "bandwidth", "GB/s", 3 * size, threads, dtype="float64", bytes=size, isa=isa)
    for side in sizes.product or ([2048] if suite.quick else [2048, 4096]):
        for dtype in DTYPES:
            name, arithmetic = f"product/{dtype}/{side}", tuning.arithmetic or "classical"
            yield _product(name, "product", dtype, side, threads, isa=isa, arithmetic=arithmetic)
    for name, (dimensions, steps, operations) in STENCILS.items():
        side = getattr(sizes, name)
        updates = of_stencils.StencilCase(name, (side,) * dimensions, steps, "float32").updates
        result = _result(f"stencil/{name}/{side}", "stencil", "Gpoint/s", updates, threads, dtype="float32", isa=isa)
        result.parameters |= {"stencil": name, "size": side, "steps": steps, "operations": operations * updates}
        # The steps may all be taken in the caches.
        result.intensity = operations * updates / (2 * 4 * side**dimensions)
        yield result


def _by_cores(suite: Suite, host: Host) -> Iterator[Result]:
    """A floor asks for its number of threads, so a host that has lost some is held to it."""
    floored = (int(found[1]) for name in suite.floors if (found := re.fullmatch("scaling/([1-9][0-9]{0,3})", name)))
    counts = {*(2**power for power in range(host.threads.bit_length())), host.threads, *floored}
    for threads in sorted(count for count in counts if count <= MAX_THREADS):
        yield _product(f"scaling/{threads}", "scaling", "float32", suite.sizes.scaling, threads, isa=host.isa)
    for core, design in host.designs.items():
        result = _product(f"core/{core}", "core", "float64", suite.sizes.core, 1, isa=host.isa, design=design)
        result.core = core
        yield result


def _on_device(suite: Suite, device: str, has_float64: bool) -> list[Result]:
    planned, size = [], suite.sizes.transfer // 4 * 4
    for dtype, large in (("float32", 8192), ("float64", 4096))[: 1 + has_float64]:
        for side in suite.sizes.device_product or ([2048] if suite.quick else [2048, large]):
            planned.append(_product(f"{device}/product/{dtype}/{side}", "product", dtype, side, None))
    for way in ("in", "out"):
        planned.append(_result(f"{device}/transfer/{way}", "transfer", "GB/s", size, None, bytes=size, direction=way))
    for result in planned:
        result.device = device
    return planned


def _on_ranks(suite: Suite, host: Host) -> Iterator[Result]:
    yield _result("latency", "latency", LATENCY, 1e9, None, bytes=8)
    yield _result("link", "link", "GB/s", size := suite.sizes.link // 8 * 8, None, bytes=size)
    side = suite.sizes.distributed or (2048 if suite.quick else 4096)
    for place in ("root", "resident"):
        name = f"distributed/float32/{side}/{place}"
        yield _product(name, "distributed", "float32", side, None, isa=host.isa, operands=place, ranks=host.ranks)


def _require_room_to_burn(suite: Suite) -> None:
    """A burn-in that the kernel killed for want of memory would fail a sound node."""
    free, side = available_memory(), suite.sizes.burn_in
    if suite.memory and memory_bytes(suite.memory, free) > 0.91 * free:
        raise ValueError(f"a burn-in of {suite.memory} does not fit in 90% of the {amount(free)} that are free")
    if (least := (BURN_IN_MATRICES + 1) * 8 * side**2 + _CHILD_BYTES) > free:
        raise ValueError(f"a burn-in needs {amount(least)}, and {amount(free)} is free: lower sizes.burn_in")


def _burn_ins(suite: Suite, host: Host) -> Iterator[Result]:
    """They run at once, so each GPU is left a thread to feed it."""
    asked = {"memory": suite.memory or BURN_IN_MEMORY, "seconds": suite.burn_seconds}
    for device in host.devices:
        if device == "cpu":
            threads = max(1, host.threads - len(host.devices) + 1)
            yield _product("burn-in", "burn-in", "float64", suite.sizes.burn_in, threads, isa=host.isa, **asked)
        else:
            result = _product(f"{device}/burn-in", "burn-in", "float32", suite.sizes.burn_in, None, **asked)
            result.device = device
            yield result
