"""A step of soft k-means in plain NumPy, whose temporaries are from 0.5 to 200 MB."""

import numpy as np
import turns

POINTS, FEATURES, CLUSTERS = 65_000, 32, 12

data = np.random.default_rng(0).standard_normal((POINTS, FEATURES))
centres = data[:CLUSTERS].copy()


def step():
    points = (data - data.mean(axis=0)) / data.std(axis=0)
    offsets = points[:, None, :] - centres[None, :, :]
    distances = (offsets * offsets).sum(axis=2)
    weights = np.exp(distances.min(axis=1, keepdims=True) - distances)
    weights /= weights.sum(axis=1, keepdims=True)
    centres[:] += (weights[:, :, None] * offsets).sum(axis=0) / weights.sum(axis=0)[:, None]
    return float((weights * distances).sum())


def make(size):
    array = np.empty(size, "uint8")
    return array, array.ctypes.data


turns.serve(step, make)
