"""Factor a partly observed table of ratings by alternating least squares."""

import numpy as np

rng = np.random.default_rng(2)
n_users, n_items, rank = 3000, 1000, 32
truth = rng.normal(size=(n_users, 8)) @ rng.normal(size=(8, n_items))
seen = (rng.random(truth.shape) < 0.1).astype(float)
ratings = seen * (truth + rng.normal(0, 0.5, truth.shape))


def update(other, seen, ratings):
    outer = (other[:, :, None] * other[:, None, :]).reshape(len(other), -1)
    gram = (seen @ outer).reshape(-1, rank, rank) + 5 * np.eye(rank)
    return np.linalg.solve(gram, (ratings @ other)[:, :, None])[:, :, 0]


items = rng.normal(size=(n_items, rank))
for _ in range(8):
    users = update(items, seen, ratings)
    items = update(users, seen.T, ratings.T)

print(f"{np.sqrt(np.mean((users @ items.T - truth) ** 2)):.8g}")
