"""The reference for stencils: the user's own function, run by NumPy on slices of padded arrays."""

import numpy as np

MODES = ("interior", "constant", "nearest", "reflect", "mirror", "wrap")
_PADDINGS = {"nearest": "edge", "reflect": "symmetric", "mirror": "reflect", "wrap": "wrap"}


class Slices:
    """An array whose indices are offsets, and give the values at all the points of a region at once."""

    def __init__(self, array, region, modes, cval):
        self.array, self.before, self.region, self.modes, self.cval = array, array.copy(), region, modes, cval

    def __getitem__(self, offsets):
        if not np.any(offsets):
            return self.array[self.region].copy()
        values = self.before
        for axis, (offset, mode) in enumerate(zip(np.atleast_1d(offsets), self.modes, strict=True)):
            widths = [(abs(offset) * (each == axis),) * 2 for each in range(values.ndim)]
            how = {"mode": _PADDINGS[mode]} if mode in _PADDINGS else {"constant_values": self.cval}
            values = np.pad(values, widths, **how).take(np.arange(values.shape[axis]) + abs(offset) + offset, axis)
        return values[self.region]

    def __setitem__(self, offsets, values):
        self.array[self.region] = values


def sweep(function, arguments, modes, offsets, cval=0):
    """One sweep, in place. `offsets` lists all that the function uses. Returns the function's unreduced result."""
    shape = next(x.shape for x in arguments if isinstance(x, np.ndarray))
    back, forward = -np.min(offsets, axis=0, initial=0), np.max(offsets, axis=0, initial=0)
    region = tuple(
        slice(back[axis], max(length - forward[axis], 0)) if modes[axis] == "interior" else slice(None)
        for axis, length in enumerate(shape)
    )
    return function(*(Slices(x, region, modes, cval) if isinstance(x, np.ndarray) else x for x in arguments))


def random_offsets(random, dimensions, count, radius):
    """Often lopsided, and sometimes with no reach along an axis."""
    back, forward = random.integers(0, radius + 1, (2, dimensions))
    return [tuple(map(int, random.integers(-back, forward + 1))) for _ in range(count)]


def laid_out(random, values):
    """The same values with random strides: in any order of axes, and perhaps reversed or with gaps."""
    order, steps = random.permutation(values.ndim), random.choice([1, 1, 1, -1, 2], values.ndim)
    memory = np.zeros([values.shape[axis] * abs(steps[axis]) + 1 for axis in order], values.dtype)
    view = memory.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view = view[tuple(map(slice, values.shape))]
    view[...] = values
    return view
