"""Fit a canonical polyadic decomposition to a noisy three-way tensor."""

import numpy as np

rng = np.random.default_rng(19)
shape, rank = (140, 120, 100), 16
data = np.einsum("ir,jr,kr->ijk", *[rng.normal(size=(n, rank)) for n in shape]) + rng.normal(size=shape)

a, b, c = (rng.normal(size=(n, rank)) for n in shape)
for _ in range(15):
    a = np.einsum("ijk,jr,kr->ir", data, b, c) @ np.linalg.inv((b.T @ b) * (c.T @ c))
    b = np.einsum("ijk,ir,kr->jr", data, a, c) @ np.linalg.inv((a.T @ a) * (c.T @ c))
    c = np.einsum("ijk,ir,jr->kr", data, a, b) @ np.linalg.inv((a.T @ a) * (b.T @ b))

fitted = np.einsum("ir,jr,kr->ijk", a, b, c)
print(f"{1 - np.linalg.norm(data - fitted) / np.linalg.norm(data):.8g}")
