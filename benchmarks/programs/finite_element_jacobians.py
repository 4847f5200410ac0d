"""Compute the volume and strain energy of distorted hexahedral elements by Gauss quadrature."""

import itertools

import numpy as np

rng = np.random.default_rng(3)
corners = np.array(list(itertools.product([-1.0, 1.0], repeat=3)))
nodes = corners + rng.normal(0, 0.1, (220_000, 8, 3))
displacement = rng.normal(0, 0.01, nodes.shape)

volume = energy = 0.0
for point in corners / np.sqrt(3):
    factors = 1 + corners * point
    shape_gradient = (corners * factors.prod(axis=1, keepdims=True) / factors / 8).T
    jacobian = shape_gradient @ nodes
    weight = np.linalg.det(jacobian)
    gradient = np.linalg.inv(jacobian) @ (shape_gradient @ displacement)
    strain = (gradient + gradient.transpose(0, 2, 1)) / 2
    density = 0.5 * np.trace(strain, axis1=1, axis2=2) ** 2 + (strain**2).sum(axis=(1, 2))
    volume += weight.sum()
    energy += weight @ density

print(f"{volume:.8g} {energy:.8g}")
