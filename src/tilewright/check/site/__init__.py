"""What a site says of its machine in a SPEC config file, and where that differs from what was detected."""

from pathlib import Path
from typing import Any

from tilewright.check.results.record import Site
from tilewright.check.site import claims, config


def describe(path: Path, machine: dict[str, Any]) -> Site:
    """`machine` is from `system.describe()`. A field that only SPEC's tools could work out is left out, and listed."""
    fields, unknown = config.read(path)
    left_out = [f"{name} was left out: {cause}" for name, cause in unknown.items()]
    return Site(str(path), fields, [*claims.disagreements(fields, machine), *left_out])
