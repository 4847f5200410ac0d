"""Choose the penalty of a ridge regression by five-fold cross-validation."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

rng = np.random.default_rng(5)
samples, features = 5000, 1500
x = rng.normal(size=(samples, features))
y = x @ rng.normal(0, 0.05, features) + rng.normal(size=samples)
penalties = np.logspace(2, 3, 3)

errors = np.zeros(len(penalties))
for fold in range(5):
    test = np.arange(samples) % 5 == fold
    train = x[~test]
    gram, moment = train.T @ train, train.T @ y[~test]
    for i, penalty in enumerate(penalties):
        weights = cho_solve(cho_factor(gram + penalty * np.eye(features)), moment)
        errors[i] += np.mean((x[test] @ weights - y[test]) ** 2) / 5

print(f"{penalties[errors.argmin()]:.8g} {errors.min():.8g}")
