"""Transform two-electron integrals to several orbital bases and compute the MP2 energy in each."""

import numpy as np

rng = np.random.default_rng(16)
n, occupied = 64, 12
o, v = slice(occupied), slice(occupied, None)
factors = rng.normal(0, 0.005, (80, n, n))
factors = factors + factors.transpose(0, 2, 1)
integrals = np.einsum("Lpq,Lrs->pqrs", factors, factors, optimize=True)
gap = np.linspace(-2, -0.5, occupied)[:, None] - np.linspace(0.5, 3, n - occupied)
denominator = gap[:, :, None, None] + gap

energies = []
for _ in range(4):
    c = np.linalg.qr(rng.normal(size=(n, n)))[0]
    molecular = np.einsum("pqrs,pi,qj,rk,sl->ijkl", integrals, c, c, c, c, optimize=True)
    g = molecular[o, v, o, v]
    energies.append(np.einsum("iajb,iajb->", g / denominator, 2 * g - g.swapaxes(1, 3)))

print(f"{np.mean(energies):.8g}")
