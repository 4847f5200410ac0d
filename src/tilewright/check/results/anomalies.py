"""Speeds that a sound machine does not show, found within one record and with no floor to go by.

Each rule yields a result and what is wrong with its speed.
"""

import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tilewright.check.results.record import Record, Result
from tilewright.info.sections import facts, listed

FAULTY = 0.75  # A core or a GPU that stays under this share of the rate of its like is faulty.
SLOW = 0.90  # Sound chips of one model differ by several percent, but not by more than this share allows.
SLOW_TRANSFER = 0.6  # A GPU on the far socket copies more slowly, and one with half of its lanes at half the rate.
SAGGED = 0.7  # A sound chip loses its boost clock as it warms up, but keeps more than this share of its rate.
SECOND_SPEED = 0.75  # The slower of two speeds is a finding if it is under this share of the faster.
ABOVE_PEAK = 1.25  # A product may pass the peak by less than this, since the clock differs between workloads.
DEVIATIONS = 5  # Chance gives this once in three million figures, and a large fleet has 30,000.
_DEVIATIONS_IN_A_MAD = 1.4826
_LEAST_UNITS = 4  # Fewer cores or GPUs show too little of how much sound ones differ.
_SHORTEST_BURN_IN = 5  # seconds; in less time nothing warms up, and one interruption would look like a trend
_STRETCHES = 10


class Anomaly(NamedTuple):
    result: Result
    text: str
    is_fault: bool = False  # whether it proves a fault, or only stands in the way of a pass


def find(record: Record) -> Iterator[Anomaly]:
    for rule in (_slow_cores, _slow_gpus, _unsteady_rates, peaks_below_products):
        yield from rule(record)


def spread_of_faster_half(speeds: Sequence[float]) -> float:
    """The standard deviation of the speeds' logarithms. Faults only slow things, so up to half cannot inflate it."""
    faster = sorted(speeds)[len(speeds) // 2 :]
    return _DEVIATIONS_IN_A_MAD * statistics.median(math.log(speed / faster[0]) for speed in faster)


def stretches(result: Result) -> list[float]:
    """The median rate in each tenth of a burn-in, in order of time."""
    rates = [reading.figure for run in result.runs if run.readings and result.is_sound(run) for reading in run.readings]
    count = min(_STRETCHES, len(rates))
    return [statistics.median(rates[len(rates) * n // count : len(rates) * (n + 1) // count]) for n in range(count)]


def _slow_cores(record: Record) -> Iterator[Anomaly]:
    """Each core is judged by its best sample: a passing disturbance slows some samples, and a bad core slows all."""
    alike: defaultdict[str, list[tuple[Result, float]]] = defaultdict(list)  # Each design of core is judged apart.
    for result in record.results:
        if result.core is not None and (times := [min(run.samples) for run in result.runs if result.is_sound(run)]):
            alike[f"{result.kind} {sorted(result.parameters.items())}"].append((result, result.figure_of(min(times))))
    socket_of = _socket_namer(record)
    for cores in alike.values():
        sockets = defaultdict(list)
        for result, rate in cores:
            sockets[socket_of(result.core or 0)].append((result, rate))
        yield from _lagging_parts({name: its for name, its in sockets.items() if name and len(its) >= _LEAST_UNITS})
        for result, share in _shares(cores):
            if share < FAULTY:
                yield Anomaly(result, _runs_at(f"core {result.core}", share), is_fault=True)


def _socket_namer(record: Record) -> Callable[[int], str]:
    """A function from a core's number to the name of its socket or, where a socket has several, of its NUMA node."""
    sockets, cores = (facts(record.machine, "cpu").get(key) for key in ("sockets", "cores"))
    if not (isinstance(sockets, int) and isinstance(cores, int) and 0 < sockets <= cores):
        sockets = cores = 1
    nodes = [node for node in listed(record.machine, "numa") if node.get("cpus")]
    if len(nodes) < sockets:  # Linux usually numbers the cores socket by socket, and then their second threads.
        return lambda core: f"socket {core % cores * sockets // cores}"
    names: dict[int, str] = {}
    for place, node in enumerate(nodes):
        name, cpus = f"socket {place * sockets // len(nodes)}", str(node["cpus"])
        if len(nodes) > sockets:  # Firmware that deals the cores out in turn may number the nodes in that way too.
            name = f"NUMA node {node.get('node')}" + (f" of {name}" if "-" in cpus else "")
        for first, last in re.findall(r"(\d{1,4})(?:-(\d{1,4}))?", cpus):
            names |= dict.fromkeys(range(int(first), int(last or first) + 1), name)
    return lambda core: names.get(core, "")


def _slow_gpus(record: Record) -> Iterator[Anomaly]:
    """Each GPU is judged by its best run, beside the others of its model."""
    devices = listed(record.machine, "cuda") + listed(record.machine, "opencl")
    models = {str(device.get("device")): device.get("name") for device in devices}
    alike: defaultdict[str, list[tuple[Result, float]]] = defaultdict(list)
    for result in record.results:
        if result.device != "cpu" and (figures := result.figures):
            workload = re.sub(r":\d+", "", result.name), sorted(result.parameters.items())
            alike[f"{models.get(result.device)} {workload}"].append((result, max(figures)))
    for gpus in alike.values():
        is_transfer = gpus[0][0].kind == "transfer"
        for result, share in _shares(gpus):
            if share < (SLOW_TRANSFER if is_transfer else FAULTY):
                yield Anomaly(result, _runs_at(f"GPU {result.device}", share), is_fault=not is_transfer)
        if not is_transfer:
            yield from _lagging_parts({f"GPU {result.device}": [(result, rate)] for result, rate in gpus})


def _shares(rates: list[tuple[Result, float]]) -> list[tuple[Result, float]]:
    usual = statistics.median_high(rate for _, rate in rates)
    return [(result, rate / usual) for result, rate in rates]


def _lagging_parts(parts: dict[str, list[tuple[Result, float]]]) -> Iterator[Anomaly]:
    """The sockets or GPUs that are slower than the rest by far more than the rest differ among themselves."""
    if len(parts) < 2:
        return
    levels = {name: statistics.median(rate for _, rate in units) for name, units in parts.items()}
    usual = statistics.median_high(levels.values())
    rest = [rate for name, units in parts.items() if levels[name] >= SLOW * usual for _, rate in units]
    if len(rest) < _LEAST_UNITS:
        return
    spread = _DEVIATIONS_IN_A_MAD * statistics.median(abs(math.log(rate / usual)) for rate in rest)
    for name, level in levels.items():
        if level / usual < min(SLOW, math.exp(-DEVIATIONS * spread)):
            yield Anomaly(parts[name][0][0], _runs_at(name, level / usual))


def _runs_at(part: str, share: float) -> str:
    return f"{part} runs at {share:.0%} of the others' rate"


def _unsteady_rates(record: Record) -> Iterator[Anomaly]:
    """Workloads whose speed depends on where the system places a process, or the hypervisor a core, are left out."""
    steady_kinds = {"peak", "product", "stencil", "distributed"}
    if facts(record.machine, "cpu").get("virtual") is not True:
        steady_kinds.add("bandwidth")
    for result in record.results:
        text = None
        if result.kind in steady_kinds:
            calm = (run for run in result.runs if result.is_sound(run) and not record.is_busy(run.other_cores))
            text = _two_speeds([result.figure_of(min(run.samples)) for run in calm], result.unit)
        elif result.kind == "burn-in":
            readings = [reading for run in result.runs if result.is_sound(run) for reading in run.readings]
            if readings and readings[-1].seconds >= _SHORTEST_BURN_IN:
                text = _sag(result) or _two_speeds([reading.figure for reading in readings], result.unit)
        if text:
            yield Anomaly(result, text)


def _sag(result: Result) -> str | None:
    rates = stretches(result)
    low, high = min(zip(rates, itertools.accumulate(rates, max), strict=True), key=lambda pair: pair[0] / pair[1])
    if low < SAGGED * high:
        return f"the rate fell to {low / high:.0%}, from {high:.4g} to {low:.4g} {result.unit}"
    return None


def _two_speeds(rates: list[float], unit: str) -> str | None:
    """Noise scatters rates. Two speeds leave a wide gap between two tight groups, each of a fifth of them or more."""
    rates, least = sorted(rates), max(2, len(rates) // 5)
    for split in range(least, len(rates) - least + 1):
        if rates[split - 1] < SECOND_SPEED * rates[split]:
            groups = rates[:split], rates[split:]
            slow, fast = map(statistics.median, groups)
            if math.log(fast / slow) > 2 * DEVIATIONS * max(statistics.stdev(map(math.log, x)) for x in groups):
                return f"it runs at two speeds, {fast:.4g} and {slow:.4g} {unit}"
    return None


def peaks_below_products(record: Record) -> Iterator[Anomaly]:
    """No classical product can pass the peak of as many threads. If one seems to, one of the two was mismeasured."""
    products = [x for x in record.results if x.kind in ("product", "scaling") and x.device == "cpu"]
    for peak in (result for result in record.results if result.kind == "peak"):
        terms = {"arithmetic": "classical"} | {key: peak.parameters.get(key) for key in ("dtype", "isa")}
        bounded = [
            (product.figure or 0, product.name)
            for product in products
            if all(product.parameters.get(key) == value for key, value in terms.items())
            and (product.threads or 0) <= (peak.threads or 0)
        ]
        rate, name = max(bounded, default=(0, ""))
        if (limit := peak.figure) and rate > ABOVE_PEAK * limit:
            yield Anomaly(peak, f"{name} runs at {rate / limit:.0%} of this peak, so one of the two was mismeasured")
