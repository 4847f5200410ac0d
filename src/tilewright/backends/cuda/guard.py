"""Which operands the split product may take.

Two float16 halves are a little less exact than a float32, and far less for values much smaller than their line's
largest. Neither shows when every entry of the product is a sum of many comparable terms, so the guard proves that

    |a| . |b| >= TERMS * max|a| * max|b|

for every row a and column b, from two numbers an operand. If the vectors sqrt|a| and sqrt|b| lie within angles s and t
of the all-ones vector, they lie within s + t of each other, and by Cauchy and Schwarz

    |a| . |b| >= (sqrt|a| . sqrt|b|)^2 / k >= k * mean|a| * mean|b| * cos^2(s + t).

The roots even out the magnitudes: normal data lies at 23 degrees, and at 37 without them.
"""

import math
from typing import NamedTuple

# A line's largest value is scaled into [2^14, 2^15), the last binade that cannot round to float16's infinity.
TOP_BINADE = 2.0**14
LOW_SCALE = 2.0**11
# With each line's largest value in this range, the scales, their products and the sums are all normal numbers.
SMALLEST_LINE, LARGEST_LINE = 2.0**-48, 2.0**48
# A line with none of these bits has short mantissas, as small whole numbers do, and users expect exact products of it.
TAIL_BITS = 2**12 - 1
# Splitting can cost one term 4 eps. A term that is at most a quarter of its sum then costs the entry at most 1 eps.
TERMS = 4
# The survey sums in float32, in at least 64 lanes. Up to this k, its relative error is under SLACK.
MAX_DEPTH = 2**18
SLACK = 2.0**-9


class Survey(NamedTuple):
    """The worst of an operand's lines, those of zeros aside. Both are infinite if a line is unusable."""

    peak: float
    """max|x| / mean|x|"""
    spread: float
    """mean|x| / mean(sqrt|x|)^2, the squared secant of the angle between sqrt|x| and the all-ones vector"""

    @property
    def angle(self) -> float:
        return math.acos(max(self.spread * (1 + SLACK), 1) ** -0.5)


def admits(a: Survey, b: Survey, k: int) -> bool:
    """Whether no term can weigh more than 1 / TERMS of its entry, whichever row meets whichever column."""
    angle = a.angle + b.angle
    return angle < math.pi / 2 and k * math.cos(angle) ** 2 >= TERMS * a.peak * b.peak * (1 + SLACK)
