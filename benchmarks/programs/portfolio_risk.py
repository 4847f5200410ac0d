"""Estimate the risk of minimum-variance portfolios from simulated correlated returns."""

import numpy as np

rng = np.random.default_rng(8)
assets, days = 1400, 2500
loadings = rng.normal(0.2, 0.5, (assets, 12))
specific = np.diag(rng.uniform(0.5, 2, assets))

risks = []
for stress in np.linspace(1, 3, 5):
    covariance = stress * loadings @ loadings.T + specific
    returns = rng.normal(size=(days, assets)) @ np.linalg.cholesky(covariance).T
    precision = np.linalg.inv(np.cov(returns, rowvar=False) + 0.1 * np.eye(assets))
    weights = precision.sum(axis=1) / precision.sum()
    risks.append(np.sqrt(252 * weights @ covariance @ weights))

print(f"{risks[0]:.8g} {risks[-1]:.8g}")
