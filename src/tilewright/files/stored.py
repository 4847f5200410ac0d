"""What a format's reader is asked, and what it answers."""

import dataclasses
import enum
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ROUNDING_ADVICE = "pass --dtype float64 to allow rounding"


class DecimalMark(enum.StrEnum):
    POINT = "point"
    COMMA = "comma"


@dataclasses.dataclass(frozen=True)
class Source:
    """A file, and what the user has said about it."""

    path: Path
    part: str | None  # a variable's name, or the first cell of a table
    decimal: DecimalMark | None
    may_round: bool  # whether whole numbers may lose digits


@dataclasses.dataclass(frozen=True)
class Stored:
    """A matrix that is still in its file, so that a job can be refused before anything is allocated."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # a real type may still turn out complex, where the header does not say
    memory: int  # bytes that `load` needs
    load: Callable[[], Array]
