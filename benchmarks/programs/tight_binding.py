"""Average the band energy and localisation of electrons on a disordered square lattice."""

import numpy as np

rng = np.random.default_rng(6)
side = 36
chain = np.roll(np.eye(side), 1, axis=0) + np.roll(np.eye(side), -1, axis=0)
hopping = -np.kron(chain, np.eye(side)) - np.kron(np.eye(side), chain)

energies, participation = [], []
for _ in range(5):
    levels, states = np.linalg.eigh(hopping + np.diag(rng.uniform(-2, 2, side**2)))
    energies.append(levels[levels < 0].sum() / side**2)
    probability = states**2
    participation.append(np.mean(1 / np.sum(probability**2, axis=0)))

print(f"{np.mean(energies):.8g} {np.mean(participation):.8g}")
