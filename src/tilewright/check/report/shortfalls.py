"""Hosts that have less than their like. What is gone cannot fail, and such a host has no peers to be slower than."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tilewright.check.report.hosts import Host
from tilewright.check.results.record import HUGE
from tilewright.info.sections import facts

_MEMORY = "GiB of memory"
_FIRMWARE = 0.02  # of the memory: what it keeps differs a little, and one module of 32 is more


def find(hosts: list[Host]) -> Iterator[tuple[Host, str]]:
    """Each host that has less of something than another kind with its CPU, which is at least as common as its own."""
    held: defaultdict[tuple[str, str], list[tuple[float, Host]]] = defaultdict(list)
    for host in hosts:
        if model := facts(host.record.machine, "cpu").get("model"):
            for what, amount in _amounts(host).items():
                if isinstance(amount, int | float):
                    held[str(model), what].append((amount, host))
    for (_, what), pairs in held.items():
        usual = _usual(sorted(amount for amount, _ in pairs), _FIRMWARE if what == _MEMORY else 0)
        for amount, host in pairs:
            if more := usual.get(amount):
                text = f"{what}: {amount:.4g}, where like hosts have {more:.4g}"
                yield host, f"{text} (if that is meant, report on each kind apart)"


def _amounts(host: Host) -> dict[str, Any]:
    memory = facts(host.record.machine, "memory").get("total_bytes")
    return {
        "usable cores": host.record.cores,
        "threads used": max((x.result.threads for x in host.measures if x.result.threads), default=None),
        "GPUs": len(host.gpus),
        _MEMORY: memory / 2**30 if isinstance(memory, int) and 0 < memory < HUGE else None,
    }


def _usual(amounts: list[float], slack: float) -> dict[float, float]:
    """For each of the sorted amounts, the commonest greater one, if that is no rarer."""
    found, commonest = {}, (0, 0.0)
    for amount in reversed(dict.fromkeys(amounts)):
        alike = bisect_right(amounts, amount * (1 + slack)) - bisect_left(amounts, amount * (1 - slack))
        if commonest[0] >= alike and commonest[1] > amount * (1 + slack):
            found[amount] = commonest[1]
        commonest = max(commonest, (alike, amount))
    return found
