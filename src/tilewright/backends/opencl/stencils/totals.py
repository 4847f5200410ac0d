"""How a kernel holds a reduction, and how the host reads the part that each work-group leaves."""

from dataclasses import dataclass

import numpy as np

from tilewright.backends.expression import IDENTITIES
from tilewright.backends.opencl.stencils.formula import OPERATIONS, TYPES, literal, suffix

# Without float64, a sum is x + y, where y gathers what x loses to rounding (Knuth's two-sum).
# z holds the sum scaled down, for when x overflows.
PAIRS = """
float4 add_pairs(float4 a, float4 b) {
    const float sum = a.x + b.x, taken = sum - a.x;
    const float lost = ((a.x - (sum - taken)) + (b.x - taken)) + (a.y + b.y);
    const float high = sum + lost;
    return (float4)(high, lost - (high - sum), a.z + b.z, 0);
}
"""
_SCALE = 2.0**32
MOST_BYTES = 16


@dataclass(frozen=True)
class Total:
    kind: str
    dtype: str  # in which it is accumulated

    @staticmethod
    def of(kind: str, dtype: str, float64: bool) -> "Total":
        """For terms of `dtype`. Only a sum rounds, so only it is widened."""
        return Total(kind, "float64" if kind == "sum" and float64 else dtype)

    @property
    def is_pair(self) -> bool:
        return self.kind == "sum" and self.dtype == "float32"

    def type(self, lanes: int = 1) -> str:
        return "float4" if self.is_pair else TYPES[self.dtype] + suffix(lanes)

    def declare(self, name: str, lanes: int = 1) -> str:
        return f"{self.type(lanes)} {name} = {literal(IDENTITIES[self.kind], self.dtype)};"

    def term(self, value: str, lanes: int) -> str:
        if self.is_pair:
            return f"(float4)({value}, 0, {value} * {literal(1 / _SCALE, 'float32')}, 0)"
        return f"convert_{self.type(lanes)}({value})"

    def take(self, total: str, term: str) -> str:
        """The statement that brings a term, or another total, into `total`."""
        adding = "add_pairs({0}, {1})" if self.is_pair else "{0} + {1}"
        return f"{total} = {(adding if self.kind == 'sum' else OPERATIONS[self.kind + 'imum']).format(total, term)};"

    def empty(self, groups: int) -> np.ndarray:
        return np.empty((groups, 4) if self.is_pair else groups, self.dtype)

    def read(self, parts: np.ndarray) -> np.ndarray:
        if not self.is_pair:
            return parts
        with np.errstate(all="ignore"):
            high, low, scaled, _ = parts.T.astype(np.float64)
            sums: np.ndarray = np.where(np.isfinite(high + low), high + low, scaled * _SCALE)
        return sums
