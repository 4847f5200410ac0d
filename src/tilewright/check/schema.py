"""What a suite can ask for. docs/check.md describes each key."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from tilewright.settings import MAX_THREADS

ON_RANKS = ("latency", "link", "distributed")
WORKLOADS = ("peak", "bandwidth", "product", "stencil", "scaling", "core", "transfer", *ON_RANKS)
TUNABLE = ("peak", "bandwidth", "product", "stencil")
BURN_IN_MATRICES = 6  # besides the copies of A: A and B, C in two places, its verified copy, and a multiple of A

Side = Annotated[int, Meta(ge=8, le=2**17)]
Sides = Annotated[list[Side], Meta(min_length=1, max_length=100)]
Bytes = Annotated[int, Meta(ge=1024, le=2**40)]
Seconds = Annotated[float, Meta(gt=0, le=1e7)]

_TIMES = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_AMOUNTS = {letter + end: 1024**power for power, letter in enumerate("kmgt", 1) for end in ("", "b", "ib")}


class Tuning(Struct, omit_defaults=True):
    threads: Annotated[int, Meta(ge=1, le=MAX_THREADS)] | None = None
    arithmetic: str | None = None
    isa: str | None = None


class Sizes(Struct, omit_defaults=True):
    """Sides of squares and cubes, or the bytes of one array. What is None, the plan chooses."""

    bandwidth: Bytes | None = None
    product: Sides | None = None
    heat2d: Side = 4096
    heat3d: Side = 256
    scaling: Side = 2048
    core: Side = 256
    device_product: Sides | None = None
    transfer: Bytes = 2**27
    link: Bytes = 2**24
    distributed: Side | None = None
    burn_in: Side = 4096


class Suite(Struct, omit_defaults=True):
    workloads: Annotated[list[str], Meta(min_length=1)] | None = None
    devices: Annotated[list[str], Meta(min_length=1)] | None = None
    repeats: Annotated[int, Meta(ge=1, le=1000)] | None = None
    run_seconds: Seconds | None = None
    timeout: Seconds = 60
    quick: bool = False
    reportable: bool = False
    duration: str | float | None = None
    memory: str | None = None
    sizes: Sizes = field(default_factory=Sizes)
    base: Tuning = field(default_factory=Tuning)
    peak: dict[str, Tuning] = field(default_factory=dict)
    floors: dict[str, float] = field(default_factory=dict)

    @property
    def burn_seconds(self) -> float:
        """0 if there is no burn-in."""
        if self.duration is None:
            return 0 if self.memory is None else 60
        return _quantity("duration", str(self.duration), _TIMES, "90s, 10m or 2h, and at most 100d", 100 * 86400)

    def data(self) -> dict[str, Any]:
        """As a suite file holds it."""
        return {key: value for key, value in msgspec.to_builtins(self).items() if value != {}}


def memory_bytes(text: str, available: int) -> int:
    if text.strip().endswith("%"):
        return int(_quantity("memory", text, {"%": 0.01}, "50%, and at most 90%", 0.9001) * available)
    return int(_quantity("memory", text, _AMOUNTS, "512M, 16G or 50%", 2**60))


def _quantity(name: str, text: str, units: dict[str, Any], examples: str, most: float) -> float:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) *([a-z%]*)", text.strip().lower())
    if found and 0 < (amount := float(found[1]) * units.get(found[2], 0)) <= most:
        return float(amount)
    raise ValueError(f"{name} must be like {examples}, not {text[:60]!r}")
