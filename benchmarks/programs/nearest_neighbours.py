"""Classify feature vectors by a vote of their nearest neighbours."""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

rng = np.random.default_rng(10)
centres = rng.normal(0, 0.25, (10, 200))
labels = rng.integers(10, size=36_000)
x = centres[labels] + rng.normal(size=(len(labels), 200))
split = 30_000

model = KNeighborsClassifier(n_neighbors=15, weights="distance").fit(x[:split], labels[:split])
probability = model.predict_proba(x[split:])
accuracy = np.mean(probability.argmax(axis=1) == labels[split:])

print(f"{accuracy:.8g} {probability.max(axis=1).mean():.8g}")
