"""Count the triangles and the walks in a random graph, and find its diameter, with powers of its adjacency matrix."""

import sys

import numpy as np

nodes = int(sys.argv[1]) if len(sys.argv) > 1 else 800
random = np.random.default_rng(0)
edges = np.triu(random.random((nodes, nodes)) < 12 / nodes, 1)
edges = edges | edges.T
adjacency = edges.astype(np.int64)

print("triangles:", np.trace(adjacency @ adjacency @ adjacency) // 6)
print("walks of length 8:", np.linalg.matrix_power(adjacency, 8).sum())

reached, steps = np.eye(nodes, dtype=bool), 0
while not np.array_equal(further := reached | reached @ edges, reached):
    reached, steps = further, steps + 1
print("diameter:", steps)
