"""From the readings of many counters to one count.

With more events than counters, the kernel lets them take turns. A count is then scaled up from the share of the
time for which it was taken.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilewright.measure.counters.kernel import Reading

_WHOLE = 0.999  # the counters of a hybrid CPU are not read at the same instant, so their times never quite add up


class Estimate(NamedTuple):
    value: int
    share: float  # of the time, in which it was really counted


def over_cores(readings: Sequence[Reading]) -> Reading:
    """One thread's counters on each kind of core. All are enabled while it runs, and at most one is running."""
    values, enabled, running = zip(*readings, strict=True)
    return Reading(sum(values), max(enabled), sum(running))


def over_threads(readings: Iterable[Reading]) -> Estimate | None:
    """Each thread is scaled by itself, and one that had no turn is given the mean rate. None if none had one."""
    total = enabled = running = seen = 0
    for each in readings:
        whole = each.running >= _WHOLE * each.enabled
        enabled, running = enabled + each.enabled, running + (each.enabled if whole else each.running)
        if each.running:
            total += each.value if whole else each.value * each.enabled // each.running
            seen += each.enabled
    return Estimate(total * enabled // seen, running / enabled) if seen else None


def over_parts(parts: Sequence[tuple[Estimate | None, int]]) -> Estimate | None:
    """The weighted sum, which is unknown if any part is, and as uncertain as the least counted."""
    known = [(part, weight) for part, weight in parts if part]
    if len(known) < len(parts):
        return None
    return Estimate(sum(part.value * weight for part, weight in known), min(part.share for part, _ in known))
