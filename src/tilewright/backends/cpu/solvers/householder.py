"""The arithmetic of one Householder reflector, as in LAPACK's `larfg`. Single numbers fill every lane of a vector.

A column is scaled by a power of two before it is squared or multiplied by another, lest that overflow or underflow.
"""

from typing import NamedTuple

import numpy as np

from tilewright.backends.cpu.numbers import Numbers, Parts
from tilewright.jit import Value, fused, maximum, minimum, select
from tilewright.jit.mathematics import exact

_LEEWAY = 2.0**12


class Reflector(NamedTuple):
    beta: Parts  # what the column's first entry becomes
    tau: Parts
    reciprocal: Parts  # what the other entries, once they are scaled, are multiplied by


def scale_for(numbers: Numbers, magnitude: Value) -> Value:
    """The power of two that brings it nearest to 1 from above."""
    vectors, limits = numbers.vectors, np.finfo(f"f{numbers.format.part_size}")
    bounded = minimum(maximum(magnitude, float(limits.tiny)), 1 / float(limits.tiny))
    return 1 / (bounded.reinterpret(vectors.bits) & -(1 << limits.nmant)).reinterpret(vectors.type)


def is_far(numbers: Numbers, scale: Value, best: Value) -> Value:
    """Whether a scale is too far from the best one to serve in its place."""
    return numbers.vectors.every((scale * (1 / _LEEWAY) > best) | (best * (1 / _LEEWAY) > scale))


def sum_of_squares(*terms: Value) -> Value:
    return fused(terms[0], terms[0], sum_of_squares(*terms[1:])) if terms[1:] else terms[0] * terms[0]


def reflector(numbers: Numbers, first: Parts, scale: Value, squares: Value, greatest: Value) -> Reflector:
    """From the column's first entry, and the sum of the scaled squares and the greatest magnitude of the others."""
    alpha, zero = first * scale, numbers.full(0)
    is_needed = sum(map(abs, first.parts[1:]), start=greatest + squares) != 0
    norm = exact("sqrt", select(is_needed, sum_of_squares(*alpha.parts) + squares, 1))
    beta = Parts(-exact("copysign", norm, alpha.real), *zero.parts[1:])
    return Reflector(
        Parts(beta.real / scale, *zero.parts[1:]).where(is_needed, first),
        Parts(*(x / beta.real for x in (beta - alpha).parts)).where(is_needed, zero),
        (alpha - beta).as_divisor()(numbers.full(1)),
    )
