"""Track a large linear system from noisy sensors with a Kalman filter."""

import numpy as np

rng = np.random.default_rng(13)
states, sensors = 400, 150
f = 0.9 * rng.normal(size=(states, states)) / np.sqrt(states)
h = rng.normal(size=(sensors, states)) / np.sqrt(states)
q, r = 0.01 * np.eye(states), 0.04 * np.eye(sensors)

truth, x, p = rng.normal(size=states), np.zeros(states), np.eye(states)
errors = []
for _ in range(200):
    truth = f.dot(truth) + rng.normal(0, 0.1, states)
    z = h.dot(truth) + rng.normal(0, 0.2, sensors)
    x = f.dot(x)
    p = f.dot(p).dot(f.T) + q
    gain = p.dot(h.T).dot(np.linalg.inv(h.dot(p).dot(h.T) + r))
    x = x + gain.dot(z - h.dot(x))
    p = (np.eye(states) - gain.dot(h)).dot(p)
    errors.append(np.linalg.norm(x - truth))

print(f"{np.mean(errors):.8g} {np.trace(p):.8g}")
