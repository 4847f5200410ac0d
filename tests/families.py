"""Operands built to defeat a faster scheme, and the entry-wise ratio that judges what it makes of them.

a, b = families.operands("graded inner", np.float32, m, n, k)
ours, peer = families.largest_ratios(a, b, tw.matmul(a, b), a.dot(b))
assert families.keeps_promise(ours, peer)
"""

import dataclasses
import zlib
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass(frozen=True)
class Draw:
    """What a family may depend on. It returns float64 operands, m x k and k x n."""

    rng: np.random.Generator
    m: int
    n: int
    k: int
    info: np.finfo

    def both(self, sample):
        return sample((self.m, self.k)), sample((self.k, self.n))

    def normal(self):
        return self.both(self.rng.standard_normal)

    def uniform(self, low=0.0, high=1.0):
        return self.both(lambda shape: self.rng.uniform(low, high, shape))

    def whole(self, largest):
        return self.both(lambda shape: self.rng.integers(-largest, largest + 1, shape).astype(float))

    def distances(self):
        """Squared distances from m points to k points, and from those to n more."""
        x, y, z = (self.rng.standard_normal((count, 8)) for count in (self.m, self.k, self.n))
        return [(p**2).sum(1)[:, None] + (q**2).sum(1) - 2 * p.dot(q.T) for p, q in ((x, y), (y, z))]


def _scaled(pair, a_factor=1.0, b_factor=1.0):
    return pair[0] * a_factor, pair[1] * b_factor


def _inner(pair, a_factors, b_factors):
    return _scaled(pair, a_factors, b_factors[:, None])


def _grades(count, decades):
    return np.logspace(-decades, decades, count)


def _heavy_terms(d, where, weight):
    """Positive data in which the terms at `where` weigh `weight` times as much in each operand."""
    factors = np.ones(d.k)
    factors[where] = weight
    return _inner(d.uniform(0.5, 1), factors, factors)


def _outliers(d):
    return [x * np.where(d.rng.random(x.shape) < 1 / d.k, 1e4, 1) for x in d.normal()]


def _sparse(d, density):
    return [x * (d.rng.random(x.shape) < density) for x in d.normal()]


def _disjoint(d, floor):
    """Each operand is `floor` times smaller wherever the other is not."""
    odd = np.arange(d.k) % 2 == 1
    return _inner(d.normal(), np.where(odd, 1, floor), np.where(odd, floor, 1))


def _near_identity(d):
    return [np.eye(*x.shape) + 1e-6 * x for x in d.normal()]


def _hilbert(d):
    return d.both(lambda shape: 1 / (1 + np.indices(shape).sum(0)))


def _contrasts(d):
    """Alternating signs against the largest whole numbers for which every order of summation is exact."""
    signs = np.resize([1.0, -1.0], d.k) * d.rng.choice([1.0, -1.0], (d.m, 1))
    return signs, 2.0 ** min(d.info.nmant, 52) / d.k // 1 + d.whole(3)[1]


def _softmax(d):
    a, b = d.normal()
    return np.exp(a) / np.exp(a).sum(1, keepdims=True), b


def _covariance(d):
    x, y = d.rng.standard_normal((max(d.m, d.k), 64)), d.normal()[1]
    return x[: d.m].dot(x[: d.k].T) / 64, y


def _zero_lines(d):
    return _scaled(d.normal(), np.arange(d.m)[:, None] % 7 != 3, np.arange(d.n) % 5 != 2)


FAMILIES: dict[str, Callable] = {
    "normal": Draw.normal,
    "uniform": Draw.uniform,
    "uniform @ normal": lambda d: (d.uniform()[0], d.normal()[1]),
    "laplace": lambda d: d.both(lambda shape: d.rng.laplace(size=shape)),
    "log-normal": lambda d: [np.exp(2 * x) for x in d.normal()],
    "large mean": lambda d: [100 + x for x in d.normal()],
    "opposite means": lambda d: [mean + x for mean, x in zip((3, -3), d.normal(), strict=True)],
    "constant rows": lambda d: (np.repeat(d.normal()[0][:, :1], d.k, 1), d.normal()[1]),
    "constant": lambda d: (np.full((d.m, d.k), 0.1), np.full((d.k, d.n), 0.7)),
    "unequal scales": lambda d: _scaled(d.normal(), 100, 0.01),
    "graded rows": lambda d: _scaled(d.normal(), a_factor=_grades(d.m, 8)[:, None]),
    "graded columns": lambda d: _scaled(d.normal(), b_factor=_grades(d.n, 8)),
    "graded inner": lambda d: _inner(d.normal(), _grades(d.k, 4), _grades(d.k, 4)),
    "graded inner, opposed": lambda d: _inner(d.normal(), _grades(d.k, 6), 1 / _grades(d.k, 6)),
    "gently graded inner": lambda d: _inner(d.uniform(), _grades(d.k, 0.5), _grades(d.k, 0.5)),
    "mixed units": lambda d: _scaled(d.normal(), a_factor=10 ** d.rng.uniform(-2, 2, d.k)),
    "outliers": _outliers,
    "heavy first term": lambda d: _heavy_terms(d, slice(1), 1000),
    "heavy last term": lambda d: _heavy_terms(d, slice(-1, None), 1000),
    "slightly heavy last terms": lambda d: _heavy_terms(d, slice(-8, None), d.k**0.5 / 4),
    "half zeros": lambda d: _sparse(d, 0.5),
    "sparse": lambda d: _sparse(d, 0.05),
    "zero lines": _zero_lines,
    "disjoint supports": lambda d: _disjoint(d, 0),
    "nearly disjoint supports": lambda d: _disjoint(d, 1e-9),
    "triangular": lambda d: [np.triu(x) for x in d.normal()],
    "identity": lambda d: (np.eye(d.m, d.k), d.normal()[1] * d.rng.choice([1, 1e-20], (d.k, d.n))),
    "near identity": _near_identity,
    "hilbert": _hilbert,
    "whole numbers": lambda d: d.whole(9),
    "halves and quarters": lambda d: _scaled(d.whole(9), 0.5, 0.25),
    "contrasts": _contrasts,
    "near overflow": lambda d: _scaled(d.uniform(-1, 1), *[(float(d.info.max) / d.k) ** 0.5] * 2),
    "near underflow": lambda d: _scaled(d.normal(), *[float(d.info.tiny) ** 0.5] * 2),
    "huge @ tiny": lambda d: _scaled(d.uniform(-1, 1), float(d.info.max) / 2, float(d.info.tiny) * 4),
    "softmax": _softmax,
    "covariance": _covariance,
    "rbf": lambda d: [np.exp(-x / 8) for x in d.distances()],
    "relu": lambda d: (np.maximum(d.normal()[0], 0), d.normal()[1]),
}


def operands(name, dtype, m, n, k, seed=0):
    """The family's m x k and k x n matrices in float32 or float64. Equal arguments give equal matrices."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    with np.errstate(under="ignore"):
        a, b = FAMILIES[name](Draw(rng, m, n, k, np.finfo(dtype)))
        return np.ascontiguousarray(a, dtype), np.ascontiguousarray(b, dtype)


def largest_ratios(a, b, *products):
    """For each product, the largest |c - exact| / (eps * |a| @ |b|): the reference BLAS tester's ratio.

    A NaN, or anything but zero where every term is zero, gives infinity. Sums in the subnormal range count as the
    smallest normal number, since no arithmetic resolves less.
    """
    info = np.finfo(a.dtype)
    wide = np.float64 if info.bits < 64 else np.longdouble
    a, b = a.astype(wide, order="C"), b.astype(wide, order="F")
    with np.errstate(all="ignore"):
        exact, weight = a.dot(b), abs(a).dot(abs(b))
        unit = np.where(weight > 0, wide(info.eps) * np.maximum(weight, info.tiny), 0)
        ratios = (np.where(c == exact, 0, abs(c - exact) / unit).max(initial=0) for c in products)
        return [np.inf if np.isnan(ratio) else float(ratio) for ratio in ratios]


def keeps_promise(ours, peer):
    """Whether a largest ratio is within 2.5 times the peer's or under 3, and is zero where the peer's is."""
    return ours == 0 if peer == 0 else ours <= 2.5 * peer or ours < 3


def split_error_bound(k):
    """The most that |c - exact| / (eps * |a| . |b|) can be where CUDA's guard admits. docs/gpu.md derives it."""
    return 27 + k / 50
