"""The stencil form: what one sweep computes at one point, for every back end to read.

A form is a list of nodes, each of which uses only earlier ones, so a back end makes one pass over it. No node is
repeated or unused. Every node is "bool", "float32" or "float64", and every conversion is a node of its own.

One sweep, over arrays that all have one shape:
1. The points of `Form.region(shape)` are updated. Outputs keep their other points.
2. A `Load` sees the input as it was before the sweep. An output may be the very same memory as an input that is read
   only at offset 0, so load everything for a point before storing anything. No other overlap reaches a back end.
3. A `Load` that leaves the grid follows the axis's mode: see `border_index`.
4. Each reduction runs over the updated points in float64, starts from `IDENTITIES`, and propagates NaN.

Many steps, for `iterate`: with n outputs, the first inputs are the evolving grids, n for each time level, newest
first, and the others are fixed. A step makes n new grids: copies of the n newest, updated by one sweep. They become
the first n inputs, the other levels move back by one, and the oldest is dropped.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

MODES = ("interior", "constant", "nearest", "reflect", "mirror", "wrap")
IDENTITIES = {"sum": 0.0, "max": -math.inf, "min": math.inf}

# Operations bear the names of NumPy's functions, and mean the same: `minimum` propagates NaN, and `fmod` has the
# dividend's sign. Operands have the node's own dtype, except that comparisons take floats and give bool, the first
# operand of "where" is bool, and "convert" takes any dtype (to bool, it is `!= 0`).
ARITHMETIC = ("add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt", "minimum", "maximum")
EXACT = ("floor", "ceil", "trunc", "rint", "copysign", "fmod")
LIBRARY = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "power", "cbrt", "hypot"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
)
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
LOGIC = ("logical_and", "logical_or", "logical_xor", "logical_not")
OPERATIONS = (*ARITHMETIC, *EXACT, *LIBRARY, *COMPARISONS, *LOGIC, "where", "convert")


@dataclass(frozen=True)
class Load:
    """An input's element at constant offsets from the current point. One of integers is converted to `dtype`."""

    input: int
    offsets: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Constant:
    """A number, to be rounded to `dtype`. It is kept as text, so that 0.0 differs from -0.0 and NaN equals itself."""

    text: str
    dtype: str

    @property
    def value(self) -> float:
        return float(self.text)


@dataclass(frozen=True)
class Scalar:
    """One of the numbers that are passed with each call."""

    number: int
    dtype: str = "float64"


@dataclass(frozen=True)
class Index:
    """The current point's index along an axis."""

    axis: int
    dtype: str = "float64"


@dataclass(frozen=True)
class Step:
    """The number of the current step."""

    dtype: str = "float64"


@dataclass(frozen=True)
class Apply:
    """One of `OPERATIONS` on earlier nodes, given by their places in the form."""

    operation: str
    operands: tuple[int, ...]
    dtype: str


Node: TypeAlias = Load | Constant | Scalar | Index | Step | Apply


@dataclass(frozen=True)
class Form:
    """A stencil for given dtypes. Equal forms may share their compiled code."""

    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]  # each input's dtype in memory: bool, an integer, float32 or float64; some may be unread
    outputs: tuple[int, ...]  # the node that each output receives, whose dtype is the output's: float32 or float64
    reductions: tuple[tuple[str, int], ...]  # "sum", "max" or "min", and a float32 or float64 node
    scalars: int
    modes: tuple[str, ...]  # one for each of the 1 to 3 axes
    cval: Constant  # what every input holds beyond a "constant" border, once converted to the load's dtype

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Kept, because every call looks its form up."""
        return hash((self.nodes, self.inputs, self.outputs, self.reductions, self.modes))

    @property
    def loads(self) -> list[Load]:
        return [node for node in self.nodes if isinstance(node, Load)]

    @cached_property
    def reach(self) -> tuple[tuple[int, int], ...]:
        """For each axis, how far the loads reach backwards and forwards. Neither is negative."""
        along = [[0, *(load.offsets[axis] for load in self.loads)] for axis in range(len(self.modes))]
        return tuple((-min(offsets), max(offsets)) for offsets in along)

    @cached_property
    def shifted(self) -> frozenset[int]:
        """The inputs that are read anywhere but at the current point."""
        return frozenset(load.input for load in self.loads if any(load.offsets))

    def region(self, shape: Sequence[int]) -> tuple[range, ...]:
        """The points that a sweep updates. An "interior" axis leaves out those whose loads would leave the grid."""
        return tuple(
            range(back, max(back, length - forward)) if mode == "interior" else range(length)
            for length, mode, (back, forward) in zip(shape, self.modes, self.reach, strict=True)
        )


def border_index(index: int, length: int, mode: str) -> int | None:
    """The element that stands for `index`, however far outside the axis, as in scipy.ndimage. None means `cval`."""
    if 0 <= index < length:
        return index
    if mode == "nearest":  # a a a | a b c d | d d d
        return 0 if index < 0 else length - 1
    if mode == "wrap":  # b c d | a b c d | a b c
        return index % length
    if mode == "reflect":  # c b a | a b c d | d c b
        return min(index % (2 * length), (-1 - index) % (2 * length))
    if mode == "mirror":  # d c b | a b c d | c b a
        period = max(2 * length - 2, 1)
        return min(index % period, -index % period)
    return None
