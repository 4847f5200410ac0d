"""`numpy.matmul`'s rule for shapes, for callers that have no arrays yet, or none that NumPy can touch."""

import numpy as np

Shape = tuple[int, ...]


def spell(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def product_shape(a: Shape, b: Shape) -> Shape:
    """The shape of `a @ b`, or a ValueError that says why there is none."""
    if not a or not b:
        reason = "both must be vectors or matrices"
    elif a[-1] != (b_rows := b[-2:][0]):
        reason = f"A has {a[-1]} columns, but B has {b_rows} rows"
    else:
        try:
            return (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])
        except ValueError:
            reason = "the stacks do not broadcast"
    raise ValueError(f"{spell(a)} and {spell(b)} cannot be multiplied: {reason}")
