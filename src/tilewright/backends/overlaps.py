"""Whether arrays share memory, with each other or among their own elements."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilewright.measure.shapes import Shape

_OVERLAP_WORK = 10_000  # NumPy's exact test can take exponential time


def check_output_layout(shape: Shape, strides: Shape, itemsize: int) -> None:
    """Refuse an output with two elements in one place, which a device would write in any order. Strides count bytes."""
    if overlaps_itself(as_strided(np.empty(0, f"V{itemsize}"), shape, strides)):
        raise ValueError("the output array's elements share memory, as in a broadcast view: pass a copy")


def overlaps_itself(array: np.ndarray) -> bool:
    """Two elements that coincide first differ along some axis, and would still do so if moved to its start."""
    if array.flags.forc:
        return False
    faces = (array[(0,) * axis] for axis in range(array.ndim))
    return any(overlap(face[:1], face[1:]) for face in faces)


def overlap(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two arrays share an element. Only their addresses are used, so they need not be readable."""
    return np.may_share_memory(a, b, max_work=_OVERLAP_WORK)  # type: ignore[arg-type, unused-ignore]
