"""How a report spells figures, lists and times."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime


def number(figure: float) -> str:
    """Three digits or more, and no exponent at everyday sizes."""
    if not 1e-4 <= figure < 1e12:
        return f"{figure:.3g}"
    return f"{figure:,.{max(0, 2 - math.floor(math.log10(figure)))}f}"


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names) if len(names) <= most + 1 else f"{', '.join(names[:most])} and {len(names) - most} more"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
