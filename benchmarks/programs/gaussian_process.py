"""Predict a noisy function and its uncertainty with Gaussian process regression."""

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

rng = np.random.default_rng(11)
x = rng.uniform(-2, 2, (5600, 4))
truth = np.sin(2 * x[:, 0]) * x[:, 1] + np.cos(x[:, 2] * x[:, 3])
y = truth + rng.normal(0, 0.2, len(x))
split = 3500

model = GaussianProcessRegressor(RBF(1.0), alpha=0.04, optimizer=None).fit(x[:split], y[:split])
mean, deviation = model.predict(x[split:], return_std=True)
error = np.sqrt(np.mean((mean - truth[split:]) ** 2))

print(f"{model.log_marginal_likelihood_value_:.8g} {error:.8g} {deviation.mean():.8g}")
