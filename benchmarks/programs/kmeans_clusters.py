"""Cluster embeddings with k-means, keeping the best of several starts."""

from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

x, labels = make_blobs(n_samples=40_000, n_features=128, centers=100, cluster_std=6, random_state=9)

model = KMeans(n_clusters=100, init="random", n_init=4, max_iter=15, random_state=9)
found = model.fit_predict(x)

print(f"{model.inertia_ / len(x):.8g} {adjusted_rand_score(labels, found):.8g}")
