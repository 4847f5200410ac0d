"""Finish a form's reductions on the host."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from tilewright.backends.expression import IDENTITIES, Form

Pending = Callable[[], tuple[float, ...]]  # gives a sweep's reductions, and waits for the sweep only if it has any
_COMBINE: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def finish(form: Form, parts: Iterable[ArrayLike]) -> tuple[float, ...]:
    """The reductions, from a row of parts for each."""
    with np.errstate(all="ignore"):
        rows = zip(form.reductions, parts, strict=True)
        return tuple([float(_COMBINE[kind].reduce(row, initial=IDENTITIES[kind])) for (kind, _), row in rows])
