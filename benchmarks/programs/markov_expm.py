"""Follow the state of a continuous-time Markov chain with the matrix exponential."""

import numpy as np
from scipy.linalg import expm

rng = np.random.default_rng(12)
n = 1000
rates = rng.exponential(size=(n, n)) * (rng.random((n, n)) < 0.01)
np.fill_diagonal(rates, 0)
generator = rates - np.diag(rates.sum(axis=1))
reward = rng.uniform(0, 10, n)

rewards = []
for t in np.linspace(0.25, 2, 6):
    transition = expm(generator * t)
    rewards.append(transition[0] @ reward)

print(f"{np.mean(rewards):.8g} {np.trace(transition):.8g}")
