"""Families aimed at the paired kernel's guard. Each worsens with `strength`, from 0 to 1, and so crosses its limit."""

import numpy as np


def _signs(rng, *shape):
    return rng.choice([-1.0, 1.0], shape)


def _level(rng, m, n, k):
    """Magnitudes all near 1, for which the guard's bound on |a| . |b| is tight."""
    return (_signs(rng, *shape) * rng.uniform(0.99, 1.01, shape) for shape in ((m, k), (k, n)))


def thin_overlap(rng, m, n, k, strength):
    """Each operand has its weight where the other is zero, and they meet only on a few small entries."""
    a, b = _level(rng, m, n, k)
    role = rng.permutation(k) / k
    only_a, only_b = role < strength / 2, role >= 1 - strength / 2
    heavy = 2.0  # keeps the mean magnitude at 1
    return a * np.where(only_a, heavy, ~only_b), b * np.where(only_b, heavy, ~only_a)[:, None]


def opposite_order(rng, m, n, k, strength):
    """The largest entries of a row meet the smallest of a column."""
    a, b = (abs(rng.standard_normal(shape)) ** (2.5 * strength) for shape in ((m, k), (k, n)))
    return np.sort(a, 1) * _signs(rng, m, k), np.sort(b, 0)[::-1] * _signs(rng, k, n)


def piling_corrections(rng, m, n, k, strength):
    """Signs that defeat the alternation of pairs, so that their terms add up and do not cancel."""
    a, b = _level(rng, m, n, k)
    pattern, forced = np.resize([1, 1, 1, 1, -1, 1], k), rng.random(k // 6 + 1).repeat(6)[:k] < strength
    forced &= np.arange(k) % 3 != 2
    return np.where(forced, abs(a) * pattern, a), np.where(forced[:, None], abs(b) * pattern[:, None], b)


def heavy_pair(rng, m, n, k, strength):
    """One large pair in each operand, which the sums carry through a whole chunk, and which meets only zeros."""
    a, b = _level(rng, m, n, k)
    weight = (strength * k / 2) ** 0.5
    a[:, 42:44], b[42:44] = abs(a[:, 42:44]) * weight, 0
    a[:, 48:50], b[48:50] = 0, abs(b[48:50]) * weight
    return a, b


def heavy_first_pair(rng, m, n, k, strength):
    """The same at the very start, where one rounding is all the noise that the guard sees."""
    a, b = _level(rng, m, n, k)
    a[:, :2] *= (strength * k * 12) ** 0.5
    b[:2] = 0
    return a, b


def heavy_pair_in_thin_overlap(rng, m, n, k, strength):
    """Both faults at once, with the pair late in its chunk and just above a power of two, where rounding is worst."""
    a, b = thin_overlap(rng, m, n, k, 0.3 + 0.5 * strength)
    weight = 2 ** round(np.log2(k / 32)) * 1.03
    for x, other, at in ((a, b.T, 42), (b.T, a, 48)):
        x[:, at : at + 2], other[:, at : at + 2] = abs(next(_level(rng, len(x), 1, 2))) * weight**0.5, 0
    return a, b


def repeating(rng, m, n, k, strength):
    """Lines with a short period, whose rounding errors repeat and so add up."""
    a, b = thin_overlap(rng, m, n, 12, strength)
    return np.tile(a, k // 12 + 1)[:, :k], np.tile(b, (k // 12 + 1, 1))[:k]


def constant_magnitudes(rng, m, n, k, strength):
    """One value in each line, with contrasting signs: the true sum cancels and its errors do not."""
    a, b = rng.uniform(1, 2, (m, 1)), rng.uniform(1, 2, (1, n))
    period = 2 + int(strength * 22)
    return a * np.ones(k), b * np.where(np.arange(k) % period < period / 2, 1, -1)[:, None]


BORDERLINE = (
    thin_overlap,
    opposite_order,
    piling_corrections,
    heavy_pair,
    heavy_first_pair,
    heavy_pair_in_thin_overlap,
    repeating,
    constant_magnitudes,
)
