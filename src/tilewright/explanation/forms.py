"""What one sweep of a stencil costs on any device."""

import math
from collections.abc import Iterator

import numpy as np

from tilewright.backends.expression import Apply, Form
from tilewright.measure.shapes import Shape


def cost(form: Form, shape: Shape) -> tuple[int, int]:
    """The operations, each function counting as one, and the bytes if each array passes once."""
    points = math.prod(map(len, form.region(shape)))
    operations = sum(isinstance(node, Apply) for node in form.nodes) + len(form.reductions)
    read = [form.inputs[number] for number in {load.input for load in form.loads}]
    written = [form.nodes[output].dtype for output in form.outputs]
    return points * operations, points * sum(np.dtype(dtype).itemsize for dtype in (*read, *written))


def advice_on_strides(names: list[str], dense: list[bool]) -> Iterator[str]:
    if scattered := list(dict.fromkeys(name for name, is_dense in zip(names, dense, strict=True) if not is_dense)):
        yield f"{', '.join(scattered)} cannot be reached in whole vectors: give all arrays one contiguous order"
