"""Contract a random matrix product state with the transverse-field Ising Hamiltonian."""

import numpy as np

rng = np.random.default_rng(17)
sites, bond = 80, 320
identity, sx, sz = np.eye(2), np.array([[0.0, 1], [1, 0]]), np.diag([1.0, -1])
mpo = np.zeros((3, 3, 2, 2))
mpo[0, 0], mpo[0, 1], mpo[0, 2], mpo[1, 2], mpo[2, 2] = identity, sz, -0.7 * sx, -sz, identity

bonds = [1] + [bond] * (sites - 1) + [1]
left = np.array([1.0, 0, 0]).reshape(1, 3, 1)
log_norm = 0.0
for i in range(sites):
    a = rng.normal(0.05, 1, (bonds[i], 2, bonds[i + 1]))
    left = np.tensordot(left, a, axes=(0, 0))
    left = np.tensordot(left, mpo, axes=([0, 2], [0, 2]))
    left = np.tensordot(left, a, axes=([0, 3], [0, 1]))
    scale = np.trace(left[:, 0, :])
    left /= scale
    log_norm += np.log(scale)

print(f"{left[0, 2, 0] / sites:.8g} {log_norm:.8g}")
