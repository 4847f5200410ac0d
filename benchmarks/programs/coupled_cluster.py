"""Iterate the ladder and ring terms of the coupled-cluster doubles equations on model integrals."""

import numpy as np

rng = np.random.default_rng(15)
occupied, virtual = 10, 36
o, v = slice(occupied), slice(occupied, None)
factors = rng.normal(0, 0.01, (30, occupied + virtual, occupied + virtual))
factors = factors + factors.transpose(0, 2, 1)
g = np.einsum("Lpr,Lqs->pqrs", factors, factors)
g = g - g.transpose(0, 1, 3, 2)
gap = np.linspace(-2, -1, occupied)[:, None] - np.linspace(1, 3, virtual)
denominator = gap[:, None, :, None] + gap[None, :, None, :]

t = g[o, o, v, v] / denominator
for _ in range(8):
    holes = g[o, o, o, o] + 0.5 * np.einsum("klcd,ijcd->klij", g[o, o, v, v], t)
    w = g[o, v, v, o] + 0.5 * np.einsum("klcd,jlbd->kbcj", g[o, o, v, v], t)
    ring = np.einsum("kbcj,ikac->ijab", w, t)
    ring = ring - ring.transpose(1, 0, 2, 3)
    ladders = np.einsum("abcd,ijcd->ijab", g[v, v, v, v], t) + np.einsum("klij,klab->ijab", holes, t)
    t = (g[o, o, v, v] + 0.5 * ladders + ring - ring.transpose(0, 1, 3, 2)) / denominator

print(f"{0.25 * np.einsum('ijab,ijab->', g[o, o, v, v], t):.8g}")
