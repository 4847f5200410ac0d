"""Run a batch of sequences through a small transformer encoder."""

import numpy as np

rng = np.random.default_rng(14)
batch, length, width, heads = 4, 64, 256, 4


def weight(rows, columns):
    return rng.normal(size=(rows, columns)) / np.sqrt(rows)


def norm(x):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)


x = rng.normal(size=(batch, length, width))
for _ in range(4):
    qkv = norm(x).dot(weight(width, 3 * width))
    q, k, v = qkv.reshape(batch, length, 3, heads, -1).transpose(2, 0, 3, 1, 4)
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(width // heads)
    attention = np.exp(scores - scores.max(axis=-1, keepdims=True))
    attention /= attention.sum(axis=-1, keepdims=True)
    x = x + (attention @ v).swapaxes(1, 2).reshape(x.shape).dot(weight(width, width))
    x = x + np.maximum(norm(x).dot(weight(width, 4 * width)), 0).dot(weight(4 * width, width))

print(f"{x.std():.8g} {np.abs(x).mean():.8g}")
