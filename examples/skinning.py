"""Animate a point cloud: in each frame, move every point by its own blend of a few rigid transforms."""

import sys

import numpy as np


def rigid_transforms(angles, offsets):
    """4x4 matrices that turn about the z axis and then shift."""
    transforms = np.tile(np.eye(4, dtype=np.float32), (len(angles), 1, 1))
    transforms[:, 0, 0] = transforms[:, 1, 1] = np.cos(angles)
    transforms[:, 1, 0] = np.sin(angles)
    transforms[:, 0, 1] = -np.sin(angles)
    transforms[:, :3, 3] = offsets
    return transforms


count = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000
bones, frames = 16, 300
random = np.random.default_rng(0)

points = np.ones((count, 4, 1), np.float32)
points[:, :3, 0] = random.standard_normal((count, 3))
weights = random.dirichlet(np.ones(bones), count).astype(np.float32)
speeds, offsets = random.uniform(0, 0.01, bones), random.standard_normal((bones, 3))
camera = rigid_transforms([0.3], [[0, 0, 10]])[0]

widest = 0
for frame in range(frames):
    pose = rigid_transforms(frame * speeds, offsets)
    blended = (weights @ pose.reshape(bones, 16)).reshape(count, 4, 4)
    moved = (blended @ points)[..., 0]
    seen = moved @ camera.T
    widest = max(widest, np.abs(seen[:, 0] / seen[:, 2]).max())

print(f"half-width of the view: {widest:.6f}")
