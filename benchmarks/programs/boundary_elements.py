"""Find the capacitance of ellipsoids with a boundary-element method."""

import numpy as np
from scipy.spatial.distance import cdist

rng = np.random.default_rng(1)
n = 3000
z = 1 - (2 * np.arange(n) + 1) / n
phi = np.pi * (3 - np.sqrt(5)) * np.arange(n)
sphere = np.column_stack([np.sqrt(1 - z**2) * np.cos(phi), np.sqrt(1 - z**2) * np.sin(phi), z])

capacitances = []
for axes in rng.uniform(0.8, 1.3, (5, 3)):
    centres = sphere * axes
    areas = 4 * np.pi / n * axes.prod() * np.linalg.norm(sphere / axes, axis=1)
    distance = cdist(centres, centres)
    # Each panel acts on itself as a uniformly charged disc.
    np.fill_diagonal(distance, np.sqrt(areas / np.pi) / 2)
    charges = np.linalg.solve(1 / distance, np.ones(n))
    capacitances.append(charges.sum())

print(f"{min(capacitances):.8g} {max(capacitances):.8g}")
