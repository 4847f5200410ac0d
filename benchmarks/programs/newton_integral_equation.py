"""Solve Chandrasekhar's H-equation by Newton's method for a range of albedos."""

import numpy as np

rng = np.random.default_rng(0)
n = 1500
mu = (np.arange(n) + rng.uniform(0.25, 0.75, n)) / n
kernel = mu[:, None] / (mu[:, None] + mu) / (2 * n)

h = np.ones(n)
for albedo in np.linspace(0.1, 0.9, 7):
    for _ in range(4):
        g = 1 / (1 - albedo * (kernel @ h))
        jacobian = np.eye(n) - (albedo * g**2)[:, None] * kernel
        h -= np.linalg.solve(jacobian, h - g)

print(f"{h.mean():.8g} {h[-1]:.8g}")
