"""Fit a Chebyshev surface to scattered heights with outliers by reweighted least squares."""

import numpy as np

rng = np.random.default_rng(7)
n = 12_000
x, y = rng.uniform(-1, 1, (2, n))
truth = np.sin(5 * x) * np.cos(4 * y) + np.exp(-8 * (x**2 + y**2))
heights = truth + 0.05 * rng.standard_t(2, n)
design = np.polynomial.chebyshev.chebvander2d(x, y, [19, 19])

weights = np.ones(n)
for _ in range(7):
    coefficients = np.linalg.lstsq(design * weights[:, None], heights * weights, rcond=None)[0]
    residual = design @ coefficients - heights
    weights = np.sqrt(0.07 / np.maximum(np.abs(residual), 0.07))

print(f"{np.abs(residual).mean():.8g} {weights.mean():.8g}")
