"""Small whole numbers, whose products are exact in any order, and the ways in which an array can lie in memory."""

import numpy as np


def whole(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    np.testing.assert_array_equal(ours, theirs, strict=True)


def _holding(x, view):
    view[...] = x
    return view


def _unaligned(x):
    return _holding(x, np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape))


def _stepped(x, step):
    return _holding(x, np.zeros([abs(step) * n for n in x.shape], x.dtype)[(..., *[slice(None, None, step)] * x.ndim)])


# Each returns a writable copy of its argument.
LAYOUTS = {
    "rows": lambda x: np.array(x, order="C"),
    "columns": lambda x: np.array(x, order="F"),
    "padded": lambda x: _holding(x, np.zeros([n + 3 for n in x.shape], x.dtype)[(..., *map(slice, x.shape))]),
    "reversed": lambda x: _stepped(x, -1),
    "scattered": lambda x: _stepped(x, -2),
    "field of a record": lambda x: _holding(x, np.zeros(x.shape, [("value", x.dtype), ("tag", "u1")])["value"]),
    "unaligned": _unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}
ORDERS = {name: LAYOUTS[name] for name in ("rows", "columns", "scattered")}  # all that the kernels tell apart
