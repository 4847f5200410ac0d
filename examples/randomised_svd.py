"""The largest singular values of a matrix, by random projection and power iteration."""

import sys

import numpy as np


def singular_values(a, count, random, iterations=20):
    basis, _ = np.linalg.qr(a @ random.standard_normal((a.shape[1], count + 10)))
    for _ in range(iterations):
        basis, _ = np.linalg.qr(a.T @ basis)
        basis, _ = np.linalg.qr(a @ basis)
    return np.linalg.svd(basis.T @ a, compute_uv=False)[:count]


size = int(sys.argv[1]) if len(sys.argv) > 1 else 5000
random = np.random.default_rng(0)
scales = 1 / np.arange(1, 201)
a = (random.standard_normal((2 * size, 200)) * scales) @ random.standard_normal((200, size))

values = singular_values(a, 20, random)
print(f"largest: {values[0]:.6f}, smallest found: {values[-1]:.6f}")
