"""Find the principal components of noisy measurements with the singular value decomposition."""

import numpy as np

rng = np.random.default_rng(4)
samples, features, kept = 6000, 1200, 30
signal = rng.normal(size=(samples, kept)) @ rng.normal(size=(kept, features))
data = signal + rng.normal(0, 3, signal.shape)

mean = data.mean(axis=0)
u, s, vt = np.linalg.svd(data - mean, full_matrices=False)
denoised = (u[:, :kept] * s[:kept]) @ vt[:kept] + mean
explained = np.sum(s[:kept] ** 2) / np.sum(s**2)

print(f"{explained:.8g} {np.std(denoised - signal):.8g}")
