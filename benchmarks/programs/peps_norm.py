"""Contract the norm of a random projected entangled pair state on a strip, row by row."""

import numpy as np

rng = np.random.default_rng(18)
width, rows, bond = 6, 14, 3
d = bond**2
edge = np.eye(bond).ravel()

boundary = np.einsum("a,b,c,d,e,f->abcdef", *[edge] * width).ravel()
log_norm = 0.0
for _ in range(rows):
    state = np.outer(edge, boundary)
    for _ in range(width):
        a = rng.normal(0.3, 1, (2, bond, bond, bond, bond))
        double = np.einsum("sabcd,sefgh->aebfcgdh", a, a).reshape(d, d, d, d)
        # Absorb one site, and move its lower leg to the end of the row.
        state = np.einsum("lux,lurd->rxd", state.reshape(d, d, -1), double, optimize=True)
    boundary = np.tensordot(edge, state, axes=1).ravel()
    scale = np.linalg.norm(boundary)
    boundary /= scale
    log_norm += np.log(scale)

print(f"{log_norm / (width * rows):.8g}")
